"""A time limit on calls that nothing can interrupt, as into a driver, NCCL or a file server."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_LOOK_SECONDS = 1.0

_Result = TypeVar("_Result")


class Hung(Exception):
    """The call has not returned, and its thread stays in it until the process ends."""


def set_going(call: Callable[[], _Result], name: str) -> tuple[threading.Thread, Future[_Result]]:
    """Make the call in a thread that cannot keep the process alive."""
    outcome: Future[_Result] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=attempt, name=name, daemon=True)
    thread.start()
    return thread, outcome


def within(seconds: float, call: Callable[[], _Result]) -> _Result:
    thread, outcome = set_going(call, "watched")
    left = seconds
    while left > 0 and thread.is_alive():
        # Counting looks, and not the clock, leaves out any time that the process was suspended.
        thread.join(min(left, _LOOK_SECONDS))
        left -= _LOOK_SECONDS
    if not outcome.done():
        raise Hung(f"no answer in {seconds:g} s")
    return outcome.result()
