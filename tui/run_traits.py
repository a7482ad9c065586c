"""Looks up the traits of a run's task, which may be one that only a later release knows."""

from gputui.engine import tasks
from gputui.engine.client import InputError, Run, Status
from gputui.engine.tasks.traits import TaskTraits


def traits_of(status: Status) -> TaskTraits:
    """Return the traits to show a run with. An unknown task gets the defaults, so it is listed."""
    try:
        return tasks.traits_of(status.task)
    except InputError:
        return TaskTraits(title=status.task)


async def require_known_task(run: Run) -> None:
    """Raise the registry's InputError if the run's task is unknown. Call this before opening it."""
    tasks.traits_of((await run.status()).task)
