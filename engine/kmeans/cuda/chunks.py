"""Supplies the kernels with chunks of rows, which either stay on the card or are streamed to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gputui.engine.kmeans.cuda.card import Buffer, CudaCard, CudaEvent
from gputui.engine.kmeans.shards import Matrix, Vector


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows on the card. Queue all the work on a chunk before asking for the next."""

    start: int
    rows: int
    points: Buffer
    weights: Buffer | None


class ResidentPoints:
    """Points that stay in the card's memory."""

    def __init__(self, points: Buffer, weights: Buffer | None, d: int) -> None:
        self._points, self._weights, self._d = points, weights, d

    def chunks(self, start: int, stop: int, step: int) -> Iterator[Chunk]:
        for first in range(start, stop, step):
            end = min(first + step, stop)
            weights = None if self._weights is None else self._weights[first:end]
            yield Chunk(first, end - first, self._points[first * self._d : end * self._d], weights)


class _StagingBuffer:
    """A pinned host buffer, and the buffer on the card that it is copied to."""

    def __init__(self, card: CudaCard, values: Matrix | Vector, rows: int) -> None:
        count = rows * values[0].size
        self._card, self._values = card, values
        self._pinned = card.pinned(count, values.dtype)
        self._on_card = card.empty(count, values.dtype)

    def copy_async(self, start: int, stop: int) -> Buffer:
        rows = self._values[start:stop]
        pinned, on_card = self._pinned[: rows.size], self._on_card[: rows.size]
        np.copyto(pinned.reshape(rows.shape), rows)
        self._card.copy_async(pinned, on_card)
        return on_card


class StreamedPoints:
    """Points in host memory, double-buffered: the host fills one while the card reads the other."""

    def __init__(self, card: CudaCard, points: Matrix, weights: Vector | None, rows: int) -> None:
        self._card = card
        self._points = [_StagingBuffer(card, points, rows) for _ in range(2)]
        self._weights = (
            [] if weights is None else [_StagingBuffer(card, weights, rows) for _ in range(2)]
        )

    def chunks(self, start: int, stop: int, step: int) -> Iterator[Chunk]:
        # A call that was interrupted may have left work in the queue.
        idle: list[CudaEvent] = [self._card.record_event()] * 2
        for number, first in enumerate(range(start, stop, step)):
            which, end = number % 2, min(first + step, stop)
            idle[which].synchronize()
            points = self._points[which].copy_async(first, end)
            weights = self._weights[which].copy_async(first, end) if self._weights else None
            yield Chunk(first, end - first, points, weights)
            idle[which] = self._card.record_event()
