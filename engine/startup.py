"""Speeds up the import of large libraries, which is most of a process's start time."""

import contextlib
import gc
from collections.abc import Iterator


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
