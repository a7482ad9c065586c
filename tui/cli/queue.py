"""The command that shows who holds and who waits for the machine's GPUs."""

import asyncio
from collections.abc import Sequence

import typer

from gputui.engine import client
from gputui.tui import queue_text
from gputui.tui.cli import options
from gputui.tui.cli.output import print_json, print_stderr, print_table, print_text

commands = typer.Typer()


@commands.command()
def queue(json: options.Json = False) -> None:
    """Show who holds and who waits for this machine's GPUs.

    Only your own runs are named. Those that wait are in the order of their turns.
    """
    report = asyncio.run(client.queue())
    if report.problem:
        print_stderr(f"warning: {queue_text.problem(report)}")
    if json:
        print_json(report)
        return
    if not report.cards:
        print_text("There is no GPU here. Only your own runs queue for the CPU.")
    _print_rows([queue_text.holder_row(holder, report) for holder in report.holders])
    unheld = {
        "free": "Free",
        "kept": "Kept for a run that waits",
        "outside": "In use outside the queue",
    }
    for state, words in unheld.items():
        if labels := [card.label for card in report.cards if card.state == state]:
            print_text(f"{words}: {queue_text.devices(labels)}")
    if report.waiting:
        print_text("")
        _print_rows([queue_text.waiter_row(waiter, report) for waiter in report.waiting])
    else:
        print_text("Nobody is waiting.")


def _print_rows(rows: Sequence[dict[str, str]]) -> None:
    """Print a table without its empty columns."""
    if rows:
        names = [name for name in rows[0] if any(row[name] for row in rows)]
        print_table([[*map(str.upper, names)], *([row[name] for name in names] for row in rows)])
