"""Puts a time limit on uninterruptible calls, such as into a driver, NCCL or a file server."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_POLL_SECONDS = 1.0

_Result = TypeVar("_Result")


class CallTimeout(Exception):
    """A call did not return in time. Its thread stays blocked until the process ends."""


def start_in_thread(
    call: Callable[[], _Result], name: str
) -> tuple[threading.Thread, Future[_Result]]:
    """Starts the call in a daemon thread. Returns the thread and a future of the result."""
    outcome: Future[_Result] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=attempt, name=name, daemon=True)
    thread.start()
    return thread, outcome


def call_with_timeout(seconds: float, call: Callable[[], _Result]) -> _Result:
    """Returns the call's result, or raises `CallTimeout` after `seconds`."""
    thread, outcome = start_in_thread(call, "watched")
    remaining = seconds
    while remaining > 0 and thread.is_alive():
        # Counting polls instead of reading the clock leaves out time spent suspended.
        thread.join(min(remaining, _POLL_SECONDS))
        remaining -= _POLL_SECONDS
    if not outcome.done():
        raise CallTimeout(f"no answer in {seconds:g} s")
    return outcome.result()
