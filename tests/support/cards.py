"""Simulated NVIDIA cards, behind nvidia-ml-py's own functions and structures."""

from dataclasses import dataclass

import pynvml

GIB = 2**30


@dataclass
class Card:
    uuid: str
    used: int = 0
    total: int = 80 * GIB
    processes: int = 0
    capability: tuple = (9, 0)
    unsupported: tuple = ()
    """Names of the NVML functions that this card refuses."""


def reveal(monkeypatch, users_cards):
    """Undoes the suite's hiding of the real cards, for one test."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if users_cards is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", users_cards)


def install(monkeypatch, count):
    """Returns the cards, which a test may then change."""
    cards = [Card(f"GPU-{index}{index}aa-{index}") for index in range(count)]
    answers = {
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetName": lambda card: "Simulated",
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
        "nvmlDeviceGetMemoryInfo": lambda card: pynvml.c_nvmlMemory_t(
            total=card.total, used=card.used, free=card.total - card.used
        ),
        "nvmlDeviceGetUtilizationRates": lambda card: pynvml.c_nvmlUtilization_t(gpu=0, memory=0),
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [object()] * card.processes,
        "nvmlDeviceGetTemperature": lambda card, sensor: 50 + cards.index(card),
    }

    def guarded(name):
        def query(card, *arguments):
            if name in card.unsupported:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answers[name](card, *arguments)

        return query

    for name in answers:
        monkeypatch.setattr(pynvml, name, guarded(name))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(cards))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", cards.__getitem__)
    by_uuid = {card.uuid: card for card in cards}
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", by_uuid.__getitem__)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return cards
