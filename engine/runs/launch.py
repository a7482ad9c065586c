"""Starts worker and follower processes, and hands them the run's lock and devices."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil

from gputui.engine.devices import logind
from gputui.engine.devices.choice import Request, Requirement
from gputui.engine.devices.claims import DeviceClaim, queued_for
from gputui.engine.devices.device import Device
from gputui.engine.devices.elastic import Move, Setbacks
from gputui.engine.devices.environment import environment
from gputui.engine.devices.processes import WORKER_MODULE
from gputui.engine.multihost.follower_args import FollowerArgs
from gputui.engine.multihost.membership import Membership
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand, Rollback
from gputui.engine.runs.lock import Lock
from gputui.engine.text import excerpt, printable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
AT_RUNG = "waiting at a rung for its sweep"
"""The reason of a trial that has paused itself, until its sweep has it go on or stop."""

_MAX_COMMAND_CHARACTERS = 1000


class FallbackDevices(msgspec.Struct, frozen=True):
    """Names the devices that a moved run returns to if it cannot take a step on its new ones."""

    devices: list[Device]
    paused: bool
    request: Request | None = None
    """The run's request from before the move, if the move has changed it."""
    move: Move | None = None
    """Set if the run has moved by itself."""


class Rungs(msgspec.Struct, frozen=True):
    """Where a sweep's trial waits to be judged. A worker that the user resumes has none."""

    shares: list[float]
    """Shares of the run's length. It waits at the end of the first round that reaches each."""
    driver_lock: str


class Displacement(msgspec.Struct, frozen=True):
    """Why a run that yields leaves its devices, and what it then waits for."""

    reason: str
    wanted: tuple[str, ...]
    """The keys of the devices that others want."""
    requirement: Requirement


class WorkerArgs(msgspec.Struct, frozen=True, omit_defaults=True):
    """Holds what a worker starts with. A live worker passes it to newer code on a restart."""

    lock: int
    """The file descriptor of the run's lock."""
    claim: DeviceClaim
    visible_devices: str | None = msgspec.field(name="visible")
    """The user's own CUDA_VISIBLE_DEVICES."""
    paused: bool = False
    fallback: FallbackDevices | None = msgspec.field(default=None, name="retreat")
    member: Membership | None = None
    """Set only for the chief of a multi-host run."""
    rungs: Rungs | None = None
    setbacks: Setbacks = Setbacks()
    displaced: Displacement | None = None
    """Set if the worker is to give up the devices that its claim still holds, and to queue."""

    @property
    def move(self) -> Move | None:
        """The elastic run's own move that this worker is started for, if any."""
        return self.fallback.move if self.fallback else None

    @property
    def descriptors(self) -> list[int]:
        """The file descriptors that the worker inherits."""
        return [self.lock, *self.claim.descriptors.values()]


@contextlib.contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """Block the stop signals. A new program inherits the mask until it can handle them."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def await_stop_signal(on_signal: Callable[[str], None]) -> None:
    """Call `on_signal` from a thread with the name of the first stop signal, which is blocked."""

    def wait() -> None:
        on_signal(signal.Signals(signal.sigwait(STOP_SIGNALS)).name)

    threading.Thread(target=wait, name="signals", daemon=True).start()


def python(module: str) -> list[str]:
    """Return the command that runs a module. -P keeps a user's `keras.py` from shadowing Keras."""
    return [sys.executable, "-P", "-m", module]


def spawn(
    folder: RunFolder,
    lock: Lock,
    devices: Sequence[Device],
    claim: DeviceClaim,
    member: Membership | None = None,
    rungs: Rungs | None = None,
    request: Request | None = None,
    paused: bool = False,
) -> None:
    """Start a detached worker, which waits in the queue first if the claim is a queue ticket.

    It inherits the lock and the claim, so neither the run nor its devices ever lack an owner.
    `request` is what the claim was made for, which the run's folder then keeps.
    """
    for command in folder.inbox.pending():
        if isinstance(command, ControlCommand | Rollback):
            folder.inbox.remove(command)
        elif isinstance(command, Change) and command.request:  # a crash cut a move short
            folder.inbox.put(msgspec.structs.replace(command, request=None, terms=""))
    if warnings := [*logind.warnings(), *claim.take_warnings()]:
        folder.append_to_journal(warnings)
    folder.write_devices(devices)
    if request:
        folder.write_request(request)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    args = WorkerArgs(lock.descriptor, claim, visible, paused, member=member, rungs=rungs)
    _write_first_heartbeat(folder, devices, args, None)
    with folder.log.open("ab") as log, stop_signals_blocked():
        process = subprocess.Popen(
            _worker_command(folder, args),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=folder.path,
            env=environment([] if claim.ticket else devices),
            pass_fds=args.descriptors,
            start_new_session=True,
        )
    # The worker waits for its stdin to close, so the heartbeat never has two writers.
    assert process.stdin
    with process.stdin:
        _write_first_heartbeat(folder, devices, args, process.pid)
    # A launcher that keeps running must reap the worker, or the worker stays as a zombie.
    threading.Thread(target=process.wait, daemon=True).start()


def replace_worker(folder: RunFolder, devices: Sequence[Device], args: WorkerArgs) -> NoReturn:
    """Exec a fresh worker in this process, which is the only way to free TensorFlow's devices."""
    in_use = [] if args.displaced else devices
    with stop_signals_blocked():
        folder.write_devices(devices)
        _write_first_heartbeat(folder, devices, args, os.getpid())
        for descriptor in args.descriptors:
            os.set_inheritable(descriptor, True)
        os.execve(sys.executable, _worker_command(folder, args), environment(in_use))


def spawn_follower(args: FollowerArgs, claim: DeviceClaim, log: Path) -> "subprocess.Popen[bytes]":
    """Start the detached process of a host other than the chief."""
    with log.open("wb") as output, stop_signals_blocked():
        output.write(
            "".join(f"{warning}\n" for warning in claim.take_warnings()).encode(errors="replace")
        )
        output.flush()
        return subprocess.Popen(
            follower_command(args),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment(args.hello.devices),
            pass_fds=list(claim.descriptors.values()),
            start_new_session=True,
        )


def follower_command(args: FollowerArgs) -> list[str]:
    return [*python("gputui.engine.worker.follower"), msgspec.json.encode(args).decode()]


def _worker_command(folder: RunFolder, args: WorkerArgs) -> list[str]:
    return [*python(WORKER_MODULE), str(folder.path), msgspec.json.encode(args).decode()]


def find_workers(folder: RunFolder) -> list[psutil.Process]:
    """Return the run's worker on this host, and the forks of it that share its lock.

    The heartbeat's pid may have been reused, and the folder may have been moved or made anew.
    """
    module_index = len(python(WORKER_MODULE)) - 1
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (process.info["cmdline"] or [])[module_index:][:1] == [WORKER_MODULE]
        and folder.is_held_in(process.pid)
    ]


def _write_first_heartbeat(
    folder: RunFolder, devices: Sequence[Device], args: WorkerArgs, pid: int | None
) -> None:
    """Write the heartbeat of a worker that is about to start, or to join the queue."""
    spec, now = folder.spec(), time.time()
    model, mode = spec.task.describe_model(spec.config, devices)
    awaited = args.displaced and args.displaced.requirement
    awaited = queued_for(args.claim) if args.claim.ticket else awaited
    status.update(
        folder.heartbeat,
        state="queued" if awaited else "starting",
        reason="",
        host=status.Heartbeat().host,
        pid=pid,
        task=spec.task.name,
        model=printable(model),
        mode=mode,
        command=excerpt(spec.task.describe_command(spec.config), _MAX_COMMAND_CHARACTERS),
        throughput_unit=spec.task.throughput_unit(spec.config),
        devices=() if awaited else tuple(device.label for device in devices),
        phase=f"waiting for {awaited}" if awaited else "starting the worker",
        queue_entry=args.claim.entry_id,
        queue_place=None,
        phase_since=now,
        phase_done=None,
        eta=None,
        starts_at=None,
        or_sooner=False,
        over_memory="",
        exit_code=None,
        moved=now,
    )
