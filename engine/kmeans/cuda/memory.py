"""The memory estimate, and the choice between keeping the points on the card and streaming them."""

from collections.abc import Iterator
from dataclasses import dataclass

from gputui.engine.kmeans.cuda.kernels import CELLS, GROUPS
from gputui.engine.kmeans.cuda.order import Problem

USABLE = 0.9
"""Of free memory. The rest is for the driver, compiled kernels and the allocator's rounding."""
MOST_CHUNK_ROWS = 2**23


@dataclass(frozen=True)
class Plan:
    streams: bool
    chunk_rows: int
    """Rows that are labelled, and if need be copied, at a time. At least one segment."""
    bytes: int
    """The most that it will have allocated on the card."""


def plans(problem: Problem, k: int, on_card: bool) -> Iterator[Plan]:
    """Every way to run, the quickest first. Points that are `on_card` cost nothing more."""
    fixed, scratch = _fixed_bytes(problem, k), _scratch_bytes(problem)
    row = (0 if on_card else problem.row_bytes) + (8 if problem.weighted else 0)
    for rows in _halves(problem, MOST_CHUNK_ROWS):
        yield Plan(False, rows, fixed + rows * scratch + problem.n * row)
    if not on_card:
        # The card idles while the first chunk is copied, and pinned memory is scarce.
        for rows in _halves(problem, problem.specs.memory // 2**10 // row):
            yield Plan(True, rows, fixed + rows * (scratch + 2 * row))


def _halves(problem: Problem, most: int) -> Iterator[int]:
    rows = min(problem.n, most, MOST_CHUNK_ROWS)
    while rows > problem.longest_segment:
        yield rows
        rows //= 2
    yield problem.longest_segment


def _fixed_bytes(problem: Problem, k: int) -> int:
    """The slots, the centroids, and the tables made from them."""
    program, d = problem.program, problem.d
    if program.width:
        values = (k + 2) * program.width
    else:
        values = (k + 1) * d + sum(program.transposed_sizes(k, d))
    cells = 4 * CELLS if program.fuses else 0
    return 8 * problem.most_partials(k) + values * program.itemsize + cells


def _scratch_bytes(problem: Problem) -> int:
    """For each row of a chunk: a label and a distance, and if it is wide, its shortlist."""
    return 12 if problem.program.width else 12 + GROUPS * (8 + 3 * problem.program.itemsize)
