"""Packs lengths into rows. It works on their histogram, so millions take little longer than few."""

from bisect import bisect_right
from collections import Counter

import numpy as np
from numpy.typing import NDArray

_CANDIDATES = 64
"""How many lengths are tried in search of a pair that fills a row."""


def pack(lengths: NDArray[np.int64], room: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the lengths in packed order, and where each row starts among them, and the last ends.

    No length may be over `room`. The result depends only on how many there are of each.
    """
    histogram = np.bincount(lengths)
    sizes: list[int] = np.flatnonzero(histogram).tolist()
    left: list[int] = histogram.tolist()
    packed, row_sizes = [np.zeros(0, np.int64)], [np.zeros(1, np.int64)]
    while sizes:
        row = _fill_row(sizes, left, room)
        uses = Counter(row)
        more = min(left[size] // count for size, count in uses.items())
        for size, count in uses.items():
            _take(sizes, left, size, more * count)
        packed.append(np.tile(row, 1 + more))
        row_sizes.append(np.full(1 + more, len(row)))
    return np.concatenate(packed), np.cumsum(np.concatenate(row_sizes))


def _fill_row(sizes: list[int], left: list[int], room: int) -> list[int]:
    """Take the longest that fits, again and again, unless a shorter one leaves an exact gap."""
    row: list[int] = []
    while sizes and room >= sizes[0]:
        stop = bisect_right(sizes, room)
        size = sizes[stop - 1]
        if row and size < room < len(left) + size:
            stop = bisect_right(sizes, room - sizes[0])
            for other in reversed(sizes[max(stop - _CANDIDATES, 0) : stop]):
                if (gap := room - other) < len(left) and left[gap] > (gap == other):
                    size = other
                    break
        row.append(size)
        room -= size
        _take(sizes, left, size, 1)
    return row


def _take(sizes: list[int], left: list[int], size: int, count: int) -> None:
    left[size] -= count
    if count and not left[size]:
        del sizes[bisect_right(sizes, size) - 1]
