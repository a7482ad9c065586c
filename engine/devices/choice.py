"""Choosing a run's devices. A card in use is only ever taken when asked for by name."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec

from gputui.engine.devices import nvml
from gputui.engine.devices.device import Device, cpus
from gputui.engine.errors import InputError

MAX_TOWERS = 64

# A driver, or a desktop, holds some memory on a card that is otherwise idle.
_IDLE_BYTES = 2**30
_IDLE_UTILISATION = 0.3


@dataclass(frozen=True)
class Request:
    """What a user asked for. The default is one idle GPU, or the CPU where none is visible."""

    towers: int | None = None
    gpus: Sequence[str | int] = ()
    """nvidia-smi's numbers, or UUIDs."""
    cpu: bool = False
    queue: bool = False
    """Wait in line until the devices are free. The CPU counts as one device."""
    cluster: bool = False
    """Be the chief of the hosts that `TF_CONFIG` or Slurm names. The rest is about this host."""


class Busy(InputError):
    """The request could be met, were more cards idle."""


class Want(msgspec.Struct, frozen=True):
    """A request, in terms of this host's devices."""

    count: int
    among: list[Device]
    """Any of these will do, the first ones best."""

    def free(self, taken: Collection[str]) -> list[Device]:
        """As many as are idle, up to the count."""
        return [device for device in self.among if idle(device, taken)][: self.count]

    def met(self, taken: Collection[str]) -> list[Device]:
        """All the devices, or none."""
        free = self.free(taken)
        return free if len(free) == self.count else []

    def overlaps(self, other: "Want") -> bool:
        return not set(map(identity, self.among)).isdisjoint(map(identity, other.among))

    @property
    def stand_ins(self) -> list[Device]:
        """The weakest that it may get. A run that is sized for these fits the others."""
        weakest = sorted(self.among, key=lambda card: (card.memory or 0, card.capability or (0, 0)))
        return [device for device in self.among if device in weakest[: self.count]]

    def __str__(self) -> str:
        if self.among[0].kind == "cpu":
            return "the CPU"
        if len(self.among) == self.count:
            return _labels(self.among)
        return "a GPU" if self.count == 1 else f"{self.count} GPUs"


def identity(device: Device) -> str:
    """Logical CPU devices are all the same one."""
    return device.uuid or "cpu"


def want(request: Request, current: Sequence[Device] = ()) -> Want:
    """`current` is what a run has used so far. It keeps their kind and number unless asked
    otherwise, and prefers the same cards."""
    if request.gpus and (request.cpu or request.towers is not None):
        raise InputError("--gpus names the towers' devices: leave out --towers and --cpu")
    count = max(len(current), 1) if request.towers is None else request.towers
    if not 1 <= count <= MAX_TOWERS:
        raise InputError(f"--towers must be from 1 to {MAX_TOWERS}, not {count}")
    if request.cpu or (current and current[0].kind == "cpu" and not request.gpus):
        return Want(count, cpus(count))

    cards = visible()
    if request.gpus:
        among = [_named(str(name), cards) for name in request.gpus]
        count = len(among)
        if len(set(among)) < count:
            raise InputError("--gpus names a card twice")
    elif cards:
        ours = [card for was in current for card in cards if card.uuid == was.uuid]
        among = ours + [card for card in cards if card not in ours]
        if count > len(cards):
            raise InputError(
                f"{count} towers need {count} GPUs, and only {_labels(cards)} can be seen here"
            )
    elif current:
        raise InputError(
            "this run was on a GPU, and none is visible here; --cpu moves it to the CPU"
        )
    else:
        return Want(count, cpus(count))
    among = [card for card in among if count == 1 or not card.uuid.startswith("MIG-")]
    if len(among) < count:
        raise InputError("a run can use only one MIG slice: NCCL cannot join them")
    return Want(count, among)


def choose(
    request: Request,
    *,
    current: Sequence[Device] = (),
    held: bool = False,
    taken: Collection[str] = (),
) -> list[Device]:
    """One device for each tower, now. The `current` cards may be `held` by the run's own worker.

    `taken` has the identities of those given to other runs, which may not show as busy yet.
    """
    wanted = want(request, current)
    if request.gpus or wanted.among[0].kind == "cpu":
        return wanted.among
    own = {device.uuid for device in current if held}
    free = [card for card in wanted.among if card.uuid in own or idle(card, taken)]
    if len(free) < wanted.count:
        busy = _labels([card for card in wanted.among if card not in free])
        wait = "Stop the run and resume it with --queue" if held else "Wait in line with --queue"
        raise Busy(
            f"too few idle GPUs: {wanted.count} wanted, {len(free)} idle ({busy} in use). "
            f"{wait}, share a card by naming it with --gpus, or use --cpu"
        )
    return free[: wanted.count]


def visible() -> list[Device]:
    """The cards that `CUDA_VISIBLE_DEVICES` allows, in its order."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = [] if setting == "" else nvml.cards()
    if setting is None:
        return cards
    allowed: list[Device] = []
    for name in map(str.strip, setting.split(",")):
        card = nvml.mig_slice(name) if name.startswith("MIG-") else _match(name, cards)
        if card is None or card in allowed:
            break  # as in CUDA, a bad entry hides all that follow
        allowed.append(card)
    return allowed


def _match(name: str, cards: list[Device]) -> Device | None:
    if name.isdecimal():
        matches = [card for card in cards if card.index == int(name)]
    else:
        matches = [card for card in cards if len(name) > 4 and card.uuid.startswith(name)]
    return matches[0] if len(matches) == 1 else None


def _named(name: str, cards: list[Device]) -> Device:
    if card := _match(name.strip(), cards):
        return card
    offer = f"the visible ones are {_labels(cards)}" if cards else "no GPU is visible here"
    raise InputError(f"cannot use GPU {name!r}: {offer}")


def idle(device: Device, taken: Collection[str]) -> bool:
    if identity(device) in taken or device.kind == "cpu":
        return identity(device) not in taken
    # Containers often cannot see other processes, so memory and load count too.
    reading = nvml.read(device)
    return not (
        reading.processes
        or (reading.memory or 0) > _IDLE_BYTES
        or (reading.utilisation or 0) > _IDLE_UTILISATION
    )


def _labels(cards: list[Device]) -> str:
    return ", ".join(card.label for card in cards)
