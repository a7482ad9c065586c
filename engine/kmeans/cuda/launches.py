"""Each kernel's launch: its shape, its arguments and the buffers that it needs."""

from typing import Any

import numpy as np
from numpy import int32, int64
from numpy.typing import NDArray

from gputui.engine.kmeans.cuda.card import Argument, Buffer, Card
from gputui.engine.kmeans.cuda.feeds import Chunk
from gputui.engine.kmeans.cuda.kernels import (
    CELLS,
    DEPTH,
    STRIP,
    THREADS,
    WARP,
    Program,
    padded,
    pieces,
)
from gputui.engine.kmeans.cuda.order import Order
from gputui.engine.kmeans.shards import Matrix

ORIGIN_SAMPLE = 15


class _Launcher:
    def __init__(self, card: Card, program: Program) -> None:
        self._card, self._program = card, program

    def _run(self, kernel: str, threads: int, *arguments: Argument, shared: int = 0) -> None:
        """Launches at least this many threads in all."""
        blocks = pieces(threads, THREADS)
        self._card.launch(self._program, kernel, blocks, THREADS, arguments, shared)


class Labeller(_Launcher):
    """Gives each row its label and a value: its squared distance, or with `gap`, the excess of
    the second nearest over that. Each chunk's results replace the last one's."""

    def __init__(self, card: Card, program: Program, centroids: Matrix, rows: int) -> None:
        super().__init__(card, program)
        self._k, self._d = map(int32, centroids.shape)
        self._labels, self._values = card.empty(rows, np.int32), card.empty(rows, np.float64)
        self._prepare(centroids, rows)

    def label(self, chunk: Chunk, gap: bool) -> tuple[Buffer, Buffer]:
        results = self._labels[: chunk.rows], self._values[: chunk.rows]
        self._label(chunk, (int32(gap), *results))
        return results

    def _prepare(self, centroids: Matrix, rows: int) -> None:
        raise NotImplementedError

    def _label(self, chunk: Chunk, outputs: tuple[Argument, ...]) -> None:
        raise NotImplementedError


class NarrowLabeller(Labeller):
    def _prepare(self, centroids: Matrix, rows: int) -> None:
        widened = np.zeros((self._k, self._program.width), centroids.dtype)
        widened[:, : self._d] = centroids
        self._centroids = self._card.upload(widened)

    def _label(self, chunk: Chunk, outputs: tuple[Argument, ...]) -> None:
        points = chunk.points, int32(chunk.rows), self._d
        self._run("assign", chunk.rows, *points, self._centroids, self._k, *outputs)


class WideLabeller(Labeller):
    def _prepare(self, centroids: Matrix, rows: int) -> None:
        card, dtype, (k, d) = self._card, centroids.dtype, centroids.shape
        padded_k = padded(k, self._program.tile)
        # The bounds are tightest near the origin. A median is not dragged off by one outlier.
        sample = np.sort(centroids[:: pieces(k, ORIGIN_SAMPLE)], axis=0)
        self._origin = card.upload(sample[len(sample) // 2])
        self._centroids = card.upload(centroids)
        columns, norms = card.zeros(padded(d, DEPTH) * padded_k, dtype), card.empty(padded_k, dtype)
        self._transposed = columns, norms, int32(padded_k)
        self._shortlists = card.empty(2 * rows, np.int32), card.empty(2 * rows, dtype)
        given = self._centroids, self._k, int32(padded_k), self._d, self._origin
        self._run("transpose", padded_k * WARP, *given, columns, norms)

    def _label(self, chunk: Chunk, outputs: tuple[Argument, ...]) -> None:
        points = chunk.points, int32(chunk.rows), self._d, self._origin
        threads = pieces(chunk.rows, self._program.tile) * THREADS
        shared = self._program.shortlist_shared_bytes
        self._run(
            "shortlist", threads, *points, *self._transposed, *self._shortlists, shared=shared
        )
        centroids = self._centroids, self._k
        self._run("settle", chunk.rows * WARP, *points, *centroids, *self._shortlists, *outputs)


def labeller(card: Card, program: Program, centroids: Matrix, rows: int) -> Labeller:
    return (NarrowLabeller if program.width else WideLabeller)(card, program, centroids, rows)


class Tally(_Launcher):
    """For each centroid: Σ w·x over the first `d` columns, Σ w and Σ w·value."""

    def __init__(self, card: Card, program: Program, order: Order, k: int, d: int) -> None:
        super().__init__(card, program)
        self._order, self._k, self._d = order, k, d
        self._partials = card.zeros(order.slots * k * (d + 2), np.float64)

    def gather(self, chunk: Chunk, labels: Buffer, values: Buffer) -> None:
        strips = max(1, pieces(self._d, STRIP))
        threads = self._workers(chunk) * self._k * strips * WARP
        sizes = int32(self._d), int32(self._k), int32(strips)
        self._run("gather", threads, *self._segments(chunk), *sizes, labels, values, self._partials)

    def result(self) -> NDArray[Any]:
        """[k, d + 2]"""
        count = self._k * (self._d + 2)
        self._run("fold", count, self._partials, int32(self._order.slots), int64(count))
        return self._card.download(self._partials[:count]).reshape(self._k, self._d + 2)

    def _workers(self, chunk: Chunk) -> int:
        return min(self._order.slots, pieces(chunk.rows, self._order.length))

    def _segments(self, chunk: Chunk) -> tuple[Argument, ...]:
        length, slots = self._order.length, self._order.slots
        place = int32(length), int32(slots), int32(chunk.start // length % slots)
        return chunk.points, chunk.weights, int64(chunk.rows), *place


class FusedTally(Tally):
    """Labels the rows as it adds them, and stores nothing for each."""

    def __init__(self, card: Card, program: Program, order: Order, centroids: Matrix) -> None:
        k, d = centroids.shape
        super().__init__(card, program, order, k, d)
        grid, cells = card.empty(2 * d, centroids.dtype), card.empty(CELLS, np.uint32)
        self._tables = card.upload(centroids), int32(k), grid, cells
        self._run("list_candidates", CELLS, *self._tables)

    def add(self, chunk: Chunk) -> None:
        program, threads = self._program, self._order.fused_threads
        arguments = *self._segments(chunk), *self._tables, self._partials
        shared = program.fused_shared_bytes(self._k, threads)
        self._card.launch(program, "fused_totals", self._workers(chunk), threads, arguments, shared)
