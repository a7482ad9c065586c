"""Handing a run, with its lock, to a worker process."""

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

from gputui.engine.devices.claims import DeviceClaim, queued_for
from gputui.engine.devices.device import Device
from gputui.engine.devices.environment import environment
from gputui.engine.multihost.follower_args import Ticket
from gputui.engine.multihost.membership import Member
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import ControlCommand, Rollback
from gputui.engine.runs.lock import Lock
from gputui.engine.text import printable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_WORKER = "gputui.engine.worker"


class FallbackDevices(msgspec.Struct, frozen=True):
    """Where a run that has been moved goes back to, if it cannot take a step where it is."""

    devices: list[Device]
    paused: bool


class WorkerArgs(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a worker is started with, beside its folder."""

    lock: int
    claim: DeviceClaim
    visible: str | None
    """The user's own CUDA_VISIBLE_DEVICES."""
    paused: bool = False
    retreat: FallbackDevices | None = None
    member: Member | None = None
    """Its place, if it is a cluster's chief."""

    @property
    def descriptors(self) -> list[int]:
        return [self.lock, *self.claim.descriptors.values()]


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """A new worker inherits this, so a signal waits until the worker can stop cleanly."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def await_stop_signal(tell: Callable[[str], None]) -> None:
    """Have a thread name the first to come, for a worker that leaves them blocked."""

    def wait() -> None:
        tell(signal.Signals(signal.sigwait(STOP_SIGNALS)).name)

    threading.Thread(target=wait, name="signals", daemon=True).start()


def python(module: str) -> list[str]:
    """-P keeps a user's own `engine.py`, or `keras.py`, from shadowing a module."""
    return [sys.executable, "-P", "-m", module]


def spawn(
    folder: RunFolder,
    lock: Lock,
    devices: Sequence[Device],
    claim: DeviceClaim,
    member: Member | None = None,
) -> None:
    """Start a detached worker. It inherits the lock and the claim, so neither the run nor its
    devices are ever without an owner. With a ticket for a claim, it waits in the queue."""
    for order in folder.inbox.pending():
        if isinstance(order, ControlCommand | Rollback):
            folder.inbox.remove(order)
    folder.assign(devices)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    handover = WorkerArgs(lock.descriptor, claim, visible, member=member)
    _announce(folder, devices, claim, None)
    with folder.log.open("ab") as log, _signals_held():
        process = subprocess.Popen(
            _command(folder, handover),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=folder.path,
            env=environment([] if claim.ticket else devices),
            pass_fds=handover.descriptors,
            start_new_session=True,
        )
    # The worker waits for its stdin to close, so the heartbeat never has two writers.
    assert process.stdin
    with process.stdin:
        _announce(folder, devices, claim, process.pid)
    # A starter that lives on must collect the worker's exit, or it stays as a zombie.
    threading.Thread(target=process.wait, daemon=True).start()


def replace_worker(folder: RunFolder, devices: Sequence[Device], handover: WorkerArgs) -> NoReturn:
    """Become a fresh worker in the same process: TensorFlow frees devices no other way."""
    with _signals_held():
        folder.assign(devices)
        _announce(folder, devices, handover.claim, os.getpid())
        for descriptor in handover.descriptors:
            os.set_inheritable(descriptor, True)
        os.execve(sys.executable, _command(folder, handover), environment(devices))


def spawn_follower(ticket: Ticket, claim: DeviceClaim, log: Path) -> "subprocess.Popen[bytes]":
    """Start, detached, the process of a cluster's host other than the chief."""
    with log.open("wb") as output, _signals_held():
        return subprocess.Popen(
            follower(ticket),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment(ticket.hello.devices),
            pass_fds=list(claim.descriptors.values()),
            start_new_session=True,
        )


def follower(ticket: Ticket) -> list[str]:
    return [*python("gputui.engine.worker.follower"), msgspec.json.encode(ticket).decode()]


def _command(folder: RunFolder, handover: WorkerArgs) -> list[str]:
    terms = msgspec.json.encode(handover).decode()
    return [*python(_WORKER), str(folder.path), terms]


def works_on(command: Sequence[str], folder: RunFolder) -> bool:
    """Whether a process with this command line is the run's worker."""
    words = list(command[len(python(_WORKER)) - 1 :][:2])
    with contextlib.suppress(OSError):
        return len(words) == 2 and words[0] == _WORKER and folder.path.samefile(words[1])
    return False


def _announce(
    folder: RunFolder, devices: Sequence[Device], claim: DeviceClaim, pid: int | None
) -> None:
    spec, now = folder.spec(), time.time()
    model, mode = (
        printable(spec.config.model.name.rpartition("/")[2]),
        str(spec.config.train.mode),
    )
    if spec.task == "kmeans":
        model, mode = "k-means", "cpu" if devices[0].kind == "cpu" else "cuda"
    status.amend(
        folder.heartbeat,
        state="queued" if claim.ticket else "starting",
        reason="",
        host=status.Heartbeat().host,
        pid=pid,
        task=spec.task,
        model=model,
        mode=mode,
        devices=() if claim.ticket else tuple(device.label for device in devices),
        phase=f"waiting for {queued_for(claim)}" if claim.ticket else "starting the worker",
        phase_since=now,
        phase_done=None,
        eta=None,
        moved=now,
    )
