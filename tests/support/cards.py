"""Simulated NVIDIA cards, behind nvidia-ml-py's own functions and structures."""

import inspect
from dataclasses import dataclass, field

import pynvml

GIB = 2**30
NO_PID = 2**22 + 1
"""Linux gives no process this pid, or a higher one."""


@dataclass(eq=False)
class Card:
    uuid: str
    used: int = 0
    reserved: int = 0
    """What the driver keeps for itself, which NVML's first memory structure counts as used."""
    total: int = 80 * GIB
    processes: int = 0
    """How many anonymous processes it has, besides those in `running`."""
    capability: tuple = (9, 0)
    unsupported: tuple = ()
    """Names of the NVML functions that this card refuses."""
    name: str = "Simulated"
    utilisation: int = 0
    temperature: int = 50
    watts: float = 70.0
    running: dict = field(default_factory=dict)
    """Bytes by pid, or None where the driver does not report them."""
    drawing: dict = field(default_factory=dict)
    slices: dict = field(default_factory=dict)
    """Its MIG slices, by index."""
    mig_mode: bool = False
    lost: bool = False
    too_new: tuple = ()
    """Names of the NVML functions that its driver lacks."""

    def divide(self, *indices):
        """Turn MIG on, which takes away what NVML reports only of a whole card, or only to root."""
        self.mig_mode = True
        self.unsupported = ("nvmlDeviceGetUtilizationRates", "nvmlDeviceGetComputeRunningProcesses")
        whole = ("UtilizationRates", "Temperature", "PowerUsage", "EnforcedPowerLimit", "MigMode")
        for index in indices:
            self.slices[index] = Card(
                f"MIG-{self.uuid[4:]}-{index}",
                total=20 * GIB,
                name=f"{self.name} MIG 2g.20gb",
                unsupported=tuple(f"nvmlDeviceGet{name}" for name in whole),
            )
        return list(self.slices.values())


def reveal(monkeypatch, users_cards):
    """Undoes the suite's hiding of the real cards, for one test."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if users_cards is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", users_cards)


def absent(monkeypatch, error=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND):
    """Simulates a machine with no driver, or with a broken one."""
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: _fail(error))


def contain(monkeypatch, contained=True):
    """Simulates being in a container's pid namespace, or in the host's."""
    monkeypatch.setattr("gputui.engine.devices.processes.in_container", lambda: contained)


def _fail(error):
    raise pynvml.NVMLError(error)


def _listed(memory_by_pid):
    return [
        pynvml.nvmlFriendlyObject({"pid": pid, "usedGpuMemory": memory})
        for pid, memory in memory_by_pid.items()
    ]


def _memory(card, version=None):
    sizes = {"total": card.total, "free": card.total - card.used - card.reserved}
    if version:
        return pynvml.c_nvmlMemory_v2_t(used=card.used, reserved=card.reserved, **sizes)
    return pynvml.c_nvmlMemory_t(used=card.used + card.reserved, **sizes)


def install(monkeypatch, count, driver="570.86.15", cuda=12080, **installed):
    """Returns the cards, which a test may then change.

    This process also sees the `gpu` extra as installed, but for the faults in `installed`.
    """
    from gputui.engine.devices import installation

    monkeypatch.setattr(installation, "read", lambda: installation.Installation(**installed))
    cards = make(count)
    put_behind_nvml(monkeypatch.setattr, cards, driver, cuda)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards


def make(count):
    return [Card(f"GPU-{i}{i}aa-{i}", temperature=50 + i) for i in range(count)]


def put_behind_nvml(replace, cards, driver="570.86.15", cuda=12080):
    """Has NVML answer for these cards. `replace` works like `setattr`."""
    answers = {
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetName": lambda card: card.name,
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
        "nvmlDeviceGetMemoryInfo": _memory,
        "nvmlDeviceGetUtilizationRates": lambda card: pynvml.c_nvmlUtilization_t(card.utilisation),
        "nvmlDeviceGetComputeRunningProcesses": lambda card: _listed(
            dict.fromkeys(range(NO_PID, NO_PID + card.processes)) | card.running
        ),
        "nvmlDeviceGetGraphicsRunningProcesses": lambda card: _listed(card.drawing),
        "nvmlDeviceGetMPSComputeRunningProcesses": lambda card: [],
        "nvmlDeviceGetTemperature": lambda card, sensor: card.temperature,
        "nvmlDeviceGetPowerUsage": lambda card: round(card.watts * 1000),
        "nvmlDeviceGetEnforcedPowerLimit": lambda card: 700_000,
        "nvmlDeviceGetMigMode": lambda card: [int(card.mig_mode)] * 2,
        "nvmlDeviceGetMaxMigDeviceCount": lambda card: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda card, index: (
            card.slices.get(index) or _fail(pynvml.NVML_ERROR_NOT_FOUND)
        ),
    }

    def guarded(name):
        signature = inspect.signature(getattr(pynvml, name))

        def query(card, *arguments):
            signature.bind(card, *arguments)
            if name in card.unsupported:
                _fail(pynvml.NVML_ERROR_NOT_SUPPORTED)
            if name in card.too_new:
                raise pynvml.NVMLLibraryMismatchError(name)
            return answers[name](card, *arguments)

        return query

    def handle(card):
        return _fail(pynvml.NVML_ERROR_GPU_IS_LOST) if card.lost else card

    def by_uuid(uuid):
        parts = {part.uuid: part for card in cards for part in (card, *card.slices.values())}
        return handle(parts.get(uuid) or _fail(pynvml.NVML_ERROR_NOT_FOUND))

    for name in answers:
        replace(pynvml, name, guarded(name))
    replace(pynvml, "nvmlInit", lambda: None)
    replace(pynvml, "nvmlSystemGetDriverVersion", lambda: driver)
    replace(pynvml, "nvmlSystemGetCudaDriverVersion", lambda: cuda)
    replace(pynvml, "nvmlDeviceGetCount", lambda: len(cards))
    replace(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: handle(cards[index]))
    replace(pynvml, "nvmlDeviceGetHandleByUUID", by_uuid)
