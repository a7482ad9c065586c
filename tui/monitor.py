"""Readings of the machine, taken in a thread so that a slow or hung driver holds up no key."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gputui.engine.client import GputuiError, Status
from gputui.engine.devices import machine, processes
from gputui.engine.devices.usage import Process, Usage

SECONDS = 2.0
_KEPT = 600


@dataclass(frozen=True)
class MachineSnapshot:
    cpu: Usage
    devices: tuple[Usage, ...]
    """The cards, or the CPU where there are none."""
    history: dict[str, tuple[Usage, ...]]
    """By label, oldest first."""
    fault: str
    time: float


class MachineMonitor:
    """Once started it goes on, so that history builds up while other screens show."""

    def __init__(self) -> None:
        self.latest: MachineSnapshot | None = None
        self.runs: Sequence[Status] = ()
        self._listener: Callable[[], object] | None = None
        self._history: dict[str, deque[Usage]] = {}
        self._over = threading.Event()
        # A daemon, since a call into a wedged driver may never return, and leaving must work.
        self._thread = threading.Thread(target=self._watch, name="monitor", daemon=True)

    def listen(self, listener: Callable[[], object] | None) -> None:
        """`listener` is called from the thread, after each survey."""
        self._listener = listener
        if listener and self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._over.set()

    def _watch(self) -> None:
        machine.cpu()
        pause = SECONDS / 10  # a load is measured over some time
        while not self._over.wait(pause):
            self.latest, pause = self._survey(), SECONDS
            if listener := self._listener:
                listener()

    def _survey(self) -> MachineSnapshot:
        try:
            devices, fault = machine.cards(), ""
        except GputuiError as error:
            devices, fault = [], str(error)
        cpu, host = machine.cpu(), socket.gethostname()
        runs = [run for run in self.runs if run.live and run.host == host]
        if not devices:
            listed = machine.cpu_processes({run.pid for run in runs}) if self._listener else ()
            devices = [replace(cpu, processes=listed)]
        for device in devices:
            past = self._history.setdefault(device.label, deque(maxlen=_KEPT))
            past.append(replace(device, processes=None))
        history = {device.label: tuple(self._history[device.label]) for device in devices}
        return MachineSnapshot(cpu, claim(devices, runs), history, fault, time.monotonic())


def claim(devices: Sequence[Usage], runs: Sequence[Status]) -> tuple[Usage, ...]:
    """Name the processes that are these runs' workers.

    A container may hide a worker from NVML, or show it under the host's pid. A run knows its own
    cards, so it is listed all the same, and is given a card's only nameless process.
    """
    workers = {run.pid: run.name for run in runs if run.pid}
    listed = {(d.card, p.pid) for d in devices for p in d.processes or () if p.local}
    claimed = []
    for device in devices:
        found = [
            replace(process, run=workers.get(process.pid or 0)) if process.local else process
            for process in device.processes or ()
        ]
        unlisted = [
            Process(run.pid, local=True, run=run.name)
            for run in runs
            if device.label in run.devices
            and run.state not in ("queued", "starting")
            and (device.card, run.pid) not in listed
        ]
        nameless = [process for process in found if not process.local]
        if len(unlisted) == len(nameless) == 1 and processes.in_container():
            found.remove(nameless[0])
            unlisted = [replace(unlisted[0], memory=nameless[0].memory)]
        claimed.append(replace(device, processes=(*found, *unlisted) or device.processes))
    return tuple(claimed)
