"""Handing a run, with its lock, to a worker process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

import msgspec

from gputui.engine.devices.device import Device
from gputui.engine.devices.environment import environment
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change
from gputui.engine.runs.lock import Lock
from gputui.engine.text import printable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """A new worker inherits this, so a signal waits until the worker can stop cleanly."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def python(module: str) -> list[str]:
    """-P keeps a user's own `engine.py`, or `keras.py`, from shadowing a module."""
    return [sys.executable, "-P", "-m", module]


def spawn(folder: RunFolder, lock: Lock, devices: Sequence[Device]) -> None:
    """Start a detached worker. It inherits the lock, so the run is never without an owner."""
    for order in folder.inbox.pending():
        if not isinstance(order, Change):
            folder.inbox.remove(order)
    folder.assign(devices)
    _announce(folder, devices, None)
    with folder.log.open("ab") as log, _signals_held():
        process = subprocess.Popen(
            _command(folder, lock),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=folder.path,
            env=environment(devices),
            pass_fds=[lock.descriptor],
            start_new_session=True,
        )
    # The worker waits for its stdin to close, so the heartbeat never has two writers.
    assert process.stdin
    with process.stdin:
        _announce(folder, devices, process.pid)
    # A starter that lives on must collect the worker's exit, or it stays as a zombie.
    threading.Thread(target=process.wait, daemon=True).start()


def replace_worker(folder: RunFolder, lock: Lock, *, paused: bool) -> NoReturn:
    """Become a fresh worker in the same process: TensorFlow frees devices no other way."""
    devices = folder.devices()
    _announce(folder, devices, os.getpid())
    os.set_inheritable(lock.descriptor, True)
    command = _command(folder, lock) + (["--paused"] if paused else [])
    with _signals_held():
        os.execve(sys.executable, command, environment(devices))


def _command(folder: RunFolder, lock: Lock) -> list[str]:
    return [*python("gputui.engine.worker"), str(folder.path), str(lock.descriptor)]


def _announce(folder: RunFolder, devices: Sequence[Device], pid: int | None) -> None:
    setup, now = folder.setup(), time.time()
    model, mode = (
        printable(setup.config.model.name.rpartition("/")[2]),
        str(setup.config.train.mode),
    )
    if setup.task == "kmeans":
        model, mode = "k-means", "cpu" if devices[0].kind == "cpu" else "cuda"
    beat = msgspec.structs.replace(
        status.read(folder.heartbeat),
        state="starting",
        reason="",
        host=status.Heartbeat().host,
        pid=pid,
        task=setup.task,
        model=model,
        mode=mode,
        devices=tuple(device.label for device in devices),
        phase="starting the worker",
        phase_since=now,
        phase_done=None,
        eta=None,
        moved=now,
    )
    status.write(folder.heartbeat, beat)
