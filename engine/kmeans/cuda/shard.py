"""One card's share of the points."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.cuda import memory
from gputui.engine.kmeans.cuda.card import Card
from gputui.engine.kmeans.cuda.feeds import Resident, Streamed
from gputui.engine.kmeans.cuda.kernels import Program
from gputui.engine.kmeans.cuda.launches import FusedTally, Tally, labeller
from gputui.engine.kmeans.cuda.order import Problem
from gputui.engine.kmeans.shards import Matrix, Totals, Vector
from gputui.engine.text import format_bytes

T = TypeVar("T")
Feed = Resident | Streamed


class CudaShard:
    """Follows the first plan that fits, and falls back on smaller ones if memory runs out."""

    def __init__(self, card: Card, points: Any, weights: Vector | None, most_clusters: int) -> None:
        n, d = points.shape
        self._card, self._dtype = card, points.dtype
        program = Program.choose(points.dtype, d, card.specs.bfloat16)
        self._problem = Problem(n, d, program, card.specs, weights is not None)
        self._weights = None if weights is None else np.asarray(weights, np.float64)
        self._feed: Feed | None = None
        self._fused: FusedTally | None = None
        with card.selected():
            try:
                self._points = points if isinstance(points, np.ndarray) else card.configure(points)
            except MemoryError:
                raise self._out_of_memory(n * self._problem.row_bytes) from None
            on_card = not isinstance(self._points, np.ndarray)
            plans = list(memory.plans(self._problem, most_clusters, on_card))
            self._least = min(plan.bytes for plan in plans)
            room = memory.USABLE * card.free_bytes()
        self._plans = [plan for plan in plans if plan.bytes <= room]
        self._attempt(lambda feed: None)

    @property
    def plan(self) -> memory.Plan:
        return self._plans[0]

    @property
    def notice(self) -> str | None:
        if not self._plans or not self.plan.streams:
            return None
        size = format_bytes(self._problem.n * self._problem.row_bytes)
        return (
            f"{size} of points do not fit in the free memory of {self._card.specs.name}, so they "
            f"are streamed through it {self.plan.chunk_rows:,} rows at a time, which is slower"
        )

    def totals(self, centroids: Matrix) -> Totals:
        table = self._attempt(lambda feed: self._tally(feed, centroids, gap=False))
        return Totals(table[:, :-2], table[:, -2], table[:, -1])

    def utilities(self, centroids: Matrix) -> Vector:
        return self._attempt(lambda feed: self._tally(feed, centroids, gap=True))[:, -1].copy()

    def nearest(self, centroids: Matrix, start: int, stop: int) -> tuple[NDArray[np.int32], Vector]:
        start, stop, _ = slice(start, stop).indices(self._problem.n)
        labels = np.empty(max(0, stop - start), np.int32)
        distances = np.empty(len(labels))

        def fill(feed: Feed) -> None:
            self._fused, rows = None, min(self.plan.chunk_rows, len(labels))
            search = labeller(self._card, self._problem.program, self._checked(centroids), rows)
            for chunk in feed.chunks(start, stop, rows):
                place = slice(chunk.start - start, chunk.start - start + chunk.rows)
                labels[place], distances[place] = map(
                    self._card.download, search.label(chunk, gap=False)
                )

        if len(labels):
            self._attempt(fill)
        return labels, distances

    def _tally(self, feed: Feed, centroids: Matrix, gap: bool) -> NDArray[np.float64]:
        card, problem, centroids = self._card, self._problem, self._checked(centroids)
        # It is put back only after a whole pass, since one that is cut short leaves sums in it.
        fused, self._fused = self._fused, None
        if fused and (gap or fused.k != len(centroids)):
            fused = None
        order = fused.order if fused else problem.order(len(centroids), may_fuse=not gap)
        rows = self.plan.chunk_rows
        if rows < problem.n:
            rows -= rows % order.length
        if order.fused_threads:
            fused = fused or FusedTally(card, problem, order, len(centroids))
            resident = not self.plan.streams
            chunks = feed.chunks(0, problem.n, problem.n if resident else rows)
            table, self._fused = fused.sweep(centroids, chunks, resident), fused
            return table
        search = labeller(card, problem.program, centroids, rows)
        tally = Tally(card, problem.program, order, len(centroids), 0 if gap else problem.d)
        for chunk in feed.chunks(0, problem.n, rows):
            tally.gather(chunk, *search.label(chunk, gap))
        return tally.result()

    def _checked(self, centroids: Matrix) -> Matrix:
        """A kernel would read centroids of the wrong shape or type as garbage, without a word."""
        d = self._problem.d
        if centroids.dtype != self._dtype or centroids.shape[1:] != (d,) or not len(centroids):
            raise ValueError(
                f"centroids must be {self._dtype} of shape (k, {d}), "
                f"not {centroids.dtype} of shape {centroids.shape}"
            )
        return centroids

    def _attempt(self, work: Callable[[Feed], T]) -> T:
        """Starting again is safe: every plan gives the same bits."""
        with self._card.selected():
            while self._plans:
                try:
                    self._feed = self._feed or self._open_feed()
                    return work(self._feed)
                except MemoryError:
                    self._card.mark().synchronize()  # a copy may be using the feed's buffers
                    self._feed, failed = None, self.plan
                    self._plans = [plan for plan in self._plans if plan.bytes < failed.bytes]
            raise self._out_of_memory(self._least)

    def _open_feed(self) -> Feed:
        card, points, weights = self._card, self._points, self._weights
        if isinstance(points, np.ndarray):
            if self.plan.streams:
                return Streamed(card, points, weights, self.plan.chunk_rows)
            points = card.upload(points)
        return Resident(points, None if weights is None else card.upload(weights), self._problem.d)

    def _out_of_memory(self, needed: int) -> GputuiError:
        return GputuiError(
            f"out of memory on {self._card.specs.name}: this needs at least "
            f"{format_bytes(needed / memory.USABLE)}, and "
            f"{format_bytes(self._card.free_bytes())} is free. "
            "Free the card, choose another, ask for fewer clusters, or use the CPU"
        )
