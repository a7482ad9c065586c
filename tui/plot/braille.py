"""The rasteriser. A terminal cell holds 2 × 4 braille dots."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

ACROSS, DOWN = 2, 4

_BLANK = 0x2800
_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]], dtype=np.uint32)


def downsample(xs: Floats, ys: Floats, peaks: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """Each column's mean y, and its greatest peak, so that no spike is lost among many points.

    xs, ys, peaks: (points,), with xs ascending. edges: (columns + 1,). Returns two of (columns,).
    A column between two points takes the line that joins them, and has no peak. NaN is a gap.
    """
    centres = (edges[:-1] + edges[1:]) / 2
    tops = np.full_like(centres, np.nan)
    if not len(xs):
        return tops.copy(), tops
    means = np.interp(centres, xs, ys, left=np.nan, right=np.nan)
    bounds = np.searchsorted(xs, edges)
    bounds[-1] = end = np.searchsorted(xs, edges[-1], side="right")  # the last edge is inside
    counts = np.diff(bounds)
    filled = counts > 0
    starts = bounds[:-1][filled]
    means[filled] = np.add.reduceat(ys[:end], starts) / counts[filled]
    tops[filled] = np.fmax.reduceat(peaks[:end], starts)
    return means, tops


def trace(low: Floats, high: Floats, rows: int) -> list[str]:
    """Draw an unbroken curve, as `rows` lines of text from the top down.

    low, high: (columns,), in dots up from the bottom edge. What lies beyond an edge is cut off.
    """
    # Neighbours that do not overlap each reach half-way to the other. NaN reaches nowhere.
    bottom, top = low.copy(), high.copy()
    for here, there in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        top[here] = np.fmax(top[here], (high[here] + low[there]) / 2 - 0.5)
        bottom[here] = np.fmin(bottom[here], (low[here] + high[there]) / 2 + 0.5)
    heights = np.arange(rows * DOWN)[::-1, None]
    return text((heights >= np.floor(bottom)) & (heights <= np.floor(top)))


def text(dots: NDArray[np.bool_]) -> list[str]:
    """dots: (rows × DOWN, columns × ACROSS), from the top down. Returns a line for each row."""
    cells = dots.reshape(len(dots) // DOWN, DOWN, -1, ACROSS)
    codes = (cells * _BITS[:, None, :]).sum(axis=(1, 3))
    # Some fonts draw the empty pattern as eight hollow dots.
    characters = np.where(codes, codes + _BLANK, ord(" ")).astype("<u4")
    return [line.tobytes().decode("utf-32-le") for line in characters]
