"""Choosing a run's devices. A card in use is only ever taken when asked for by name."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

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


def choose(
    request: Request,
    *,
    current: Sequence[Device] = (),
    held: bool = False,
    taken: Collection[str] = (),
) -> list[Device]:
    """One device for each tower.

    `current` is what a run has used so far: it keeps their kind and number unless asked
    otherwise, and the same cards where they are free, or `held` by its own worker.
    `taken` has the UUIDs given to other runs, which may not show as busy yet.
    """
    if request.gpus and (request.cpu or request.towers is not None):
        raise InputError("--gpus names the towers' devices: leave out --towers and --cpu")
    count = max(len(current), 1) if request.towers is None else request.towers
    if not 1 <= count <= MAX_TOWERS:
        raise InputError(f"--towers must be from 1 to {MAX_TOWERS}, not {count}")
    if request.cpu or (current and current[0].kind == "cpu" and not request.gpus):
        return cpus(count)

    cards = visible()
    if request.gpus:
        chosen = [_named(str(name), cards) for name in request.gpus]
        if len(set(chosen)) < len(chosen):
            raise InputError("--gpus names a card twice")
    elif cards:
        ours = [card for was in current for card in cards if card.uuid == was.uuid]
        others = [card for card in cards if card not in ours]
        free = [c for c in ours + others if (held and c in ours) or _idle(c, taken)]
        if len(free) < count:
            raise InputError(_shortage(count, cards, free))
        chosen = free[:count]
    elif current:
        raise InputError(
            "this run was on a GPU, and none is visible here; --cpu moves it to the CPU"
        )
    else:
        return cpus(count)
    if len(chosen) > 1 and any(card.uuid.startswith("MIG-") for card in chosen):
        raise InputError("a run can use only one MIG slice: NCCL cannot join them")
    return chosen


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


def _idle(card: Device, taken: Collection[str]) -> bool:
    # Containers often cannot see other processes, so memory and load count too.
    reading = nvml.read(card)
    return not (
        card.uuid in taken
        or reading.processes
        or (reading.memory or 0) > _IDLE_BYTES
        or (reading.utilisation or 0) > _IDLE_UTILISATION
    )


def _shortage(count: int, cards: list[Device], free: list[Device]) -> str:
    if count > len(cards):
        return f"{count} towers need {count} GPUs, and only {_labels(cards)} can be seen here"
    busy = _labels([card for card in cards if card not in free])
    return (
        f"too few idle GPUs: {count} wanted, {len(free)} idle ({busy} in use). "
        "Wait, share a card by naming it with --gpus, or use --cpu"
    )


def _labels(cards: list[Device]) -> str:
    return ", ".join(card.label for card in cards)
