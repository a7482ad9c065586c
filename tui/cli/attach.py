"""Follows a run after a command has started or found it: on the dashboard, or as JSON lines."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NoReturn

import typer

from gputui.engine.client import InputError, OnProgress, Run, Status, Sweep, SweepStatus
from gputui.engine.startup import gc_frozen
from gputui.tui.cli.output import command, print_json, print_stderr, print_text, show_preparation
from gputui.tui.run_traits import require_known_task

EXIT_CODES = {"done": 0, "failed": 1, "crashed": 1, "stopped": 3}


@dataclass(frozen=True)
class Attachment:
    """A run or a sweep that a command has started or found, and is about to follow."""

    run: Run | Sweep
    since: int = 0
    """The position in the journal from which this command prints events."""
    owned: bool = False
    """This command started or resumed the run, so interrupting the command stops the run."""
    new: bool = False
    """This command made the run from the user's data or script."""


Opener = Callable[[OnProgress], Coroutine[Any, Any, Attachment]]


def has_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def attach(opener: Opener, *, headless: bool, detach: bool = False) -> NoReturn:
    """Start or find a run with `opener`, follow it unless `detach` is set, and exit."""
    if headless and detach:
        raise InputError("--headless follows the run and --detach leaves it: give one of them")
    if headless or not (detach or has_terminal()):
        raise typer.Exit(asyncio.run(_follow(opener)))
    attachment = asyncio.run(_open(opener))
    run = attachment.run
    for notice in asyncio.run(_notices(attachment)):
        print_stderr(notice)
    if detach:
        print_text(run.name)
    else:
        if isinstance(run, Run):
            asyncio.run(require_known_task(run))
        if code := dashboard(run):
            raise typer.Exit(code)
    if not run.folder.exists():  # removed while it was watched
        raise typer.Exit
    status = asyncio.run(_status_of(run))
    if status.live:
        print_stderr(f"{run.name} is {status.state}; {command('watch', run.name)} shows it")
        raise typer.Exit
    raise typer.Exit(report_outcome(status))


def dashboard(run: Run | Sweep | None) -> int:
    """Import and show the dashboard, and return its exit code."""
    with gc_frozen():  # Textual takes half a second to import, so it is imported only here
        from gputui.tui.app import run_dashboard

    return run_dashboard(run)


def report_outcome(status: Status | SweepStatus) -> int:
    """Print how a run or a sweep ended, and return the matching exit code."""
    if isinstance(status, SweepStatus):
        print_stderr(f"{status.name} {status.state}: {status.reason}{_best_of_sweep(status)}")
        for edge in status.edges:
            print_stderr(edge)
        return EXIT_CODES.get(status.state, 0)
    best = "" if status.best_loss is None else f"; best validation loss {status.best_loss:.5g}"
    if (bits := status.best_scores.get("bits_per_byte")) is not None:
        best += f", {bits:.4g} bits/byte"
    if (bleu := status.best_scores.get("bleu")) is not None:
        best += f", BLEU {bleu:.1f}"
    if (accuracy := status.best_scores.get("accuracy")) is not None:
        best += f", accuracy {accuracy:.1%}"
    if status.inertia is not None:
        best = f"; inertia {status.inertia:.8g}"
    print_stderr(f"{status.name} {status.state} at step {status.step:,}: {status.reason}{best}")
    return EXIT_CODES.get(status.state, 0)


def _best_of_sweep(status: SweepStatus) -> str:
    if not (best := status.best_trial):
        return ""
    words = (f"{key}={status.space[key].word(value)}" for key, value in best.settings.items())
    return f"; the best is {best.name} ({', '.join(words)}), {status.objective} {best.value:.5g}"


async def _notices(attachment: Attachment) -> list[str]:
    """Return what to say of a start. These are events too, but nobody may be reading the log."""
    run = attachment.run
    if attachment.new:
        return await run.start_notices()
    return await run.host_warnings() if attachment.owned and isinstance(run, Run) else []


async def _status_of(run: Run | Sweep) -> Status | SweepStatus:
    return await run.status()


async def _open(opener: Opener) -> Attachment:
    with show_preparation() as on_progress:
        return await opener(on_progress)


async def _follow(opener: Opener) -> int:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)

    async def interruption(work: asyncio.Task[Any]) -> int | None:
        """Wait for `work`. If a signal comes first, return its number."""
        waiting = asyncio.create_task(signals.get())
        await asyncio.wait([work, waiting], return_when=asyncio.FIRST_COMPLETED)
        return waiting.result() if not waiting.cancel() else None

    opening = asyncio.create_task(_open(opener))
    if (signal_number := await interruption(opening)) and opening.cancel():
        return 128 + signal_number
    attachment = opening.result()
    printing = asyncio.create_task(_print_events(attachment))
    if signal_number := signal_number or await interruption(printing):
        if not attachment.owned:
            return 128 + signal_number
        status = await attachment.run.status()
        lost = status.lost_by_stop if isinstance(status, Status) else ""
        how = f"which loses {lost}" if lost else "with a checkpoint"
        print_stderr(f"stopping, {how}; interrupt again to leave without waiting")
        stopping = asyncio.create_task(attachment.run.stop())
        if signal_number := await interruption(stopping):
            return 128 + signal_number
        stopping.result()
    if not await printing:
        return 0
    return report_outcome(await attachment.run.status())


async def _print_events(attachment: Attachment) -> bool:
    """Print events as JSON lines. Returns False if stdout closed before the run ended."""
    run = attachment.run
    if isinstance(run, Sweep) and attachment.new:
        for notice in await run.start_notices():
            print_stderr(notice)
    async for event in run.follow(attachment.since) if isinstance(run, Run) else run.follow():
        try:
            print_json(event)
        except OSError:
            # So that the final flush cannot fail.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return False
    return True
