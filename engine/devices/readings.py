"""Measures a run's devices from inside its worker."""

import psutil

from gputui.engine.devices import nvml
from gputui.engine.devices.device import Device, Reading


def read(device: Device) -> Reading:
    """Measures a device. CPU towers share a process, so each reports the whole worker's memory."""
    if device.kind == "gpu":
        return nvml.read(device)
    return Reading(psutil.Process().memory_info().rss, psutil.virtual_memory().total)
