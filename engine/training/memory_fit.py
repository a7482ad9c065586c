"""Fits a step into a device's memory, or says what would make it fit."""

from collections.abc import Sequence
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from gputui.engine.devices import shares
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.io.report import DataReport
from gputui.engine.text import format_bytes
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.footprint import Workload, estimate

_MAX_PASSES = 256
_CUDA_BYTES = 2**29
"""About what CUDA's context and libraries take of a card."""
_MAX_TOWERS = 8
"""The most towers that advice suggests."""


class _Room(NamedTuple):
    where: str
    memory: int
    reserved: int = 0
    """The bytes of `memory` that no tensor can have."""


def budget(memory: int) -> int:
    """Return the bytes to plan on, after CUDA's own gigabyte and a fifth for error and waste."""
    return max(memory - shares.CONTEXT_BYTES, memory // 2) * 4 // 5


def machine_memory() -> int:
    """Return the bytes that towers on this machine's CPU share, without swap."""
    return int(psutil.virtual_memory().total)


def most_passes(workload: Workload, towers: int) -> int:
    """Return the highest `train.accumulate` that is of any use."""
    return min(-(-workload.rows // towers), _MAX_PASSES)


def fewest_passes(
    config: TrainingConfig, workload: Workload, towers: int, limit: int
) -> int | None:
    """Return a `train.accumulate` with which a tower needs at most `limit` bytes, if any does.

    It prefers one that divides a tower's rows, since XLA compiles each size of slice anew.
    """
    rows = -(-workload.rows // towers)

    def fits(passes: int) -> bool:
        revised = replace(config, train=replace(config.train, accumulate=passes))
        return estimate(revised, workload, towers).total <= limit

    choices = range(1, most_passes(workload, towers) + 1)
    if (fewest := next(filter(fits, choices), None)) is None:
        return None
    return next((n for n in choices[fewest - 1 : 2 * fewest] if rows % n == 0), fewest)


def check_fits(config: TrainingConfig, workload: Workload, devices: Sequence[Device]) -> None:
    """Raise InputError if a step cannot fit, even if its activations are half of the estimate."""
    if not devices:  # a run that was copied from elsewhere may have none yet
        return
    halved = workload._replace(
        activations=workload.activations // 2,
        logits=workload.logits // 2,
        loop_copies=workload.loop_copies // 2,
    )
    least = estimate(config, halved, len(devices)).total
    if (room := _least_room(config, devices)) and least > room.memory - room.reserved:
        raise InputError(f"the run cannot fit: {_shortfall(config, workload, devices, room)}")


def report_on_memory(
    report: DataReport, config: TrainingConfig, workload: Workload, devices: Sequence[Device]
) -> None:
    """Add the estimate to the report of `gputui check`, with a warning if it leaves little room."""
    needs = estimate(config, workload, len(devices))
    text = f"about {format_bytes(needs.total)} a tower: {needs.describe()}"
    report.add_line("memory", text, estimated_memory=needs.total)
    if (room := _least_room(config, devices)) and needs.total > budget(room.memory):
        shortfall = _shortfall(config, workload, devices, room)
        report.warnings.append(f"the run may run out of memory: {shortfall}")


def out_of_memory_advice(config: TrainingConfig, towers: int, share: int | None = None) -> str:
    """Describe the batch that did not fit, and say what each remedy does and does not shrink."""
    shape, size_keys = config.describe_batch()
    rows = -(-config.train.batch_size // (towers * config.train.accumulate))
    remedies = [f"a --memory above its {format_bytes(share)}"] if share else []
    if rows > 1 and config.train.accumulate < _MAX_PASSES:
        remedies.append("a higher train.accumulate, which shrinks only the activations")
    if config.train.batch_size > towers and config.train.mode == "mirrored":
        remedies.append("more towers, which also share any state that rows carry")
    remedies.append(f"a lower {size_keys}, which changes the experiment")
    return (
        f"a batch of {shape} ({rows} rows a pass). Resume with {'; or '.join(remedies)}. None of "
        "these shrinks the weights. `gputui check` estimates each part of a built-in model's memory"
    )


def _least_room(config: TrainingConfig, devices: Sequence[Device]) -> _Room | None:
    """Return the least memory that a tower has, if that is known."""
    if config.train.mode == "downpour":
        # The estimate is for the master's tower. On several hosts the master may have none.
        devices = [device for device in devices[:1] if not device.host]
    rooms = [room for device in devices if (room := _room_on_card(device))]
    if cpu_towers := sum(device.kind == "cpu" and not device.host for device in devices):
        memory = machine_memory() + psutil.swap_memory().total
        where = "this machine" if cpu_towers == 1 else "each tower's share of this machine"
        rooms.append(_Room(where, memory // cpu_towers))
    return min(rooms, key=lambda room: room.memory, default=None)


def _room_on_card(device: Device) -> _Room | None:
    if device.share:
        return _Room(f"its share of {device.label} (--memory)", device.share, shares.CONTEXT_BYTES)
    return _Room(device.label, device.memory, _CUDA_BYTES) if device.memory else None


def _shortfall(
    config: TrainingConfig, workload: Workload, devices: Sequence[Device], room: _Room
) -> str:
    towers, (where, memory, _) = len(devices), room
    needs = estimate(config, workload, towers)
    advice = _advice(config, workload, towers, budget(memory), on_cards=devices[0].kind == "gpu")
    kinds = f" trained and {workload.frozen:,} frozen" if workload.frozen else ""
    return (
        f"with {workload.parameters:,}{kinds} parameters and a batch of "
        f"{config.describe_batch()[0]}, a "
        f"tower needs about {format_bytes(needs.total)} ({needs.describe()}), and {where} has "
        f"{format_bytes(memory)}, not all of which is usable. {advice}"
    )


def _advice(
    config: TrainingConfig, workload: Workload, towers: int, limit: int, *, on_cards: bool
) -> str:
    """Name only changes with which the estimate comes under `limit`."""
    if passes := fewest_passes(config, workload, towers, limit):
        return f"Set train.accumulate={passes}, which keeps the experiment the same"
    remedies = []
    for settings, smaller in workload.alternatives:
        if fewest_passes(config, smaller, towers, limit):
            remedies.append(f"set {settings}")
            break
    for more in range(towers + 1, min(_MAX_TOWERS, workload.rows) + 1) if on_cards else ():
        if passes := fewest_passes(config, workload, more, limit):
            remedies.append(f"use {more} towers with train.accumulate={passes}")
            break
    # Only the carried state grows with the rows however many passes there are.
    rows = workload.rows
    while workload.carried and (rows := rows // 2) >= towers:
        if passes := fewest_passes(config, workload._replace(rows=rows), towers, limit):
            remedies.append(f"set train.batch_size={rows} and train.accumulate={passes}")
            break
    if not remedies:
        weights_alone = Workload(workload.parameters, 1, 0, 0, frozen=workload.frozen)
        if fewest_passes(config, weights_alone, towers, limit):
            remedies.append("make the rows shorter")
        remedies.append(workload.last_resort)
    text = ", or ".join(remedies)
    return text[0].upper() + text[1:] + (workload.footnote and f". {workload.footnote}")
