"""Rasterises curves into braille characters. A terminal cell holds 2 × 4 dots."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Numbers = NDArray[Any]
Codes = NDArray[np.uint32]
"""A code point for each cell."""

ACROSS, DOWN = 2, 4

_BLANK = 0x2800
_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]], dtype=np.uint32)


def interpolate(at: Floats, xs: Numbers, ys: Numbers) -> Floats:
    """Do `np.interp`, with NaN beyond the ends, converting only the points that are needed."""
    if not (len(xs) and len(at)):
        return np.full_like(at, np.nan)
    after = search(xs, at)
    near = np.unique(np.clip(np.concatenate([after - 1, after]), 0, len(xs) - 1))
    return np.asarray(np.interp(at, xs[near], ys[near], left=np.nan, right=np.nan))


def search(xs: Numbers, at: Floats, side: Literal["left", "right"] = "left") -> Ints:
    """Do `np.searchsorted`, without the float copy that it would make of integer `xs`."""
    if xs.dtype.kind == "i":
        at = (np.ceil if side == "left" else np.floor)(at).astype(xs.dtype)
    return np.searchsorted(xs, at, side)


def downsample(
    xs: Numbers, ys: Numbers, peaks: Numbers, edges: Floats, extreme: np.ufunc = np.fmax
) -> tuple[Floats, Floats]:
    """Return each column's mean y and greatest peak, so that no spike is lost among many points.

    xs, ys, peaks: (points,), with xs ascending. edges: (columns + 1,). Both results: (columns,).
    A column between two points is interpolated, and has no peak. NaN marks a gap.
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


def smooth(values: Floats, sigma: float) -> Floats:
    """Smooth with a centred Gaussian of `sigma` columns. There is no lag, and gaps stay gaps."""
    half = math.ceil(3 * sigma)
    kernel = np.exp(-0.5 * (np.arange(-half, half + 1) / sigma) ** 2)
    finite = np.isfinite(values)
    sums, weights = (
        np.convolve(part, kernel)[half:-half] for part in (np.where(finite, values, 0), finite)
    )
    return np.where(finite, sums / np.where(finite, weights, 1), np.nan)


def trace(low: Floats, high: Floats, rows: int) -> Codes:
    """Draw an unbroken curve, as `rows` lines of cells from the top down.

    low, high: (columns,), in dots up from the bottom edge. What lies beyond an edge is cut off.
    """
    # Neighbouring columns that do not overlap each extend half-way to the other, unless one is NaN.
    bottom, top = low.copy(), high.copy()
    for here, there in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        top[here] = np.fmax(top[here], (high[here] + low[there]) / 2 - 0.5)
        bottom[here] = np.fmin(bottom[here], (low[here] + high[there]) / 2 + 0.5)
    heights = np.arange(rows * DOWN)[::-1, None]
    return codes((heights >= np.floor(bottom)) & (heights <= np.floor(top)))


def codes(dots: NDArray[np.bool_]) -> Codes:
    """Pack dots, (rows × DOWN, columns × ACROSS) from the top down, into (rows, columns)."""
    cells = dots.reshape(len(dots) // DOWN, DOWN, -1, ACROSS)
    bits = (cells * _BITS[:, None, :]).sum(axis=(1, 3))
    # Some fonts draw the empty pattern as eight hollow dots.
    return np.where(bits, bits + _BLANK, ord(" ")).astype("<u4")


def text(dots: NDArray[np.bool_]) -> list[str]:
    """Pack dots as `codes` does, and return a string for each row."""
    return list(map(line, codes(dots)))


def line(row: Codes) -> str:
    return row.tobytes().decode("utf-32-le")
