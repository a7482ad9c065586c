"""Handles `--cluster` on every host except the chief."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import NoReturn

import typer

from gputui.engine import client
from gputui.tui.cli.attach import EXIT_CODES
from gputui.tui.cli.output import print_stderr, show_preparation


def join_chief(join: Callable[..., Awaitable[client.Part]], *, detach: bool) -> NoReturn:
    """Join the run, wait until it ends, and exit with the chief's code. Only it prints events."""

    async def follow() -> int:
        with show_preparation() as on_progress:
            part = await join(on_progress=on_progress)
        print_stderr(f"joining the chief at {part.chief}; this host's log is {part.log}")
        if detach:
            return 0
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, part.stop)
        state, reason = await part.wait()
        print_stderr(f"the run is {state}: {reason}")
        return EXIT_CODES[state]

    raise typer.Exit(asyncio.run(follow()))
