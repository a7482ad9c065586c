"""Presents float16 points as float32 ones, by widening only the part that a thread works on."""

import threading

import numpy as np

from gputui.engine.kmeans.cpu.compiler import Array, aligned, kernel, read_only
from gputui.engine.kmeans.shards import Matrix

_SIGN, _MAGNITUDE, _SMALLEST_NORMAL = 0x8000, 0x7FFF, 0x0400
# float32 has 13 more bits of fraction than float16, and the bias of its exponent is 112 greater.
_EXTRA_BITS, _EXTRA_BIAS = 13, 112 << 23
_SUBNORMAL_UNIT = 2.0**-24


class WidenedPoints:
    """Stands in for the float32 copy of finite float16 points [n, d], for slices of rows only.

    Every float16 is exactly a float32, so no answer differs from that of the copy.
    """

    dtype = np.dtype(np.float32)
    itemsize = dtype.itemsize

    def __init__(self, points: Matrix) -> None:
        self._points = read_only(points)
        self._latest = threading.local()
        self.shape = points.shape
        self.nbytes = points.nbytes
        """The size of the float16 points, which is what the bounds' budget is a share of."""

    def __len__(self) -> int:
        return len(self._points)

    def __getitem__(self, rows: slice) -> Matrix:
        # A thread asks for its part several times: to search it, and then to sum or measure it.
        latest = self._latest
        if getattr(latest, "rows", None) != rows:
            latest.rows = latest.points = None  # frees the last part before the next is made
            latest.points, latest.rows = read_only(widen(self._points[rows])), rows
        points: Matrix = latest.points
        return points


def widen(points: Matrix) -> Matrix:
    """Returns finite float16 points as float32, several times faster than `astype` does."""
    wide = aligned(points.shape, np.float32)
    _widen(read_only(points).reshape(-1).view(np.uint16), wide.reshape(-1).view(np.uint32))
    return wide


@kernel
def _widen(halves: Array, singles: Array) -> None:
    """Works on the bits, since Numba has no float16 and not every processor can convert it."""
    for i in range(len(halves)):
        magnitude = np.int32(halves[i] & _MAGNITUDE)
        normal = np.uint32((magnitude << _EXTRA_BITS) + _EXTRA_BIAS)
        subnormal = np.float32(np.float32(magnitude) * np.float32(_SUBNORMAL_UNIT)).view(np.uint32)
        sign = np.uint32((halves[i] & _SIGN) << 16)
        singles[i] = sign | (subnormal if magnitude < _SMALLEST_NORMAL else normal)
