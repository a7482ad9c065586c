"""Describes how a card or the CPU is being used, and by whom. Any figure may be missing."""

from msgspec import Struct


class Process(Struct, frozen=True):
    """A process that is using a device."""

    pid: int | None
    memory: int | None = None
    """Bytes on the card, or resident bytes where the device is the CPU."""
    local: bool = False
    """Whether `pid` is valid in this pid namespace. In a container it is often the host's."""
    user: str | None = None
    name: str | None = None
    command: str | None = None
    started: float | None = None
    cores: float | None = None
    """How many CPU cores it keeps busy."""
    run: str | None = None
    """The run whose worker it is, or descends from."""


class Usage(Struct, frozen=True):
    """The load on a card, a MIG slice or the CPU at one moment."""

    label: str
    """`GPU 0`, `GPU 0.1` for a MIG slice of it, or `CPU`."""
    name: str = ""
    utilisation: float | None = None
    memory: int | None = None
    memory_total: int | None = None
    temperature: float | None = None
    power: float | None = None
    """The power draw. It and its limit are in watts."""
    power_limit: float | None = None
    processes: tuple[Process, ...] | None = None
    partitioned: bool = False
    """Whether the card is split into MIG slices. If so, they list its processes."""
    error: str = ""
    """Why the card does not answer."""

    @property
    def card(self) -> str:
        """The whole card's label, which is the `Device.label` of a run on it or on a slice."""
        return self.label.partition(".")[0]
