"""NVIDIA cards as NVML sees them. Reading them makes no CUDA context and takes no memory."""

from collections.abc import Callable
from typing import Any

import pynvml
from msgspec.structs import replace

from gputui.engine.devices.device import Device, Reading
from gputui.engine.devices.usage import Process, Usage
from gputui.engine.errors import GputuiError, InputError


def cards() -> list[Device]:
    """Every card that answers, in nvidia-smi's order. With no driver there are none."""
    try:
        count = _count()
    except pynvml.NVMLError as error:
        # Taking this for a box with no GPU would quietly start a run that is sized for the CPU.
        raise InputError(
            f"the NVIDIA driver does not answer ({error}): mend that, or use --cpu"
        ) from None
    found = (_describe(_ask(pynvml.nvmlDeviceGetHandleByIndex, i), i) for i in range(count))
    return [card for card in found if card]


def versions() -> tuple[str | None, tuple[int, int] | None]:
    """The driver's own, and the newest CUDA that it runs."""
    _ask(pynvml.nvmlInit)
    cuda = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return _ask(pynvml.nvmlSystemGetDriverVersion), cuda and (cuda // 1000, cuda % 1000 // 10)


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


def survey() -> list[Usage]:
    """Every card, visible to CUDA or not, each followed by its MIG slices."""
    try:
        count = _count()
    except pynvml.NVMLError as error:
        raise GputuiError(f"the NVIDIA driver does not answer ({error})") from None
    found = []
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            found.append(Usage(f"GPU {index}", trouble=str(error)))
            continue
        slices = [_usage(f"GPU {index}.{number}", part) for number, part in _slices(handle)]
        card = _usage(f"GPU {index}", handle)
        # A divided card lists its slices' processes too, though only to root.
        found += [replace(card, processes=(), divided=True) if slices else card, *slices]
    return found


def processes(device: Device) -> tuple[Process, ...] | None:
    """What computes on a card, by NVML's pids. None if it will not say."""
    _ask(pynvml.nvmlInit)
    handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, device.uuid)
    if handle is None:
        return None
    return _processes(handle, pynvml.nvmlDeviceGetComputeRunningProcesses)


def _count() -> int:
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return 0
    return _ask(pynvml.nvmlDeviceGetCount) or 0


def _slices(handle: Any) -> list[tuple[int, Any]]:
    mode = _ask(pynvml.nvmlDeviceGetMigMode, handle)
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return []
    places = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    found = [(i, _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, i)) for i in places]
    return [(number, part) for number, part in found if part is not None]


def _usage(label: str, handle: Any) -> Usage:
    # The second version leaves out what the driver reserves, as nvidia-smi does.
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    memory = memory or _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    limit = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    return Usage(
        label,
        name=_ask(pynvml.nvmlDeviceGetName, handle) or "",
        utilisation=None if rates is None else rates.gpu / 100,
        memory=None if memory is None else memory.used,
        memory_total=None if memory is None else memory.total,
        temperature=_ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        power=None if milliwatts is None else milliwatts / 1000,
        power_limit=None if limit is None else limit / 1000,
        processes=_processes(
            handle,
            pynvml.nvmlDeviceGetComputeRunningProcesses,
            pynvml.nvmlDeviceGetGraphicsRunningProcesses,
            pynvml.nvmlDeviceGetMPSComputeRunningProcesses,
        ),
    )


def _processes(handle: Any, *queries: Callable[..., Any]) -> tuple[Process, ...] | None:
    """The first query must answer. A process that both computes and draws counts once."""
    answers = [_ask(query, handle) for query in queries]
    if answers[0] is None:
        return None
    memory = {found.pid: found.usedGpuMemory for answer in answers for found in answer or ()}
    return tuple(Process(pid, memory=held) for pid, held in memory.items())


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
    # An older driver lacks some functions, and the error for that is of another family.
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
        return None
