"""Turns a request into the devices that could meet it, and tells whether a card is idle."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import msgspec

from gputui.engine.devices import compatibility, nvml, shares
from gputui.engine.devices.compatibility import GpuLibrary
from gputui.engine.devices.device import Device, cpus
from gputui.engine.devices.schedule import CardState
from gputui.engine.errors import InputError

MAX_TOWERS = 64

# A driver, or a desktop, holds some memory on a card that is otherwise idle.
_IDLE_BYTES = 2**30
_IDLE_UTILISATION = 0.3


@dataclass(frozen=True)
class Request:
    """The devices that a user asks for. The default is one idle GPU, or else the CPU.

    The CPU is the default only where no GPU is visible.
    """

    towers: int | None = None
    gpus: Sequence[str | int] = ()
    """nvidia-smi's numbers, or UUIDs."""
    cpu: bool = False
    queue: bool = False
    """Wait in line until the devices are free. The CPU counts as one device."""
    cluster: bool = False
    """Be the chief of the hosts that `TF_CONFIG` or Slurm names. Other fields are per host."""
    library: GpuLibrary | None = None
    """What must be able to use the cards. The client fills this in from the run's task."""
    max_towers: int | None = None
    """Makes the run elastic: it has at least `towers`, and borrows idle cards up to this many."""
    yields: bool | None = None
    """Use the devices only while no other run wants them, and then go back to the queue.

    In a resume or a move, None keeps what the run had.
    """
    memory: int | None = None
    """The bytes that the run needs on each card. Runs that declare this may share a card.

    In a resume or a move, None keeps what the run had, and 0 takes whole cards again.
    """

    @property
    def names_devices(self) -> bool:
        """Whether it says which devices to use, or how many."""
        return self.towers is not None or bool(self.gpus or self.cpu or self.max_towers)

    def following(self, earlier: "Request") -> "Request":
        """Returns this request, with the `earlier` range, `yields` and `memory` where it is silent.

        Naming any devices ends the range, and so does taking other hosts.
        """
        kept = self
        if earlier.max_towers and not (self.names_devices or self.cluster):
            kept = replace(self, towers=earlier.towers, max_towers=earlier.max_towers)
        return replace(
            kept,
            yields=(earlier.yields if self.yields is None else self.yields) or None,
            memory=(earlier.memory if self.memory is None else self.memory) or None,
        )


class DevicesBusy(InputError):
    """Too few cards are idle to meet an otherwise valid request."""


class DevicesUnusable(InputError):
    """Too few of the cards can work with the run's library."""


class Requirement(msgspec.Struct, frozen=True, omit_defaults=True):
    """A request resolved against this host: `count` devices out of `candidates`."""

    count: int
    candidates: list[Device] = msgspec.field(name="among")
    """The acceptable devices, in order of preference."""
    maximum: int | None = None
    """The most devices that an elastic run can use. This and the rest are as in `Request`."""
    yields: bool = False
    memory: int | None = None

    @property
    def weakest_devices(self) -> list[Device]:
        """The `count` weakest candidates. A run that is sized for these fits on any others."""
        weakest = sorted(
            self.candidates, key=lambda card: (card.memory or 0, card.capability or (0, 0))
        )
        return [device for device in self.candidates if device in weakest[: self.count]]

    def __str__(self) -> str:
        if self.candidates[0].kind == "cpu":
            return "the CPU"
        if len(self.candidates) == self.count:
            return labels(self.candidates)
        return "a GPU" if self.count == 1 else f"{self.count} GPUs"


def device_key(device: Device) -> str:
    """Identifies the physical device. All logical CPU devices have the same key."""
    return device.uuid or "cpu"


def resolve(
    request: Request, current: Sequence[Device] = (), cards: list[Device] | None = None
) -> Requirement:
    """Validates a request and lists the devices that could meet it, whether idle or not.

    `current` is the devices that the run has used so far. Their kind and number are kept unless
    the request says otherwise, and the same cards are preferred. `cards` replaces the visible ones.
    """
    count = request.towers
    if count is None:
        count = 1 if request.max_towers else max(len(current), 1)
    check(request, count)
    on_cpu = Requirement(count, cpus(count), yields=bool(request.yields))
    was_on_cpu = bool(current) and current[0].kind == "cpu"
    if request.cpu or (was_on_cpu and not (request.gpus or request.max_towers)):
        return on_cpu

    cards = visible() if cards is None else cards
    if request.gpus:
        candidates = [find_card(str(name), cards) for name in request.gpus]
        count = len(candidates)
        if len(set(candidates)) < count:
            raise InputError("--gpus names a card twice")
    elif cards:
        preferred = [card for used in current for card in cards if card.uuid == used.uuid]
        candidates = preferred + [card for card in cards if card not in preferred]
        if count > len(cards):
            raise InputError(
                f"{count} towers need {count} GPUs, and only {labels(cards)} can be seen here"
            )
    elif current and not was_on_cpu:
        raise InputError(
            "this run was on a GPU, and none is visible here; --cpu moves it to the CPU"
        )
    else:
        return on_cpu
    alone = (request.max_towers or count) == 1
    candidates = [card for card in candidates if alone or not card.uuid.startswith("MIG-")]
    if len(candidates) < count:
        raise InputError("a run can use only one MIG slice: NCCL cannot join them")
    candidates = shares.declare(candidates, count, request.memory, request.library)
    candidates = _usable(candidates, count, request)
    return Requirement(
        count,
        candidates,
        maximum=request.max_towers and min(request.max_towers, len(candidates)),
        yields=bool(request.yields),
        memory=request.memory or None,
    )


def check(request: Request, count: int) -> None:
    """Raises InputError if no host could meet this request for at least `count` towers."""
    most = request.max_towers
    if request.gpus and (request.cpu or request.towers is not None or most is not None):
        raise InputError("--gpus names the towers' devices: leave out --towers and --cpu")
    if not all(1 <= towers <= MAX_TOWERS for towers in (count, count if most is None else most)):
        given = count if most is None else f"{count}..{most}"
        raise InputError(f"--towers must be from 1 to {MAX_TOWERS}, not {given}")
    if most is not None and most < count:
        raise InputError(f"--towers takes the fewest first: {most}..{count}, not {count}..{most}")
    if request.cluster and most:
        raise InputError("a cluster's towers cannot change as it runs: give --towers one number")
    if request.cluster and request.yields:
        raise InputError(
            "a cluster cannot go back to the queue, so it cannot yield: use --no-yield"
        )
    if (request.memory or 0) < 0:
        raise InputError(f"--memory cannot be negative, as {request.memory} is")


def _usable(candidates: list[Device], count: int, request: Request) -> list[Device]:
    """Leaves out the cards that cannot work, or raises `DevicesUnusable` if too few remain."""
    if compatibility.overruled():
        return candidates
    together = (request.max_towers or count) > 1 or request.cluster
    obstacles = compatibility.obstacles(candidates, request.library, together=together)
    usable = [card for card in candidates if not any(card in o.cards for o in obstacles)]
    if len(usable) < count:
        first, *others = map(str, obstacles)
        ways_out = f"Or use the CPU, or set {compatibility.TRY_ANYWAY}=1 to try all the same"
        sentences = [first, *(text[0].upper() + text[1:] for text in others), ways_out]
        raise DevicesUnusable(". ".join(sentences))
    return usable


def visible() -> list[Device]:
    """Returns the cards that `CUDA_VISIBLE_DEVICES` allows, in its order.

    A card that is divided by MIG cannot be used whole, so its slices take its place.
    """
    return read_visible()[0]


def read_visible() -> tuple[list[Device], str | None]:
    """Returns the visible cards, and the first bad entry of `CUDA_VISIBLE_DEVICES`, if any."""
    return visible_under(os.environ.get("CUDA_VISIBLE_DEVICES"))


def visible_under(setting: str | None) -> tuple[list[Device], str | None]:
    """Returns what `read_visible` would with this setting. A worker's own names only its cards."""
    if setting == "":
        return [], None
    parts = {card: nvml.slices(card) or [card] for card in nvml.cards()}
    every = [part for card in parts for part in parts[card]]
    if setting is None:
        return every, None
    allowed: list[Device] = []
    for name in map(str.strip, setting.split(",")):
        if name.startswith("MIG-"):  # NVML also knows a slice by an older form of name
            card = _match(name, every) or nvml.mig_slice(name)
        else:
            card = _match(name, list(parts))
        named = parts.get(card, [card]) if card else []
        if not named or named[0] in allowed:
            return allowed, name  # as in CUDA, a bad entry hides all that follow
        allowed += named
    return allowed, None


def _match(name: str, cards: list[Device]) -> Device | None:
    if name.isdecimal():
        matches = [card for card in cards if card.index == int(name)]
    else:
        matches = [
            card
            for card in cards
            if name == card.number or (len(name) > 4 and card.uuid.startswith(name))
        ]
    return matches[0] if len(matches) == 1 else None


def find_card(name: str, cards: list[Device]) -> Device:
    """Returns the card or the slice that an entry of `--gpus` names, or raises InputError."""
    if card := _match(name.strip(), cards):
        return card
    hint = f"the visible ones are {labels(cards)}" if cards else "no GPU is visible here"
    raise InputError(f"cannot use GPU {name!r}: {hint}")


def is_idle(device: Device, taken: Collection[str]) -> bool:
    """Whether no run has claimed the device and, for a card, nothing else is using it."""
    return device_key(device) not in taken and not card_state(device).in_use


def is_winding_down(card: Device) -> bool:
    """Whether the card has no process that can be seen, and yet shows memory in use, or load."""
    return card_state(card).in_use and not nvml.processes(card)


def card_state(device: Device) -> CardState:
    """Asks the driver whether anything uses the card, and how much of its memory is free."""
    if device.kind == "cpu":
        return CardState()
    # Containers often cannot see other processes, so memory and load count too.
    reading = nvml.read(device)
    in_use = (
        bool(reading.processes)
        or (reading.memory or 0) > _IDLE_BYTES
        or (reading.utilisation or 0) > _IDLE_UTILISATION
    )
    if device.memory is None or reading.memory is None:
        return CardState(in_use, device.memory)
    return CardState(in_use, device.memory, device.memory - reading.memory)


def labels(cards: Sequence[Device]) -> str:
    return ", ".join(card.label for card in cards)
