"""What `--cluster` does on every host but the chief."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import NoReturn

import typer

from gputui.engine import client
from gputui.tui.cli.attach import EXIT_CODES
from gputui.tui.cli.output import print_stderr, show_preparation


def join_chief(join: Callable[..., Awaitable[client.Part]], *, detach: bool) -> NoReturn:
    """Stay until the run ends, and exit as the chief does. Only the chief prints its events."""

    async def stay() -> int:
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

    raise typer.Exit(asyncio.run(stay()))
