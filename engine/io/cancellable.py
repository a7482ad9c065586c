"""Preparing data in a thread, in a way that cancelling can end."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from gputui.engine.io.cache import OnProgress

Result = TypeVar("Result")


class _Abandoned(Exception):
    pass


async def run_cancellable(
    work: Callable[[OnProgress], Result], on_progress: OnProgress | None
) -> Result:
    """Run `work`. If the caller is cancelled, it ends at its next report of progress."""
    abandoned = threading.Event()

    def report(done: int, total: int) -> None:
        if abandoned.is_set():
            raise _Abandoned
        if on_progress:
            on_progress(done, total)

    try:
        return await asyncio.to_thread(work, report)
    finally:
        abandoned.set()
