"""Estimates GPU memory, to choose between keeping the points on the card and streaming them."""

from collections.abc import Iterator
from dataclasses import dataclass

from gputui.engine.kmeans.cuda.kernels import CELLS, GROUPS
from gputui.engine.kmeans.cuda.summation import Problem

USABLE_SHARE = 0.9
"""The share of free memory to use. The rest is for the driver, kernels and rounding."""
MAX_CHUNK_ROWS = 2**23


@dataclass(frozen=True)
class MemoryPlan:
    """One way to fit a shard on its card."""

    streams: bool
    chunk_rows: int
    """How many rows are labelled, and if need be copied, at a time. At least one segment."""
    bytes: int
    """The peak allocation on the card."""


def plans(problem: Problem, k: int, on_card: bool) -> Iterator[MemoryPlan]:
    """Yields every plan, the fastest first. Points that are already `on_card` cost nothing more."""
    fixed, scratch = _fixed_bytes(problem, k), _scratch_bytes(problem)
    row = (0 if on_card else problem.row_bytes) + (8 if problem.weighted else 0)
    for rows in _chunk_sizes(problem, MAX_CHUNK_ROWS):
        yield MemoryPlan(False, rows, fixed + rows * scratch + problem.n * row)
    if not on_card:
        # The card idles while the first chunk is copied, and pinned memory is scarce.
        for rows in _chunk_sizes(problem, problem.specs.memory // 2**10 // row):
            yield MemoryPlan(True, rows, fixed + rows * (scratch + 2 * row))


def _chunk_sizes(problem: Problem, max_rows: int) -> Iterator[int]:
    rows = min(problem.n, max_rows, MAX_CHUNK_ROWS)
    while rows > problem.max_segment_rows:
        yield rows
        rows //= 2
    yield problem.max_segment_rows


def _fixed_bytes(problem: Problem, k: int) -> int:
    """Returns the bytes for the slots, the centroids, and the tables made from them."""
    program, d = problem.program, problem.d
    if program.width:
        values = (k + 2) * program.width
    else:
        values = (k + 1) * d + sum(program.transposed_sizes(k, d))
    cells = 4 * CELLS if program.can_fuse else 0
    return 8 * problem.max_partials(k) + values * program.itemsize + cells


def _scratch_bytes(problem: Problem) -> int:
    """Returns the bytes for each row of a chunk: a label, a distance and, if wide, a shortlist."""
    return 12 if problem.program.width else 12 + GROUPS * (8 + 3 * problem.program.itemsize)
