"""Acts on several runs and sweeps at once, and says beforehand what deleting them would lose."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gputui.engine.client.run import Run
from gputui.engine.client.selection import runs_of
from gputui.engine.client.sweep import Sweep
from gputui.engine.errors import GputuiError, InputError, describe_os_error
from gputui.engine.runs import disk_use, tags
from gputui.engine.runs.folder import RunFolder
from gputui.engine.text import format_bytes, listing, pluralize

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Removal:
    """What deleting some runs and sweeps would lose, and the disk space that it would free."""

    runs: int
    checkpoints: int
    tagged: tuple[str, ...]
    """The names of the runs that have tags, which someone may have meant to keep."""
    freed_bytes: int
    shared_bytes: int
    """The size of their files that stay, because others have hard links to them."""

    def __str__(self) -> str:
        lost = f"{pluralize(self.checkpoints, 'checkpoint')}, and the curves and logs"
        text = f"This loses {lost} of {pluralize(self.runs, 'run')}."
        if self.tagged:
            text += f" Tagged: {listing(self.tagged, 3)}."
        text += f" It frees {format_bytes(self.freed_bytes)}"
        if self.shared_bytes:
            text += f"; another {format_bytes(self.shared_bytes)} is shared with others, and stays"
        return f"{text}."


async def plan_removal(chosen: Sequence[Run | Sweep]) -> Removal:
    """Work out what removing these would lose and free. Nothing is deleted."""
    runs = await runs_of(chosen)

    def measure() -> Removal:
        checkpoints = sum(len(RunFolder(run.folder).checkpoints.paths()) for run in runs)
        tagged = tuple(run.name for run in runs if tags.read(run.folder))
        sizes = disk_use.freed_and_shared({one.folder for one in (*chosen, *runs)})
        return Removal(len(runs), checkpoints, tagged, *sizes)

    return await asyncio.to_thread(measure)


async def check_removable(one: Run | Sweep) -> None:
    """Raise InputError if a run, or a sweep or any of its trials, cannot be deleted now."""
    if isinstance(one, Sweep) and (status := await one.status()).live:
        stop = shlex.join(["gputui", "stop", one.name])
        raise InputError(f"{one.name} is {status.state}: `{stop}` first")
    for run in await runs_of([one]):
        await run.check_removable()


async def attempt(
    action: Callable[[Run | Sweep], Awaitable[_Result]], one: Run | Sweep
) -> _Result | GputuiError:
    """Return the action's result or its error, so that one failure does not hold up the rest."""
    try:
        return await action(one)
    except GputuiError as error:
        return error
    except OSError as error:
        return GputuiError(describe_os_error(error))


async def stop_all(
    chosen: Sequence[Run | Sweep], timeout: float | None = None, *, force: bool = False
) -> list[str | GputuiError]:
    """Stop these together. Returns for each a line on how it ended, or its error."""

    async def stop(one: Run | Sweep) -> str:
        if isinstance(one, Sweep):
            return f"{one.name}: {await one.stop(timeout, force=force)}"
        return f"{one.name} at {await one.stop(timeout, force=force)}"

    return await asyncio.gather(*(attempt(stop, one) for one in chosen))


async def lost_by_stop(chosen: Sequence[Run | Sweep]) -> list[str]:
    """Return a line for each live run that has no way to save its work."""
    statuses = [await run.status() for run in await runs_of(chosen)]
    return [
        f"stopping {run.name} loses {run.lost_by_stop}"
        for run in statuses
        if run.live and run.lost_by_stop
    ]
