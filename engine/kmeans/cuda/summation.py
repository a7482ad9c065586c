"""Chooses the order in which totals are summed, which fixes their last bits.

The rows are cut into segments. Each segment is summed on its own and added to slot
(segment mod slots), and at the end the slots are added up. All of it follows from the shape of
the problem and the model of card, and none from free memory. So any way of feeding whole segments
to the card gives the same bits.
"""

from dataclasses import dataclass

from gputui.engine.kmeans.cuda.card import CardSpecs
from gputui.engine.kmeans.cuda.kernels import (
    FUSED_CLUSTERS,
    FUSED_ROWS,
    FUSED_THREADS,
    WARP,
    Program,
    ceil_div,
    round_up,
)

WARPS_PER_PROCESSOR = 128
"""`accumulate` has a warp for each slot and centroid. This many fill a processor twice over."""
SLOTS_PER_PROCESSOR = 8
"""The limit is low because `sum_slots` adds the slots one after another."""
MIN_SEGMENT_ROWS = 256


@dataclass(frozen=True)
class SummationOrder:
    """How a pass cuts the rows into segments, and how many slots it sums them in."""

    length: int
    """The rows in a segment."""
    slots: int
    fused_threads: int
    """The threads in a block of the fused kernel, or 0 if that is not used."""


@dataclass(frozen=True)
class Problem:
    """A shard's shape and its card, which together decide the order of summation."""

    n: int
    d: int
    program: Program
    specs: CardSpecs
    weighted: bool

    @property
    def row_bytes(self) -> int:
        return self.d * (2 if self.program.half else self.program.itemsize)

    @property
    def max_segment_rows(self) -> int:
        """A segment is so small a part of the card that a few fit even on a crowded one."""
        # Float16 points are cut as their float32 copy would be, so that they give its bits.
        rows = self.specs.memory // 2**14 // (self.d * self.program.itemsize)
        return min(self.n, round_up(max(rows, 1), WARP))

    def max_partials(self, k: int) -> int:
        """Returns a bound on slots × centroids × (d + 2), for k centroids or fewer."""
        rows = min(
            WARPS_PER_PROCESSOR * self.specs.processors + k,
            self._max_partial_rows,
            k * self._max_slots,
        )
        return max(k, rows) * (self.d + 2)

    def order(self, k: int, may_fuse: bool) -> SummationOrder:
        processors = self.specs.processors
        threads = self._fused_threads(k) if may_fuse else 0
        slots = min(
            processors * (self._fused_blocks(k, threads) if threads else SLOTS_PER_PROCESSOR),
            ceil_div(WARPS_PER_PROCESSOR * processors, k),
            max(1, self._max_partial_rows // k),
            self._max_slots,
        )
        # Every slot gets as many segments as the others, so that none is left working alone.
        longest = min(self.max_segment_rows, FUSED_ROWS * threads or self.n)
        segments = round_up(ceil_div(self.n, longest), slots)
        length = min(round_up(ceil_div(self.n, segments), WARP), longest)
        return SummationOrder(length, slots, threads)

    @property
    def _max_slots(self) -> int:
        return ceil_div(self.n, min(MIN_SEGMENT_ROWS, self.max_segment_rows))

    @property
    def _max_partial_rows(self) -> int:
        """How many rows of partial totals fit in a thousandth of the card."""
        return self.specs.memory // 2**10 // (8 * (self.d + 2))

    def _fused_threads(self, k: int) -> int:
        if not self.program.can_fuse or k > FUSED_CLUSTERS:
            return 0
        for threads in range(FUSED_THREADS, WARP, -WARP):
            block_bytes = self.program.fused_shared_bytes(k, threads, self.weighted)
            if block_bytes <= self.specs.shared_bytes:
                return threads
        return 0

    def _fused_blocks(self, k: int, threads: int) -> int:
        """Returns how many blocks a processor has the shared memory to hold at once."""
        block_bytes = self.program.fused_shared_bytes(k, threads, self.weighted)
        return self.specs.shared_bytes // block_bytes
