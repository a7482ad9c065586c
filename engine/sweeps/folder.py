"""`SweepFolder`: finds, makes, locks and reads the folder that holds a sweep.

It lies among the runs, so that a sweep and a run cannot have the same name.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self, TypeVar

import msgspec
import psutil

from gputui.engine import files, process_tree
from gputui.engine.errors import InputError, describe_os_error
from gputui.engine.run_spec import AnyRunSpec, RunSpec
from gputui.engine.runs import launch, names, status
from gputui.engine.runs.folder import SWEEP_FILE
from gputui.engine.runs.lock import Lock
from gputui.engine.sweeps.records import FORMAT, SweepPlan, SweepState

DRIVER_MODULE = "gputui.engine.sweeps.driver"

_Struct = TypeVar("_Struct")


class SweepCommand(msgspec.Struct, frozen=True):
    """A request to the driver. Carrying it out twice does no more than carrying it out once."""

    verb: Literal["pause", "resume", "stop", "promote"]
    number: int = 0
    """For `resume`, a new number of trials in all. For `promote`, the trial's number."""
    force: bool = False


class SweepFolder:
    """Names the files of one sweep, and reads and writes them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.lock_file = path / "lock"
        self.log = path / "driver.log"
        self._inbox = path / "inbox"

    @classmethod
    def find(cls, sweep: str | Path) -> Self | None:
        """Find the sweep that has this name, or is in this folder."""
        is_name = isinstance(sweep, str) and re.fullmatch(r"[^/.][^/]*", sweep)
        for path in [names.runs() / sweep] * bool(is_name) + [Path(sweep)]:
            with contextlib.suppress(OSError):
                if (
                    path / SWEEP_FILE
                ).is_file() and path.resolve().parent == names.runs().resolve():
                    return cls(names.runs() / path.resolve().name)
        return None

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(file.parent) for file in sorted(names.runs().glob(f"[!.]*/{SWEEP_FILE}"))]

    @classmethod
    @contextlib.contextmanager
    def create(
        cls, name: str, plan: SweepPlan, state: SweepState, template: RunSpec
    ) -> Iterator[tuple[Self, Lock]]:
        """Make a sweep, which appears complete, and yield it with its lock held."""
        folder = cls(files.temp_sibling(files.make_private_folder(names.runs()) / "sweep"))
        try:
            folder.path.mkdir(mode=0o700)
            lock = Lock.take(folder.lock_file)
            assert lock, "nobody else knows of this folder yet"
            with lock:
                folder.write(state)
                files.write_atomically(folder.path / "template.json", msgspec.json.encode(template))
                files.write_atomically(folder.path / SWEEP_FILE, msgspec.json.encode(plan))
                folder = cls(names.claim(folder.path, name, exact=True))
                yield folder, lock
        except (OSError, InputError):
            shutil.rmtree(folder.path, ignore_errors=True)
            raise

    def plan(self) -> SweepPlan:
        plan = self._read(SWEEP_FILE, SweepPlan)
        if plan.format > FORMAT:
            raise InputError(f"{self.path} was made by a newer gputui: upgrade gputui")
        return plan

    def template(self) -> RunSpec:
        """Return the spec that was prepared when the sweep was made, which trials take after."""
        return self._read("template.json", AnyRunSpec)

    def state(self) -> SweepState:
        """Read the state, corrected by whether the driver is still there."""
        locked = files.is_locked(self.lock_file)  # a driver may start or end during the reading
        state = self._read("state.json", SweepState)
        silence = time.time() - state.time
        if state.state in status.ENDED:
            state.pid = None
        elif not (locked or self.has_driver):
            state.was_paused, state.state, state.pid = state.state == "paused", "crashed", None
            state.reason = "the driver died without a word; `gputui resume` goes on"
        elif silence > status.SILENT_SECONDS:
            state.state, state.reason = "stalled", f"no word from the driver for {silence:.0f} s"
        return state

    def write(self, state: SweepState, *, durable: bool = True) -> None:
        content = msgspec.json.encode(msgspec.structs.replace(state, time=time.time()))
        files.write_atomically(self.path / "state.json", content, durable=durable)

    @property
    def has_driver(self) -> bool:
        return files.is_locked(self.lock_file) or self._is_driven_elsewhere()

    def take_lock(self) -> Lock | None:
        """Take the sweep's lock, or return None if it has a driver."""
        return None if self._is_driven_elsewhere() else Lock.take(self.lock_file)

    def _is_driven_elsewhere(self) -> bool:
        """Locks may not cross a shared file system, so another host's driver is known by time."""
        state = self._read("state.json", SweepState)
        elsewhere = state.host != socket.gethostname() and state.state not in status.ENDED
        return elsewhere and time.time() - state.time < status.SILENT_SECONDS

    def spawn_driver(self, lock: Lock) -> None:
        """Start a detached driver, which inherits the lock."""
        state = self._read("state.json", SweepState)
        if state.state == "failed":  # the user has presumably put the cause right
            for trial in state.trials:
                if trial.has_failed:
                    trial.retry, trial.restarts = True, 0
        state.state, state.reason = "starting", ""
        state.host, state.pid = socket.gethostname(), None
        self.write(state)
        with self.log.open("ab") as log, launch.stop_signals_blocked():
            process = subprocess.Popen(
                [*launch.python(DRIVER_MODULE), str(self.path), str(lock.descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.path,
                env=os.environ | {"GPUTUI_HOME": str(files.home())},
                pass_fds=[lock.descriptor],
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()  # or it stays as a zombie

    def kill_driver(self) -> None:
        """Kill the driver, if it is on this host. That loses nothing."""
        for process in psutil.process_iter(["cmdline"]):
            if (process.info["cmdline"] or [])[-3:-1] == [DRIVER_MODULE, str(self.path)]:
                process_tree.send_signal([process], signal.SIGKILL)

    def put(self, command: SweepCommand) -> Path:
        """Leave a command. The driver deletes its file once the state shows what it did."""
        self._inbox.mkdir(exist_ok=True)
        path = self._inbox / f"{time.time_ns():016x}-{os.getpid()}.json"
        files.write_atomically(path, msgspec.json.encode(command))
        return path

    def commands(self) -> dict[Path, SweepCommand]:
        """Return the waiting commands by their files, oldest first."""
        commands = {}
        for path in sorted(self._inbox.glob("*.json")):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                commands[path] = msgspec.json.decode(path.read_bytes(), type=SweepCommand)
        return commands

    def _read(self, name: str, struct_type: type[_Struct]) -> _Struct:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=struct_type)
        except OSError as error:
            raise InputError(f"cannot read the sweep: {describe_os_error(error)}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path / name} is damaged, or not a sweep's: {error}") from None
