"""Downpour's books: which learner has which rows, and what may be handed out next.

An item is one slice of one batch's rows. This knows nothing of threads, tensors or time.
"""

from bisect import insort
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

LEAD = 8
"""The most batches that may be begun beyond the oldest unfinished one. A drain finishes them."""


class Item(NamedTuple):
    position: int
    slice: int


class Dispatcher:
    def __init__(self, learners: int, *, chained: bool) -> None:
        """Where items are `chained`, each needs the state left by the last one in its rows."""
        self._chained = chained
        self._idle = deque(range(learners))
        self._waiting: list[Item] = []
        self._flying: dict[int, tuple[Item, int]] = {}
        """For each busy learner: its item, and the count of updates when it was given that."""
        self._updates = 0
        self._opened = 0
        """One past the last position whose items have been listed."""

    @property
    def learners(self) -> int:
        """How many still work."""
        return len(self._idle) + len(self._flying)

    @property
    def flying(self) -> dict[int, Item]:
        return {learner: item for learner, (item, _) in self._flying.items()}

    def begin(self, position: int) -> None:
        """Go on from here, and forget what was waiting. No learner may be busy."""
        assert not self._flying
        self._waiting, self._opened = [], position

    def begun_beyond(self, position: int) -> bool:
        return self._opened > position + 1

    def finished(self, position: int) -> bool:
        return position < self._opened and all(item.position != position for item in self._undone())

    def hand_out(
        self, last: int, max_staleness: int, open_batch: Callable[[int], int]
    ) -> Iterator[tuple[int, Item]]:
        """Pair idle learners, longest idle first, with the oldest items that are ready.

        No new batch is begun beyond position `last`. `open_batch` says how many slices one has.
        """
        while self._idle and self._leaves_all_fresh(max_staleness):
            if item := next(filter(self._ready, self._waiting), None):
                self._waiting.remove(item)
                learner = self._idle.popleft()
                self._flying[learner] = (item, self._updates)
                yield learner, item
                continue
            oldest = min(self._undone(), default=Item(self._opened, 0)).position
            if self._opened > min(last, oldest + LEAD):
                return
            self._waiting += [Item(self._opened, n) for n in range(open_batch(self._opened))]
            self._opened += 1

    def land(self, learner: int) -> tuple[Item, int]:
        """A learner's update is applied. Returns its item, and how stale it was."""
        item, then = self._flying.pop(learner)
        self._idle.append(learner)
        self._updates += 1
        return item, self._updates - 1 - then

    def retire(self, learner: int) -> None:
        """A busy learner gets no more work, and its item goes to another."""
        item, _ = self._flying.pop(learner)
        insort(self._waiting, item)

    def _undone(self) -> list[Item]:
        return self._waiting + [item for item, _ in self._flying.values()]

    def _ready(self, item: Item) -> bool:
        before = Item(item.position - 1, item.slice)
        return not self._chained or before not in self._undone()

    def _leaves_all_fresh(self, max_staleness: int) -> bool:
        """With one more item out, the oldest would be fresh enough even if it landed last."""
        oldest = min((then for _, then in self._flying.values()), default=self._updates)
        return self._updates - oldest + len(self._flying) <= max_staleness
