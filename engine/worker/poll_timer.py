"""Spaces out a worker's readings of the host's queue, which cost more the more files it has."""

import contextlib
import time
from collections.abc import Iterator

from gputui.engine.devices.entries import STALE_SECONDS

_SHORTEST_SECONDS = 0.5
_LONGEST_SECONDS = STALE_SECONDS / 3
_REST_FOR_WORK = 20


class PollTimer:
    """Is due twice a second, or less often if polls would take over a twentieth of the time.

    So a flooded folder cannot stall training, and a long queue does not fill the machine's cores.
    """

    def __init__(self) -> None:
        self.position = 1
        """The run's place in the queue. The further back it is, the longer it rests."""
        self._next_poll = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_poll

    @contextlib.contextmanager
    def polling(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        rest = (time.thread_time() - began) * max(_REST_FOR_WORK, 5 * self.position)
        self._next_poll = time.monotonic() + min(max(rest, _SHORTEST_SECONDS), _LONGEST_SECONDS)
