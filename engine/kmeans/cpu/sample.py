"""Reads a sample of the points as float32, measured from their middle, without holding a copy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.cpu.compiler import aligned, kernel
from gputui.engine.kmeans.shards import Matrix, Vector

_PROBE_ROWS = 255
# Further out than this, in units of the sample's spread, a row's square could overflow.
_MAX_VALUE = 1e15
# As a share of the mean. A weight that float32 rounded to 0 would make a cluster's cost NaN.
_MIN_WEIGHT = 1e-20


class Sample:
    """Some rows of the points, with their weights. A position is an index into those rows.

    The rows are moved and scaled so that their squares neither overflow, underflow nor cancel.
    """

    def __init__(
        self, take: Callable[[NDArray[np.intp]], Matrix], rows: NDArray[np.intp], weights: Vector
    ) -> None:
        self._take = take
        self._rows = rows
        self.weights: Vector = np.fmax(weights / weights.mean(), _MIN_WEIGHT)
        probe = take(rows[:_PROBE_ROWS])
        self._origin = np.sort(probe, axis=0)[len(probe) // 2]
        spread = float(np.abs(probe - self._origin).max())
        exponent = min(-math.frexp(spread)[1], np.finfo(probe.dtype).maxexp - 1)
        self._scale = probe.dtype.type(2.0**exponent)

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, positions: NDArray[np.intp] | slice) -> Matrix:
        """Returns these rows [count, d], moved and scaled."""
        return self.read_padded(positions)[0][:-1]

    def read_padded(self, positions: NDArray[np.intp] | slice) -> tuple[Matrix, Matrix]:
        """Returns the rows with a spare one after them, as `Products` needs, and their ‖x‖²."""
        points = self._take(self._rows[positions])
        block = aligned((len(points) + 1, points.shape[1]), np.float32)
        _move_and_scale(points, self._origin, self._scale, block)
        return block, np.vecdot(block[:-1], block[:-1])

    def restore(self, centroids: Matrix) -> Matrix:
        """Returns centroids in the points' own units, as float64."""
        restored: Matrix = centroids.astype(np.float64) / self._scale + self._origin
        return restored


@kernel
def _move_and_scale(points: Matrix, origin: Matrix, scale: Any, scaled: Matrix) -> None:
    limit = np.float32(_MAX_VALUE)
    for row in range(len(points)):
        for column in range(len(origin)):
            value = np.float32((points[row, column] - origin[column]) * scale)
            value = value if value < limit else limit
            scaled[row, column] = value if value > -limit else -limit
