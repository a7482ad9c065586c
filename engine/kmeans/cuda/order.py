"""The order in which totals are summed, which fixes their last bits.

The rows are cut into segments. Each segment is summed on its own and added to slot
(segment mod slots), and at the end the slots are added up. All of it follows from the shape of
the problem and the model of card, and none from free memory. So any way of feeding whole segments
to the card gives the same bits.
"""

from dataclasses import dataclass

from gputui.engine.kmeans.cuda.card import Specs
from gputui.engine.kmeans.cuda.kernels import (
    FUSED_CLUSTERS,
    FUSED_ROWS,
    FUSED_THREADS,
    WARP,
    Program,
    padded,
    pieces,
)

WARPS_PER_PROCESSOR = 128
"""`gather` has a warp for each slot and centroid. This many fill a processor twice over."""
SLOTS_PER_PROCESSOR = 8
"""At most, because `fold` adds them one after another."""
SHORTEST_SEGMENT = 256


@dataclass(frozen=True)
class Order:
    length: int
    """Rows to a segment."""
    slots: int
    fused_threads: int
    """Threads to a block of the fused kernel, or 0 where it is not used."""


@dataclass(frozen=True)
class Problem:
    """A shard's shape, on its card."""

    n: int
    d: int
    program: Program
    specs: Specs
    weighted: bool

    @property
    def row_bytes(self) -> int:
        return self.d * self.program.itemsize

    @property
    def longest_segment(self) -> int:
        """So small a part of the card that a few can be streamed through a crowded one."""
        rows = self.specs.memory // 2**14 // self.row_bytes
        return min(self.n, padded(max(rows, 1), WARP))

    def most_partials(self, k: int) -> int:
        """A bound on slots × centroids × (d + 2), for k centroids or fewer."""
        rows = min(
            WARPS_PER_PROCESSOR * self.specs.processors + k, self._room, k * self._most_slots
        )
        return max(k, rows) * (self.d + 2)

    def order(self, k: int, may_fuse: bool) -> Order:
        processors = self.specs.processors
        threads = self._fused_threads(k) if may_fuse else 0
        slots = min(
            processors * (self._fused_blocks(k, threads) if threads else SLOTS_PER_PROCESSOR),
            pieces(WARPS_PER_PROCESSOR * processors, k),
            max(1, self._room // k),
            self._most_slots,
        )
        # Every slot gets as many segments as the others, so that none is left working alone.
        longest = min(self.longest_segment, FUSED_ROWS * threads or self.n)
        segments = padded(pieces(self.n, longest), slots)
        length = min(padded(pieces(self.n, segments), WARP), longest)
        return Order(length, slots, threads)

    @property
    def _most_slots(self) -> int:
        return pieces(self.n, min(SHORTEST_SEGMENT, self.longest_segment))

    @property
    def _room(self) -> int:
        """Rows of totals that fit in a thousandth of the card."""
        return self.specs.memory // 2**10 // (8 * (self.d + 2))

    def _fused_threads(self, k: int) -> int:
        if not self.program.fuses or k > FUSED_CLUSTERS:
            return 0
        for threads in range(FUSED_THREADS, WARP, -WARP):
            if (
                self.program.fused_shared_bytes(k, threads, self.weighted)
                <= self.specs.shared_bytes
            ):
                return threads
        return 0

    def _fused_blocks(self, k: int, threads: int) -> int:
        """Blocks that a processor has the shared memory to hold at once."""
        each = self.program.fused_shared_bytes(k, threads, self.weighted)
        return self.specs.shared_bytes // each
