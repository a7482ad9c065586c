"""Launches the kernels that sum, with the grid, arguments and buffers that each needs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy import int32, int64
from numpy.typing import NDArray

from gputui.engine.kmeans.cuda.card import Argument, Buffer, CudaCard
from gputui.engine.kmeans.cuda.chunks import Chunk
from gputui.engine.kmeans.cuda.kernels import (
    CELLS,
    STRIP,
    THREADS,
    WARP,
    Program,
    ceil_div,
)
from gputui.engine.kmeans.cuda.summation import Problem, SummationOrder
from gputui.engine.kmeans.shards import Matrix

CAPTURE_PASS = 4
"""The pass at which launches are captured as a CUDA graph, which pays only if many follow."""


class Launcher:
    """Launches one program's kernels on one card."""

    def __init__(self, card: CudaCard, program: Program) -> None:
        self._card, self._program = card, program

    def _run(self, kernel: str, threads: int, *arguments: Argument, shared: int = 0) -> None:
        """Launches at least this many threads in all."""
        blocks = ceil_div(threads, THREADS)
        self._card.launch(self._program, kernel, blocks, THREADS, arguments, shared)


class Accumulator(Launcher):
    """Sums, for each centroid, w·x over the first `d` columns, then w, then w·value."""

    def __init__(
        self, card: CudaCard, program: Program, order: SummationOrder, k: int, d: int
    ) -> None:
        super().__init__(card, program)
        self.order, self.k, self._d = order, k, d
        self._partials = card.zeros(order.slots * k * (d + 2), np.float64)

    def accumulate(self, chunk: Chunk, labels: Buffer, values: Buffer) -> None:
        strips = max(1, ceil_div(self._d, STRIP))
        threads = self._workers(chunk) * self.k * strips * WARP
        sizes = int32(self._d), int32(self.k), int32(strips)
        self._run(
            "accumulate", threads, *self._segments(chunk), *sizes, labels, values, self._partials
        )

    def result(self) -> NDArray[Any]:
        """Adds up the slots, and returns the totals [k, d + 2]."""
        count = self.k * (self._d + 2)
        self._run("sum_slots", count, self._partials, int32(self.order.slots), int64(count))
        return self._card.download(self._partials[:count]).reshape(self.k, self._d + 2)

    def _workers(self, chunk: Chunk) -> int:
        return min(self.order.slots, ceil_div(chunk.rows, self.order.length))

    def _segments(self, chunk: Chunk) -> tuple[Argument, ...]:
        length, slots = self.order.length, self.order.slots
        segments = int32(length), int32(slots), int32(chunk.start // length % slots)
        return chunk.points, chunk.weights, int64(chunk.rows), *segments


class FusedAccumulator(Accumulator):
    """Labels and sums the rows in one kernel, without storing anything for each row.

    A pass can take less time than a few allocations and copies. So one object is reused for many
    passes, and its kernels read the centroids and write the totals in pinned host memory.
    """

    def __init__(self, card: CudaCard, problem: Problem, order: SummationOrder, k: int) -> None:
        program, d = problem.program, problem.d
        super().__init__(card, program, order, k, d)
        dtype = program.dtype
        self._centroids, self._totals = card.pinned(k * d, dtype), card.pinned(k * (d + 2), "f8")
        grid, cells = card.empty(2 * d, dtype), card.empty(CELLS, np.uint32)
        self._tables = card.empty(k * d, dtype), int32(k), grid, cells
        self._shared = program.fused_shared_bytes(k, order.fused_threads, problem.weighted)
        self._passes = 0
        self._replay: Callable[[], None] | None = None

    def run_pass(self, centroids: Matrix, chunks: Iterable[Chunk], resident: bool) -> NDArray[Any]:
        """Returns the totals [k, d + 2]. `resident` chunks must be the same in every call."""
        self._centroids[:] = centroids.ravel()
        self._passes += 1
        if resident and self._passes == CAPTURE_PASS:
            self._replay = self._card.capture_graph(lambda: self._launch(chunks))
        try:
            if self._replay:
                self._replay()
            else:
                self._launch(chunks)
        finally:
            # Without this wait, pinned memory might be freed while a kernel is using it.
            self._card.record_event().synchronize()
        return self._totals.reshape(self.k, self._d + 2).copy()

    def _launch(self, chunks: Iterable[Chunk]) -> None:
        centroids, count = self._centroids, len(self._totals)
        self._run("list_candidates", CELLS, centroids, *self._tables, shared=centroids.nbytes)
        for chunk in chunks:
            shape = self._workers(chunk), self.order.fused_threads
            arguments = *self._segments(chunk), *self._tables, self._partials
            self._card.launch(self._program, "fused_totals", *shape, arguments, self._shared)
        sizes = int32(self.order.slots), int32(count)
        self._run("drain_slots", count * WARP, self._partials, *sizes, self._totals)
