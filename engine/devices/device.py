"""Describes a tower's device, and one measurement of its load."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Device(Struct, frozen=True, omit_defaults=True):
    """A GPU, a MIG slice or a logical CPU device, on which one tower runs."""

    kind: Literal["cpu", "gpu"]
    index: int
    """nvidia-smi's number for a GPU; the tower's number for a logical CPU device."""
    uuid: Annotated[str, Meta(pattern=r"\A[\w-]*\Z")] = ""
    """The pattern is a safeguard: this is read from run folders, and used as a file name."""
    name: str = ""
    memory: int | None = None
    capability: tuple[int, int] | None = None
    host: str = ""
    """The host's name, which is set only when a run spans several hosts."""
    slice_index: int | None = None
    """A MIG slice's number within its card."""
    share: int | None = None
    """The bytes that the run has declared on this card, or None if it takes the card whole.

    A new share needs a new worker, so it makes a different device. `uuid` tells cards apart.
    """

    @property
    def number(self) -> str:
        """What `--gpus` calls it, such as 2 for a card, or 2.1 for one of its slices."""
        return str(self.index) if self.slice_index is None else f"{self.index}.{self.slice_index}"

    @property
    def label(self) -> str:
        return f"{self.host} {self.kind.upper()} {self.number}".lstrip()


class Reading(Struct, frozen=True):
    """One measurement of a device's load.

    Any field may be None, because cards, drivers and containers differ in what they report.
    """

    memory: int | None = None
    memory_total: int | None = None
    temperature: float | None = None
    utilisation: float | None = None
    processes: int | None = None


def cpus(count: int) -> list[Device]:
    return [Device("cpu", index) for index in range(count)]
