"""The `logs` command, which prints what a run's code has printed."""

import asyncio
import os
import select
import shutil
import sys
from typing import Annotated

import typer
from rich.cells import set_cell_size

from gputui.engine import client
from gputui.tui.cli import options
from gputui.tui.cli.output import StdoutClosed, flush, print_bytes, print_stderr, print_text
from gputui.tui.progress_bars import shrink_bar

commands = typer.Typer()

Follow = Annotated[
    bool, typer.Option("--follow", "-f", help="Go on printing until the run ends or ctrl+c.")
]


@commands.command()
def logs(run: options.RunName, follow: Follow = False) -> None:
    """Print what a run's code has printed, tracebacks included.

    A progress bar is printed once, in its last state. On a terminal it is also shown live.
    """
    asyncio.run(_print_logs(run, follow=follow))


async def _print_logs(name: str, *, follow: bool) -> None:
    run = await client.open_run(name)
    if follow and (status := await run.status()).state == "queued":
        print_stderr(f"{status.name} is queued, {status.phase}")
    on_terminal = sys.stdout.isatty()
    can_redraw = on_terminal and os.environ.get("TERM") != "dumb"
    drawn: list[str] = []
    async for update in run.log_updates(follow):
        if not follow:
            _print_lines(update.lines + (update.unfinished if on_terminal else []))
            continue
        bars = _fitted(update.unfinished) if can_redraw else []
        if update.lines or bars != drawn:
            if drawn:
                print_bytes(b"\x1b[%dF\x1b[J" % len(drawn))  # go up over them, and erase them
            _print_lines(update.lines + bars)
            drawn = bars
        elif _has_no_reader():
            raise StdoutClosed


def _print_lines(lines: list[str]) -> None:
    if lines:
        print_text("\n".join(lines))
    flush()


def _fitted(lines: list[str]) -> list[str]:
    """Cut lines to the terminal's size, since the cursor must be able to go back over them."""
    width, height = shutil.get_terminal_size()
    last = [shrink_bar(line, width - 1) for line in lines[-max(height - 1, 1) :]]
    return [set_cell_size(line.expandtabs(), width - 1).rstrip() for line in last]


def _has_no_reader() -> bool:
    """Whether stdout is a closed pipe. A write would tell, but a quiet run may never cause one."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return bool(poller.poll(0))
