"""Measures the use of this host's cards and CPU, with the processes on them, for the dashboard."""

import contextlib
import os
from collections.abc import Collection

import psutil
from msgspec.structs import replace

from gputui.engine.devices import nvml
from gputui.engine.devices.processes import describe, identify
from gputui.engine.devices.usage import Process, Usage

_BUSY_CORES = 0.05


def cards() -> list[Usage]:
    """Returns each card's usage. Raises `GputuiError` if there is a driver that does not answer."""
    return [
        replace(card, processes=card.processes and tuple(map(identify, card.processes)))
        for card in nvml.usage()
    ]


def cpu() -> Usage:
    """Returns the CPU's usage. Utilisation is the average since this thread's last call."""
    memory = psutil.virtual_memory()
    return Usage(
        "CPU",
        name=f"{os.cpu_count()} cores",
        utilisation=psutil.cpu_percent() / 100,
        memory=memory.total - memory.available,
        memory_total=memory.total,
    )


def cpu_processes(include: Collection[int | None]) -> tuple[Process, ...]:
    """Returns the processes that were busy since the last call, and those in `include`."""
    listed = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            cores = process.cpu_percent() / 100
            if cores >= _BUSY_CORES or process.pid in include:
                usage = Process(process.pid, memory=process.memory_info().rss, cores=cores)
                listed.append(describe(process, usage))
    return tuple(listed)
