"""The whole machine at a glance: its cards or else its CPU, and the processes on them."""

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
    """Raises GputuiError if there is a driver that does not answer."""
    return [
        replace(card, processes=card.processes and tuple(map(identify, card.processes)))
        for card in nvml.survey()
    ]


def cpu() -> Usage:
    """The load is that since this thread last asked."""
    memory = psutil.virtual_memory()
    return Usage(
        "CPU",
        name=f"{os.cpu_count()} cores",
        utilisation=psutil.cpu_percent() / 100,
        memory=memory.total - memory.available,
        memory_total=memory.total,
    )


def on_cpu(wanted: Collection[int | None]) -> tuple[Process, ...]:
    """The processes that have been busy since the last call, and those with a `wanted` pid."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            cores = process.cpu_percent() / 100
            if cores >= _BUSY_CORES or process.pid in wanted:
                use = Process(process.pid, memory=process.memory_info().rss, cores=cores)
                found.append(describe(process, use))
    return tuple(found)
