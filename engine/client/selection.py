"""Finds the runs and sweeps that names, patterns and tags stand for."""

import asyncio
import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gputui.engine.client.run import Run, list_runs
from gputui.engine.client.sweep import Sweep, list_sweeps, open_any
from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.runs import names, tags
from gputui.engine.runs.folder import RUN_FILE


async def select(patterns: str | Path | Iterable[str | Path]) -> list[Run | Sweep]:
    """Open all that these names, folders and patterns stand for, each once.

    A pattern has `*`, `?` or `[abc]` as in a shell, or is `tag:TAG`. A run whose name looks like
    one is taken by that name. A sweep stands for its trials, which are left out if it is chosen.
    Raises InputError if any of them matches nothing.
    """
    chosen: dict[Path, Run | Sweep] = {}
    for text in [patterns] if isinstance(patterns, str | Path) else patterns:
        for name in await _matches(str(text)) if await is_pattern(text) else [text]:
            found = await open_any(name)
            chosen.setdefault(found.folder, found)
    sweeps = [one for one in chosen.values() if isinstance(one, Sweep)]
    trials = {run.folder for run in await runs_of(sweeps)}
    return [one for folder, one in chosen.items() if folder not in trials]


async def is_pattern(text: str | Path) -> bool:
    """Whether `select` takes this as a pattern, and not as a name or a folder."""
    if isinstance(text, Path) or not (re.search(r"[*?[]", text) or text.startswith(tags.PREFIX)):
        return False
    with contextlib.suppress(InputError):
        await open_any(text)
        return False
    return not await asyncio.to_thread(_names_a_folder, text)


async def runs_of(chosen: Sequence[Run | Sweep]) -> list[Run]:
    """Return the runs, with each sweep's trials in its place."""
    runs = []
    for one in chosen:
        runs += await one.runs() if isinstance(one, Sweep) else [one]
    return runs


def _names_a_folder(text: str) -> bool:
    """Whether a run has this name, though it cannot be opened. That error is the one to show."""
    return any(os.path.isfile(f"{parent}/{text}/{RUN_FILE}") for parent in (names.runs(), "."))


async def _matches(pattern: str) -> list[str | Path]:
    runs = await list_runs()
    if pattern.startswith(tags.PREFIX):
        wanted = pattern.removeprefix(tags.PREFIX)
        matching = [run for run in runs if wanted in run.tags]
        sweeps = []
    else:
        matching = [run for run in runs if fnmatch.fnmatchcase(run.name, pattern)]
        sweeps = [one.name for one in await list_sweeps() if fnmatch.fnmatchcase(one.name, pattern)]
    if not (matching or sweeps):
        raise InputError(f"no run matches {pattern!r}: `gputui list` shows the runs")
    return [*sweeps[::-1], *(text_to_path(run.folder) for run in reversed(matching))]
