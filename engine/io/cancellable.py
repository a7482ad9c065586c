"""Runs slow work, such as preparing data, in a thread that stops when its caller is cancelled."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from gputui.engine.io.cache import OnProgress

_Result = TypeVar("_Result")


class _Cancelled(Exception):
    pass


async def run_cancellable(
    work: Callable[[OnProgress], _Result], on_progress: OnProgress | None
) -> _Result:
    """Run `work` in a thread. If the caller is cancelled, it stops at its next progress report."""
    cancelled = threading.Event()

    def report(done: int, total: int) -> None:
        if cancelled.is_set():
            raise _Cancelled
        if on_progress:
            on_progress(done, total)

    try:
        return await asyncio.to_thread(work, report)
    finally:
        cancelled.set()
