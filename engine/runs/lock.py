"""The run's lock. Its holder is the run's only writer, and the kernel frees it on any exit."""

import fcntl
import os
import time
from pathlib import Path
from typing import Self

from gputui.engine.files import try_lock

# A viewer's probe holds the lock for microseconds. These retries are enough to outlast it.
_TRIES = 10
_PAUSE_SECONDS = 0.005


class Lock:
    """A held lock. A child process that inherits `descriptor` holds it too."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def take(cls, path: Path) -> Self | None:
        """Take the lock, or return None if another process holds it."""
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        for _ in range(_TRIES):
            if try_lock(descriptor, fcntl.LOCK_EX):
                return cls(descriptor)
            time.sleep(_PAUSE_SECONDS)
        os.close(descriptor)
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)  # not LOCK_UN, which would release a child's hold too
