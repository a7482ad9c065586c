"""Implements `Shard` on one CUDA device."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.cuda import memory
from gputui.engine.kmeans.cuda.card import CudaCard
from gputui.engine.kmeans.cuda.chunks import ResidentPoints, StreamedPoints
from gputui.engine.kmeans.cuda.kernels import Program
from gputui.engine.kmeans.cuda.labellers import Products, labeller
from gputui.engine.kmeans.cuda.launches import Accumulator, FusedAccumulator
from gputui.engine.kmeans.cuda.summation import Problem
from gputui.engine.kmeans.shards import Matrix, Totals, Vector, check_centroids, check_rows
from gputui.engine.text import format_bytes

T = TypeVar("T")
ChunkSource = ResidentPoints | StreamedPoints

# The columns of an accumulator's table.
_SUMS, _WEIGHT, _VALUE = slice(-2), -2, -1


class CudaShard:
    """Uses the fastest memory plan that fits, and falls back on smaller ones if memory runs out.

    `products` are those that may run on tensor cores. With None, the plain product runs instead.
    `warning` joins the shard's notice.
    """

    def __init__(
        self,
        card: CudaCard,
        points: Any,
        weights: Vector | None,
        max_clusters: int,
        products: Products | None = "both",
        warning: str | None = None,
        share: int | None = None,
    ) -> None:
        """`share` is the run's `--memory`, for messages. The card is already limited to it."""
        self._within = f" within --memory {format_bytes(share)}" if share else ""
        n, d = points.shape
        program = Program.choose(points.dtype, d, card.specs.bfloat16 and products is not None)
        self._card, self._dtype, self._warning = card, program.dtype, warning
        self._products: Products = products or "both"
        self._problem = Problem(n, d, program, card.specs, weights is not None)
        self._weights = None if weights is None else np.asarray(weights, np.float64)
        self._source: ChunkSource | None = None
        self._fused: FusedAccumulator | None = None
        with card.as_current():
            try:
                self._points = (
                    points if isinstance(points, np.ndarray) else card.import_array(points)
                )
            except MemoryError:
                raise self._out_of_memory(n * self._problem.row_bytes) from None
            on_card = not isinstance(self._points, np.ndarray)
            plans = list(memory.plans(self._problem, max_clusters, on_card))
            self._min_bytes = min(plan.bytes for plan in plans)
            usable_bytes = memory.USABLE_SHARE * card.free_bytes()
        self._plans = [plan for plan in plans if plan.bytes <= usable_bytes]
        self._run_with_fallback(lambda source: None)

    @property
    def plan(self) -> memory.MemoryPlan:
        return self._plans[0]

    @property
    def notice(self) -> str | None:
        if not self._plans or not self.plan.streams:
            return self._warning
        size = format_bytes(self._problem.n * self._problem.row_bytes)
        streaming = (
            f"{size} of points do not fit in the free memory of {self._card.specs.name}"
            f"{self._within}, so they are streamed through it {self.plan.chunk_rows:,} rows at a "
            "time, which is slower"
        )
        return f"{self._warning}; also, {streaming}" if self._warning else streaming

    def totals(self, centroids: Matrix) -> Totals:
        self._check(centroids)
        table = self._run_with_fallback(
            lambda source: self._accumulate(source, centroids, for_utilities=False)
        )
        return Totals(table[:, _SUMS], table[:, _WEIGHT], table[:, _VALUE])

    def utilities(self, centroids: Matrix) -> Vector:
        self._check(centroids, min_k=2)
        table = self._run_with_fallback(
            lambda source: self._accumulate(source, centroids, for_utilities=True)
        )
        return table[:, _VALUE].copy()

    def nearest(self, centroids: Matrix, start: int, stop: int) -> tuple[NDArray[np.int32], Vector]:
        self._check(centroids)
        check_rows(start, stop, self._problem.n)
        labels, distances = np.empty(stop - start, np.int32), np.empty(stop - start)

        def fill(source: ChunkSource) -> None:
            self._fused, rows = None, min(self.plan.chunk_rows, len(labels))
            search = labeller(self._card, self._problem.program, centroids, rows, self._products)
            for chunk in source.chunks(start, stop, rows):
                out = slice(chunk.start - start, chunk.start - start + chunk.rows)
                labels[out], distances[out] = map(
                    self._card.download, search.label(chunk, for_utilities=False)
                )

        if len(labels):
            self._run_with_fallback(fill)
        return labels, distances

    def _accumulate(
        self, source: ChunkSource, centroids: Matrix, for_utilities: bool
    ) -> NDArray[np.float64]:
        card, problem = self._card, self._problem
        # The accumulator is kept only after a whole pass, since an interrupted one leaves sums in
        # it.
        fused, self._fused = self._fused, None
        if fused and (for_utilities or fused.k != len(centroids)):
            fused = None
        order = fused.order if fused else problem.order(len(centroids), may_fuse=not for_utilities)
        rows = self.plan.chunk_rows
        if rows < problem.n:
            rows -= rows % order.length
        if order.fused_threads:
            fused = fused or FusedAccumulator(card, problem, order, len(centroids))
            resident = not self.plan.streams
            chunks = source.chunks(0, problem.n, problem.n if resident else rows)
            table, self._fused = fused.run_pass(centroids, chunks, resident), fused
            return table
        search = labeller(card, problem.program, centroids, rows, self._products)
        accumulator = Accumulator(
            card, problem.program, order, len(centroids), 0 if for_utilities else problem.d
        )
        for chunk in source.chunks(0, problem.n, rows):
            accumulator.accumulate(chunk, *search.label(chunk, for_utilities))
        return accumulator.result()

    def _check(self, centroids: Matrix, min_k: int = 1) -> None:
        """A kernel would silently read centroids of the wrong shape or type as garbage."""
        check_centroids(centroids, self._problem.d, min_k)
        if centroids.dtype != self._dtype:
            raise ValueError(f"centroids must be {self._dtype}, not {centroids.dtype}")

    def _run_with_fallback(self, work: Callable[[ChunkSource], T]) -> T:
        """Runs `work`, retrying with smaller plans, which all give the same bits."""
        with self._card.as_current():
            while self._plans:
                try:
                    self._source = self._source or self._open_source()
                    return work(self._source)
                except MemoryError:
                    # A queued copy may still be using the source's buffers.
                    self._card.record_event().synchronize()
                    self._source, failed = None, self.plan
                    self._plans = [plan for plan in self._plans if plan.bytes < failed.bytes]
            raise self._out_of_memory(self._min_bytes)

    def _open_source(self) -> ChunkSource:
        card, points, weights = self._card, self._points, self._weights
        if isinstance(points, np.ndarray):
            if self.plan.streams:
                return StreamedPoints(card, points, weights, self.plan.chunk_rows)
            points = card.upload(points)
        return ResidentPoints(
            points, None if weights is None else card.upload(weights), self._problem.d
        )

    def _out_of_memory(self, needed: int) -> GputuiError:
        more = "Raise --memory" if self._within else "Free the card, choose another"
        return GputuiError(
            f"out of memory on {self._card.specs.name}: this needs at least "
            f"{format_bytes(needed / memory.USABLE_SHARE)}, and "
            f"{format_bytes(self._card.free_bytes())} is free{self._within}. "
            f"{more}, ask for fewer clusters, or use the CPU"
        )
