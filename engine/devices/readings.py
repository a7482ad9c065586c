"""Readings of a run's devices, taken inside its worker."""

import psutil

from gputui.engine.devices import nvml
from gputui.engine.devices.device import Device, Reading


def read(device: Device) -> Reading:
    """A card's own figures. CPU towers share a process, so each shows the whole worker's."""
    if device.kind == "gpu":
        return nvml.read(device)
    return Reading(psutil.Process().memory_info().rss, psutil.virtual_memory().total)
