"""A tower's device, and one reading of it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Device(Struct, frozen=True, omit_defaults=True):
    kind: Literal["cpu", "gpu"]
    index: int
    """nvidia-smi's number for a GPU; the tower's number for a logical CPU device."""
    uuid: Annotated[str, Meta(pattern=r"\A[\w-]*\Z")] = ""
    """It names a lock file, and may be read from a run folder."""
    name: str = ""
    memory: int | None = None
    capability: tuple[int, int] | None = None
    host: str = ""
    """Given only in a cluster."""

    @property
    def label(self) -> str:
        return f"{self.host} {self.kind.upper()} {self.index}".lstrip()


class Reading(Struct, frozen=True):
    """Any figure may be missing: cards, drivers and containers differ in what they tell."""

    memory: int | None = None
    memory_total: int | None = None
    temperature: float | None = None
    utilisation: float | None = None
    processes: int | None = None


def cpus(count: int) -> list[Device]:
    return [Device("cpu", index) for index in range(count)]
