"""The `report` command, which writes a comparison of runs to a file."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from gputui.engine import client
from gputui.engine.text import pluralize
from gputui.tui.cli.output import print_stderr

commands = typer.Typer()

Runs = Annotated[
    list[str],
    typer.Argument(
        metavar="RUN...",
        help="Runs, or patterns such as 'lr-*'. A sweep stands for its trials.",
    ),
]
Output = Annotated[
    Path,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Ends in .csv, .md, .svg or .png.",
    ),
]


@commands.command()
def report(runs: Runs, output: Output) -> None:
    """Write runs' results as a table, or their curves as a chart."""
    comparison = asyncio.run(client.report(runs, output))
    print_stderr(f"wrote {pluralize(len(comparison.runs), 'run')} to {output}")
