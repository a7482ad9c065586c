"""Schedules downpour's work: which learner has which rows, and what may be assigned next.

This is pure bookkeeping, with no threads, tensors or clocks.
"""

from bisect import insort
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

MAX_LOOKAHEAD = 8
"""How many batches may start beyond the oldest unfinished one. A drain must finish them all."""


class WorkItem(NamedTuple):
    """Identifies one slice of the rows of one batch."""

    position: int
    slice: int


class Dispatcher:
    """Assigns work items to idle learners, without exceeding the bound on staleness."""

    def __init__(self, learners: int, *, chained: bool) -> None:
        """If items are `chained`, each waits for the state that the previous batch's slice left."""
        self._chained = chained
        self._idle = deque(range(learners))
        self._waiting: list[WorkItem] = []
        self._in_flight: dict[int, tuple[WorkItem, int]] = {}
        """Maps each busy learner to its item, and the count of updates when that was assigned."""
        self._updates = 0
        self._next_position = 0
        """The first position whose items have not been listed yet."""

    @property
    def learners(self) -> int:
        """The number of learners that have not been retired."""
        return len(self._idle) + len(self._in_flight)

    @property
    def in_flight(self) -> dict[int, WorkItem]:
        return {learner: item for learner, (item, _) in self._in_flight.items()}

    def begin(self, position: int) -> None:
        """Continues from `position`, and drops the waiting items. No learner may be busy."""
        assert not self._in_flight
        self._waiting, self._next_position = [], position

    def started_beyond(self, position: int) -> bool:
        return self._next_position > position + 1

    def finished(self, position: int) -> bool:
        return position < self._next_position and all(
            item.position != position for item in self._unfinished()
        )

    def assign(
        self, last: int, max_staleness: int, open_batch: Callable[[int], int]
    ) -> Iterator[tuple[int, WorkItem]]:
        """Pairs idle learners, longest idle first, with the oldest items that are ready.

        No batch beyond position `last` is started. `open_batch` returns a batch's number of slices.
        """
        while self._idle and self._within_staleness(max_staleness):
            if item := next(filter(self._ready, self._waiting), None):
                self._waiting.remove(item)
                learner = self._idle.popleft()
                self._in_flight[learner] = (item, self._updates)
                yield learner, item
                continue
            oldest = min(self._unfinished(), default=WorkItem(self._next_position, 0)).position
            if self._next_position > min(last, oldest + MAX_LOOKAHEAD):
                return
            self._waiting += [
                WorkItem(self._next_position, n) for n in range(open_batch(self._next_position))
            ]
            self._next_position += 1

    def complete(self, learner: int) -> tuple[WorkItem, int]:
        """Records that a learner's update was applied. Returns its item and its staleness."""
        item, assigned_at = self._in_flight.pop(learner)
        self._idle.append(learner)
        self._updates += 1
        return item, self._updates - 1 - assigned_at

    def retire(self, learner: int) -> None:
        """Stops using a busy learner, and puts its item back for another to take."""
        item, _ = self._in_flight.pop(learner)
        insort(self._waiting, item)

    def _unfinished(self) -> list[WorkItem]:
        return self._waiting + [item for item, _ in self._in_flight.values()]

    def _ready(self, item: WorkItem) -> bool:
        previous = WorkItem(item.position - 1, item.slice)
        return not self._chained or previous not in self._unfinished()

    def _within_staleness(self, max_staleness: int) -> bool:
        """Tells whether, with one more item assigned, the oldest could finish last within bound."""
        oldest = min(
            (assigned_at for _, assigned_at in self._in_flight.values()), default=self._updates
        )
        return self._updates - oldest + len(self._in_flight) <= max_staleness
