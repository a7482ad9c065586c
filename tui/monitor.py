"""Polls the machine's devices in a thread, so that a slow or hung driver never blocks the UI."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gputui.engine.client import GputuiError, QueueReport, Status
from gputui.engine.client.queue_report import read_queue
from gputui.engine.devices import machine, processes
from gputui.engine.devices.processes import descendants
from gputui.engine.devices.usage import Process, Usage
from gputui.engine.runs.status import State

POLL_SECONDS = 2.0
_MAX_HISTORY = 600


@dataclass(frozen=True)
class MachineSnapshot:
    """One reading of the CPU and of every device, with each device's recent readings."""

    cpu: Usage
    devices: tuple[Usage, ...]
    """The GPUs, or the CPU if there are none."""
    history: dict[str, tuple[Usage, ...]]
    """Each device's recent readings by its label, oldest first."""
    error_text: str
    """Why the GPUs could not be read, if they could not."""
    time: float
    run_states: dict[str, State]
    """The state of each run that a process belongs to, by its name."""
    queue: QueueReport


class MachineMonitor:
    """Takes snapshots of the machine at intervals.

    Once started it keeps running, so that history builds up while other screens are shown.
    """

    def __init__(self) -> None:
        self.latest: MachineSnapshot | None = None
        self.runs: Sequence[Status] = ()
        self._listener: Callable[[], object] | None = None
        self._history: dict[str, deque[Usage]] = {}
        self._stopped = threading.Event()
        # The thread is a daemon: a call into a hung driver may never return, and quitting must
        # work.
        self._thread = threading.Thread(target=self._poll, name="monitor", daemon=True)

    def listen(self, listener: Callable[[], object] | None) -> None:
        """Start polling, and call `listener` from the polling thread after each snapshot."""
        self._listener = listener
        if listener and self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def _poll(self) -> None:
        machine.cpu()
        delay = POLL_SECONDS / 10  # a CPU load is measured over an interval
        while not self._stopped.wait(delay):
            self.latest, delay = self._take_snapshot(), POLL_SECONDS
            if listener := self._listener:
                listener()

    def _take_snapshot(self) -> MachineSnapshot:
        try:
            devices, error_text = machine.cards(), ""
        except GputuiError as error:
            devices, error_text = [], str(error)
        cpu, host = machine.cpu(), socket.gethostname()
        runs = [run for run in self.runs if run.live and run.host == host]
        if not devices:
            listed = machine.cpu_processes({run.pid for run in runs}) if self._listener else ()
            devices = [replace(cpu, processes=listed)]
        for device in devices:
            readings = self._history.setdefault(device.label, deque(maxlen=_MAX_HISTORY))
            readings.append(replace(device, processes=None))
        history = {device.label: tuple(self._history[device.label]) for device in devices}
        return MachineSnapshot(
            cpu,
            label_workers(devices, runs),
            history,
            error_text,
            time.monotonic(),
            {run.name: run.state for run in runs},
            self._read_queue(runs),
        )

    def _read_queue(self, runs: Sequence[Status]) -> QueueReport:
        """Read the queue while anyone is looking. Unlike the load, it has no history to keep."""
        if self.latest and not self._listener:
            return self.latest.queue
        try:
            return read_queue(runs)
        except (GputuiError, OSError) as error:
            return QueueReport(problem=f"the queue cannot be read ({error})")


def label_workers(devices: Sequence[Usage], runs: Sequence[Status]) -> tuple[Usage, ...]:
    """Give each process that is the worker of one of `runs` its run's name.

    A container may hide a worker from NVML, or show it under the host's pid. A run knows its own
    GPUs, so its worker is listed anyway. If that GPU has exactly one unidentified process, it is
    taken to be the worker.
    """
    workers = {pid: run.name for run in runs if run.pid for pid in (run.pid, *descendants(run.pid))}
    listed = {
        (d.card, workers.get(p.pid or 0)) for d in devices for p in d.processes or () if p.local
    }
    labelled = []
    for device in devices:
        named = [
            replace(process, run=workers.get(process.pid or 0)) if process.local else process
            for process in device.processes or ()
        ]
        unlisted = [
            Process(run.pid, local=True, run=run.name)
            for run in runs
            if device.label in run.devices
            and run.state not in ("queued", "starting")
            and (device.card, run.name) not in listed
        ]
        foreign = [process for process in named if not process.local]
        if len(unlisted) == len(foreign) == 1 and processes.in_container():
            named.remove(foreign[0])
            unlisted = [replace(unlisted[0], memory=foreign[0].memory)]
        labelled.append(replace(device, processes=(*named, *unlisted) or device.processes))
    return tuple(labelled)
