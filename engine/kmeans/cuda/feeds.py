"""How rows reach the kernels: from the card's own memory, or through it in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gputui.engine.kmeans.cuda.card import Buffer, Card, Event
from gputui.engine.kmeans.shards import Matrix, Vector


@dataclass(frozen=True)
class Chunk:
    """Rows of the shard, on the card. Queue all work on one before asking for the next."""

    start: int
    rows: int
    points: Buffer
    weights: Buffer | None


class Resident:
    def __init__(self, points: Buffer, weights: Buffer | None, d: int) -> None:
        self._points, self._weights, self._d = points, weights, d

    def chunks(self, start: int, stop: int, step: int) -> Iterator[Chunk]:
        for first in range(start, stop, step):
            end = min(first + step, stop)
            weights = None if self._weights is None else self._weights[first:end]
            yield Chunk(first, end - first, self._points[first * self._d : end * self._d], weights)


class _Staged:
    """A pinned buffer, and its twin on the card."""

    def __init__(self, card: Card, values: Matrix | Vector, rows: int) -> None:
        count = rows * values[0].size
        self._card, self._values = card, values
        self._pinned = card.pinned(count, values.dtype)
        self._twin = card.empty(count, values.dtype)

    def send(self, start: int, stop: int) -> Buffer:
        rows = self._values[start:stop]
        pinned, twin = self._pinned[: rows.size], self._twin[: rows.size]
        np.copyto(pinned.reshape(rows.shape), rows)
        self._card.send(pinned, twin)
        return twin


class Streamed:
    """Two sets of buffers take turns: the host fills one while the card works on the other."""

    def __init__(self, card: Card, points: Matrix, weights: Vector | None, rows: int) -> None:
        self._card = card
        self._points = [_Staged(card, points, rows) for _ in range(2)]
        self._weights = [] if weights is None else [_Staged(card, weights, rows) for _ in range(2)]

    def chunks(self, start: int, stop: int, step: int) -> Iterator[Chunk]:
        # A call that was interrupted may have left work in the queue.
        idle: list[Event] = [self._card.mark()] * 2
        for number, first in enumerate(range(start, stop, step)):
            turn, end = number % 2, min(first + step, stop)
            idle[turn].synchronize()
            points = self._points[turn].send(first, end)
            weights = self._weights[turn].send(first, end) if self._weights else None
            yield Chunk(first, end - first, points, weights)
            idle[turn] = self._card.mark()
