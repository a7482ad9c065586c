"""Looks up the traits of a run's task, which may be one that only a later release knows."""

import math
from dataclasses import replace

from gputui.engine import tasks
from gputui.engine.client import InputError, Run, Status
from gputui.engine.tasks.traits import TaskTraits
from gputui.engine.text import printable
from gputui.tui.formats import BITS_PER_BYTE


def traits_of(status: Status) -> TaskTraits:
    """Return the traits to show a run with. An unknown task gets the defaults, so it is listed."""
    try:
        traits = tasks.traits_of(status.task)
    except InputError:
        return TaskTraits(title=status.task)
    unit = printable(status.throughput_unit)
    return replace(traits, throughput_unit=unit) if unit else traits


def best_bits_per_byte(status: Status) -> float | None:
    """Return the best round's bits a byte, if the run is of a language model."""
    if traits_of(status).loss_is_per_byte and status.best_loss is not None:
        return status.best_loss / math.log(2)
    return status.best_scores.get(BITS_PER_BYTE)


async def require_known_task(run: Run) -> None:
    """Raise the registry's InputError if the run's task is unknown. Call this before opening it."""
    tasks.traits_of((await run.status()).task)
