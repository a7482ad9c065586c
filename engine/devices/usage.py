"""How a card or the CPU is being used, and by whom. Any figure may be missing."""

from msgspec import Struct


class Process(Struct, frozen=True):
    pid: int | None
    memory: int | None = None
    """Bytes on the card, or resident bytes where the device is the CPU."""
    local: bool = False
    """`pid` means the same process here. In a container it is often the host's number."""
    user: str | None = None
    name: str | None = None
    command: str | None = None
    started: float | None = None
    cores: float | None = None
    """How many CPU cores it keeps busy."""
    run: str | None = None
    """The run whose worker it is."""


class Usage(Struct, frozen=True):
    label: str
    """`GPU 0`, `GPU 0.1` for a MIG slice of it, or `CPU`."""
    name: str = ""
    utilisation: float | None = None
    memory: int | None = None
    memory_total: int | None = None
    temperature: float | None = None
    power: float | None = None
    """In watts, as is its limit."""
    power_limit: float | None = None
    processes: tuple[Process, ...] | None = None
    divided: bool = False
    """Into MIG slices, which list its processes."""
    trouble: str = ""
    """Why the card does not answer."""

    @property
    def card(self) -> str:
        """The label that a run on it has for its device."""
        return self.label.partition(".")[0]
