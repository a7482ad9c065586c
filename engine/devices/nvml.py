"""NVIDIA cards as NVML sees them. Reading them makes no CUDA context and takes no memory."""

from collections.abc import Callable
from typing import Any

import pynvml

from gputui.engine.devices.device import Device, Reading
from gputui.engine.errors import InputError


def cards() -> list[Device]:
    """Every card that answers, in nvidia-smi's order. With no driver there are none."""
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return []
    except pynvml.NVMLError as error:
        # Taking this for a box with no GPU would quietly start a run that is sized for the CPU.
        raise InputError(
            f"the NVIDIA driver does not answer ({error}): mend that, or use --cpu"
        ) from None
    count = _ask(pynvml.nvmlDeviceGetCount) or 0
    found = (_describe(_ask(pynvml.nvmlDeviceGetHandleByIndex, i), i) for i in range(count))
    return [card for card in found if card]


def mig_slice(uuid: str) -> Device | None:
    """A MIG slice, with the number and capability of the card that it is part of."""
    handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)
    card = handle and _ask(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, handle)
    return _describe(handle, _ask(pynvml.nvmlDeviceGetIndex, card) or 0, card) if card else None


def read(device: Device) -> Reading:
    _ask(pynvml.nvmlInit)
    handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, device.uuid)
    if handle is None:
        return Reading()
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    return Reading(
        memory=None if memory is None else memory.used,
        memory_total=None if memory is None else memory.total,
        temperature=_ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        utilisation=None if rates is None else rates.gpu / 100,
        processes=None if processes is None else len(processes),
    )


def _describe(handle: Any, index: int, card: Any = None) -> Device | None:
    uuid = None if handle is None else _ask(pynvml.nvmlDeviceGetUUID, handle)
    if uuid is None:
        return None
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Device(
        "gpu",
        index,
        uuid,
        name=_ask(pynvml.nvmlDeviceGetName, handle) or "",
        memory=None if memory is None else memory.total,
        capability=_ask(pynvml.nvmlDeviceGetCudaComputeCapability, card or handle),
    )


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """One NVML call. Each can fail alone: under MIG, for one, there is no utilisation."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
