"""Each kernel's launch: its shape, its arguments and the buffers that it needs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy import int32, int64
from numpy.typing import NDArray

from gputui.engine.kmeans.cuda.card import Argument, Buffer, Card
from gputui.engine.kmeans.cuda.feeds import Chunk
from gputui.engine.kmeans.cuda.kernels import (
    CELLS,
    GROUPS,
    STRIP,
    TENSOR_THREADS,
    THREADS,
    WARP,
    Program,
    padded,
    pieces,
)
from gputui.engine.kmeans.cuda.order import Order, Problem
from gputui.engine.kmeans.shards import Matrix

ORIGIN_SAMPLE = 15
RECORDED_PASS = 4
"""Recording the launches pays only if many passes follow."""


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
        columns, norms = (card.zeros(size, dtype) for size in self._program.transposed_sizes(k, d))
        self._transposed = columns, norms, int32(padded_k)
        self._shortlists = (
            card.empty(2 * GROUPS * rows, np.int32),
            card.empty(3 * GROUPS * rows, dtype),
        )
        given = self._centroids, self._k, int32(padded_k), self._d, self._origin
        self._run("transpose", padded_k * WARP, *given, columns, norms)

    def _label(self, chunk: Chunk, outputs: tuple[Argument, ...]) -> None:
        points = chunk.points, int32(chunk.rows), self._d, self._origin
        program, arguments = self._program, (*points, *self._transposed, *self._shortlists)
        shape = pieces(chunk.rows, program.tile), TENSOR_THREADS if program.tensor else THREADS
        self._card.launch(program, "shortlist", *shape, arguments, program.shortlist_shared_bytes)
        centroids = self._centroids, self._k
        self._run("settle", chunk.rows * WARP, *points, *centroids, *self._shortlists, *outputs)


def labeller(card: Card, program: Program, centroids: Matrix, rows: int) -> Labeller:
    return (NarrowLabeller if program.width else WideLabeller)(card, program, centroids, rows)


class Tally(_Launcher):
    """For each centroid: Σ w·x over the first `d` columns, Σ w and Σ w·value."""

    def __init__(self, card: Card, program: Program, order: Order, k: int, d: int) -> None:
        super().__init__(card, program)
        self.order, self.k, self._d = order, k, d
        self._partials = card.zeros(order.slots * k * (d + 2), np.float64)

    def gather(self, chunk: Chunk, labels: Buffer, values: Buffer) -> None:
        strips = max(1, pieces(self._d, STRIP))
        threads = self._workers(chunk) * self.k * strips * WARP
        sizes = int32(self._d), int32(self.k), int32(strips)
        self._run("gather", threads, *self._segments(chunk), *sizes, labels, values, self._partials)

    def result(self) -> NDArray[Any]:
        """[k, d + 2]"""
        count = self.k * (self._d + 2)
        self._run("fold", count, self._partials, int32(self.order.slots), int64(count))
        return self._card.download(self._partials[:count]).reshape(self.k, self._d + 2)

    def _workers(self, chunk: Chunk) -> int:
        return min(self.order.slots, pieces(chunk.rows, self.order.length))

    def _segments(self, chunk: Chunk) -> tuple[Argument, ...]:
        length, slots = self.order.length, self.order.slots
        place = int32(length), int32(slots), int32(chunk.start // length % slots)
        return chunk.points, chunk.weights, int64(chunk.rows), *place


class FusedTally(Tally):
    """Labels the rows as it adds them, and stores nothing for each.

    A pass can take less time than a few allocations and copies would. So it serves for one pass
    after another, and its kernels read the centroids, and write the totals, in the host's memory.
    """

    def __init__(self, card: Card, problem: Problem, order: Order, k: int) -> None:
        program, d = problem.program, problem.d
        super().__init__(card, program, order, k, d)
        dtype = np.dtype(f"f{program.itemsize}")
        self._centroids, self._totals = card.pinned(k * d, dtype), card.pinned(k * (d + 2), "f8")
        grid, cells = card.empty(2 * d, dtype), card.empty(CELLS, np.uint32)
        self._tables = card.empty(k * d, dtype), int32(k), grid, cells
        self._shared = program.fused_shared_bytes(k, order.fused_threads, problem.weighted)
        self._passes = 0
        self._replay: Callable[[], None] | None = None

    def sweep(self, centroids: Matrix, chunks: Iterable[Chunk], resident: bool) -> NDArray[Any]:
        """[k, d + 2]. Chunks that are `resident` are the same each time."""
        self._centroids[:] = centroids.ravel()
        self._passes += 1
        if resident and self._passes == RECORDED_PASS:
            self._replay = self._card.record(lambda: self._launch(chunks))
        try:
            if self._replay:
                self._replay()
            else:
                self._launch(chunks)
        finally:
            self._card.mark().synchronize()  # or pinned memory might be freed under a kernel
        return self._totals.reshape(self.k, self._d + 2).copy()

    def _launch(self, chunks: Iterable[Chunk]) -> None:
        given, count = self._centroids, len(self._totals)
        self._run("list_candidates", CELLS, given, *self._tables, shared=given.nbytes)
        for chunk in chunks:
            shape = self._workers(chunk), self.order.fused_threads
            arguments = *self._segments(chunk), *self._tables, self._partials
            self._card.launch(self._program, "fused_totals", *shape, arguments, self._shared)
        sizes = int32(self.order.slots), int32(count)
        self._run("drain", count * WARP, self._partials, *sizes, self._totals)
