"""The run folder: its parts, and finding and making it."""

import contextlib
import difflib
import os
import re
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from gputui.engine import files
from gputui.engine.config import document
from gputui.engine.config.keys import Values, differences
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError, describe_os_error
from gputui.engine.events import Event, Notice
from gputui.engine.io import cache, user_code
from gputui.engine.run_spec import AnyRunSpec, RunSpec, TaskData
from gputui.engine.runs import journal, lock, status
from gputui.engine.runs.checkpoints import FORMAT, CheckpointStore
from gputui.engine.runs.inbox import Change, Inbox
from gputui.engine.runs.names import claim, clear_abandoned, runs
from gputui.engine.text import printable

RUN_FILE = "run.json"
MAX_LOG_BYTES = 16 * 2**20

_FULL_BYTES = 2**16
_Kind = TypeVar("_Kind")


class _Version(msgspec.Struct, frozen=True):
    format: int
    created: float


class _RunFile(_Version, frozen=True):
    spec: AnyRunSpec = msgspec.field(name="setup")
    notices: list[str] = []


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.config = path / "config.toml"
        self.journal = path / "events.jsonl"
        self.heartbeat = path / "heartbeat.json"
        self.log = path / "worker.log"
        self.data = path / "data"
        self.source = path / "source"
        self.tensorboard = path / "tensorboard"
        self.inbox = Inbox(path / "inbox")
        self.checkpoints = CheckpointStore(path / "checkpoints")
        self._lock = path / "lock"
        self._devices = path / "devices.json"

    @classmethod
    def find(cls, run: str | Path) -> Self:
        """The run with this name, or in this folder."""
        named = [runs() / run] if isinstance(run, str) and re.fullmatch(r"[^/.][^/]*", run) else []
        for path in [*named, Path(run)]:
            with contextlib.suppress(OSError):
                if (path / RUN_FILE).is_file():
                    folder = cls(path.resolve())
                    folder._version()
                    return folder
        nearest = difflib.get_close_matches(str(run), [folder.name for folder in cls.all()], n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else "`gputui list` shows the runs"
        raise InputError(f"no run named {str(run)!r}: {hint}")

    @classmethod
    def find_with_checkpoint(cls, text: str) -> tuple[Self, str]:
        """From `RUN`, which means its best, or `RUN@CKPT`. A run's own name may hold an @."""
        try:
            return cls.find(text), "best"
        except InputError:
            if "@" not in text:
                raise
        run, _, checkpoint = text.rpartition("@")
        return cls.find(run), checkpoint

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(origin.parent) for origin in sorted(runs().glob(f"[!.]*/{RUN_FILE}"))]

    @classmethod
    @contextlib.contextmanager
    def create(
        cls,
        name: str,
        spec: RunSpec,
        *,
        exact: bool,
        inside: Path | None = None,
        notices: Sequence[str] = (),
        fill: Callable[["RunFolder"], None] | None = None,
    ) -> Iterator[tuple[Self, lock.Lock]]:
        """Make a run and hold its lock. A name that need not be `exact` is numbered if taken.

        It is put together under a hidden name, and by `fill` last, so it appears whole.
        """
        parent = files.make_private_folder(inside or runs())
        clear_abandoned(parent)
        folder = cls(files.temp_sibling(parent / "run"))
        try:
            folder.path.mkdir(mode=0o700)
            held = folder.take_lock()
            assert held, "nobody else knows of this folder yet"
            with held:
                for part in ("data", "inbox", "checkpoints"):
                    (folder.path / part).mkdir()
                for stored in spec.stored:
                    cache.locate(stored, folder.data)
                user_code.write(spec.code, folder.source)
                document.write(folder.config, spec.config, spec.task)
                folder.journal.touch()
                status.write(
                    folder.heartbeat, status.Heartbeat(task=spec.task.name, moved=time.time())
                )
                origin = msgspec.json.encode(_RunFile(FORMAT, time.time(), spec, list(notices)))
                files.write_atomically(folder.path / RUN_FILE, origin)
                if fill:
                    fill(folder)
                folder = cls(claim(folder.path, name, exact=exact))
                yield folder, held
        except (OSError, InputError):
            shutil.rmtree(folder.path, ignore_errors=True)
            raise

    def take_lock(self) -> lock.Lock | None:
        """None while the run has a writer."""
        for path in filter(Path.is_symlink, (self._lock, self.journal, self.log)):
            raise InputError(f"{path} is a link, and gputui writes through none: put a file there")
        held = None if self._written_elsewhere() else lock.Lock.take(self._lock)
        if held:
            status.record_crash(self.heartbeat)
        return held

    @property
    def locked(self) -> bool:
        return files.is_locked(self._lock)

    @property
    def has_writer(self) -> bool:
        """On this host, or on another that shares the folder."""
        return self.locked or self._written_elsewhere()

    def _written_elsewhere(self) -> bool:
        beat = status.read(self.heartbeat)
        elsewhere = beat.host != socket.gethostname() and beat.state not in status.ENDED
        return elsewhere and time.time() - beat.time < status.SILENT_SECONDS

    def status(self) -> status.Status:
        created = self._version().created
        # A worker may start or end while the heartbeat is read, so look at the lock both sides.
        locked = self.locked
        said = status.read(self.heartbeat)
        beat = status.observe(
            said, locked=locked or self.locked, now=time.time(), host=socket.gethostname()
        )
        if beat.state == "crashed" and (fault := self._unwritable()):
            reason = f"the worker died, and {fault}: put that right, then `gputui resume`"
            beat = msgspec.structs.replace(beat, reason=reason)
        if not beat.task:  # the heartbeat is lost or damaged
            beat = msgspec.structs.replace(beat, task=self.first_spec().task.name)
        return status.Status(
            name=printable(self.name),
            folder=files.path_to_text(self.path),
            created=created,
            **msgspec.structs.asdict(beat),
        )

    def _unwritable(self) -> str | None:
        """What would have kept a worker from saying why it failed."""
        if not os.access(self.path, os.W_OK):
            return "the run's folder is read-only"
        return "the disk is full" if shutil.disk_usage(self.path).free < _FULL_BYTES else None

    def is_held_by(self, descriptor: int) -> bool:
        """False once the folder has been deleted or moved, even if another has its name."""
        try:
            return os.path.samestat(os.fstat(descriptor), self._lock.stat())
        except FileNotFoundError:
            return False

    def trim_log(self) -> None:
        """A user's code may print at every step."""
        with contextlib.suppress(OSError), self.log.open("r+b") as log:
            if log.seek(0, os.SEEK_END) > MAX_LOG_BYTES:
                log.seek(-MAX_LOG_BYTES // 4, os.SEEK_END)
                newest = log.read()
                log.seek(0)
                log.write(b"(older lines have been dropped)\n" + newest)
                log.truncate()

    def first_spec(self) -> RunSpec:
        return self._read(RUN_FILE, _RunFile).spec

    def first_notices(self) -> list[str]:
        """What its maker had to say, for the first worker to journal."""
        return self._read(RUN_FILE, _RunFile).notices

    def spec(self) -> RunSpec:
        """What the run's next step will run under: the last saved setup, and waiting changes."""
        changes = self.inbox.changes()  # read first: a change is saved before it is removed
        saved = self.checkpoints.latest()
        spec = saved.manifest.spec if saved else self.first_spec()
        for change in changes:
            with contextlib.suppress(InputError):
                spec = spec.revise(change.values, change.data, change.code)
        return spec

    def record_change(self, change: Change) -> None:
        """Leave a change for the next worker. For the holder of the lock."""
        if change.data:
            self.link_data(change.data)
        self.write_settings(change.values)
        self.inbox.put(msgspec.structs.replace(change, written=True))

    def append_to_journal(self, texts: Sequence[str], *events: Event) -> None:
        """Journal notices, then events. For a holder of the lock that has no job."""
        with contextlib.closing(journal.Writer(self.journal)) as writer:
            for text in texts:
                writer.append(Notice(text=printable(text)))
            for event in events:
                writer.append(event, durable=True)

    def write_settings(self, values: Values) -> None:
        """Put changed keys into config.toml. For the holder of the lock."""
        if not self.config.exists():
            spec = self.spec()
            document.write(self.config, spec.config, spec.task)
        if values:
            document.update(self.config, values)

    def unapplied_edits(self) -> list[str]:
        """A word on config.toml or on the user's code, if it says what the run is not doing."""
        spec = self.spec()
        notices = [
            f"{name} has been edited: the run uses its own copy until `gputui reload`"
            for name in user_code.edited_files(spec.code)
        ]
        try:
            edits = differences(spec.config, document.read(self.config))
        except InputError as error:
            return [*notices, f"{error}; the run keeps the settings that it had"]
        if edits:
            notices.append(
                f"config.toml differs in {', '.join(edits)}: `gputui reload` applies that"
            )
        return notices

    def link_data(self, data: TaskData) -> None:
        """Make sure that the folder holds this data. Raises InputError if it is gone."""
        for part in data.stored:
            cache.locate(part, self.data)

    def restore_to_cache(self, data: TaskData) -> None:
        """Put the folder's copy of this data back in the cache, where other runs find it."""
        for part in data.stored:
            cache.restore(part, self.data)

    def devices(self) -> list[Device]:
        """The devices last given to a worker."""
        try:
            return msgspec.json.decode(self._devices.read_bytes(), type=list[Device])
        except (OSError, msgspec.DecodeError):
            return []

    def write_devices(self, devices: Sequence[Device]) -> None:
        files.write_atomically(self._devices, msgspec.json.encode(devices))

    def _version(self) -> _Version:
        version = self._read(RUN_FILE, _Version)
        if version.format > FORMAT:
            raise InputError(
                f"{self.path} has format {version.format}, and this gputui reads up to {FORMAT}: "
                "upgrade gputui"
            )
        return version

    def _read(self, name: str, kind: type[_Kind]) -> _Kind:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=kind)
        except OSError as error:
            raise InputError(f"cannot read the run: {describe_os_error(error)}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path / name} is damaged, or not a run's: {error}") from None
