"""Speeds up the import of large libraries, and counts the time since a process's start."""

import contextlib
import gc
import time
from collections.abc import Iterator

_began = time.monotonic()


def seconds_running() -> float:
    """Returns the time since this program started. A worker that leaves the queue starts anew."""
    return time.monotonic() - _began


@contextlib.contextmanager
def not_counted() -> Iterator[None]:
    """Leaves a wait out of `seconds_running`."""
    global _began
    before = seconds_running()
    try:
        yield
    finally:
        _began = time.monotonic() - before


@contextlib.contextmanager
def gc_frozen() -> Iterator[None]:
    """Disables garbage collection during heavy imports, then calls `gc.freeze()`.

    The imported objects live as long as the process, so scanning them would free nothing.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
