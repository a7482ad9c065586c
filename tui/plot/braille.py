"""The rasteriser. A terminal cell holds 2 × 4 braille dots."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Numbers = NDArray[Any]
Codes = NDArray[np.uint32]
"""A character for each cell."""

ACROSS, DOWN = 2, 4

_BLANK = 0x2800
_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]], dtype=np.uint32)


def interpolate(at: Floats, xs: Numbers, ys: Numbers) -> Floats:
    """`np.interp`, with NaN beyond the ends. It converts only the points that it needs."""
    if not (len(xs) and len(at)):
        return np.full_like(at, np.nan)
    after = search(xs, at)
    near = np.unique(np.clip(np.concatenate([after - 1, after]), 0, len(xs) - 1))
    return np.asarray(np.interp(at, xs[near], ys[near], left=np.nan, right=np.nan))


def search(xs: Numbers, at: Floats, side: Literal["left", "right"] = "left") -> Ints:
    """`np.searchsorted`, which would make a copy of whole-numbered `xs` to compare them."""
    if xs.dtype.kind == "i":
        at = (np.ceil if side == "left" else np.floor)(at).astype(xs.dtype)
    return np.searchsorted(xs, at, side)


def downsample(
    xs: Numbers, ys: Numbers, peaks: Numbers, edges: Floats, extreme: np.ufunc = np.fmax
) -> tuple[Floats, Floats]:
    """Each column's mean y, and its greatest peak, so that no spike is lost among many points.

    xs, ys, peaks: (points,), with xs ascending. edges: (columns + 1,). Returns two of (columns,).
    A column between two points takes the line that joins them, and has no peak. NaN is a gap.
    """
    means = interpolate((edges[:-1] + edges[1:]) / 2, xs, ys)
    tops = np.full_like(means, np.nan)
    bounds = search(xs, edges)
    bounds[-1] = end = search(xs, edges[-1:], "right")[0]  # the last edge is inside
    counts = np.diff(bounds)
    filled = counts > 0
    if len(starts := bounds[:-1][filled]):
        means[filled] = np.add.reduceat(ys[:end], starts) / counts[filled]
        tops[filled] = extreme.reduceat(peaks[:end], starts)
    return means, tops


def smooth(values: Floats, reach: float) -> Floats:
    """A Gaussian mean whose deviation is `reach` columns. It has no lag, and gaps stay gaps."""
    half = math.ceil(3 * reach)
    kernel = np.exp(-0.5 * (np.arange(-half, half + 1) / reach) ** 2)
    known = np.isfinite(values)
    sums, weights = (
        np.convolve(part, kernel)[half:-half] for part in (np.where(known, values, 0), known)
    )
    return np.where(known, sums / np.where(known, weights, 1), np.nan)


def trace(low: Floats, high: Floats, rows: int) -> Codes:
    """Draw an unbroken curve, as `rows` lines of cells from the top down.

    low, high: (columns,), in dots up from the bottom edge. What lies beyond an edge is cut off.
    """
    # Neighbours that do not overlap each reach half-way to the other. NaN reaches nowhere.
    bottom, top = low.copy(), high.copy()
    for here, there in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        top[here] = np.fmax(top[here], (high[here] + low[there]) / 2 - 0.5)
        bottom[here] = np.fmin(bottom[here], (low[here] + high[there]) / 2 + 0.5)
    heights = np.arange(rows * DOWN)[::-1, None]
    return codes((heights >= np.floor(bottom)) & (heights <= np.floor(top)))


def codes(dots: NDArray[np.bool_]) -> Codes:
    """dots: (rows × DOWN, columns × ACROSS), from the top down. Returns (rows, columns)."""
    cells = dots.reshape(len(dots) // DOWN, DOWN, -1, ACROSS)
    bits = (cells * _BITS[:, None, :]).sum(axis=(1, 3))
    # Some fonts draw the empty pattern as eight hollow dots.
    return np.where(bits, bits + _BLANK, ord(" ")).astype("<u4")


def text(dots: NDArray[np.bool_]) -> list[str]:
    """The same, as a line for each row."""
    return list(map(line, codes(dots)))


def line(row: Codes) -> str:
    return row.tobytes().decode("utf-32-le")
