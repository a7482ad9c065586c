"""Centroids made ready for ‖x‖² − 2x·c + ‖c‖².

That sum cancels, so its error grows with ‖x‖² + ‖c‖² however near x is to c. Measuring from the
middle of the centroids keeps the norms small, and each score is lowered by its own worst error.
A centroid is ruled out only where even that score exceeds the most that the leader's can be.
"""

from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import lanes
from gputui.engine.kmeans.cpu.compiling import Array, aligned_copy
from gputui.engine.kmeans.cpu.searches import Rounding, rounding
from gputui.engine.kmeans.cpu.shorts import Shorts, shorten
from gputui.engine.kmeans.shards import MAX_CLUSTERS, Matrix

TAG = 2 * MAX_CLUSTERS


class Centroids(NamedTuple):
    native: Matrix
    doubles: Array
    origin: Matrix
    """[1, d]"""
    offsets: Matrix
    """[1, k padded to whole vectors]: the lowest that ‖c − origin‖² can count for."""
    tags: Matrix
    """Likewise: `TAG` plus the index, so that a sum of tags says if it is of one, and which."""
    tail: Matrix
    """[1, lanes]: 1 in the lanes of a row's last vector that no whole vector has covered."""
    largest_norm: float
    error: Rounding


def centre(centroids: Matrix) -> tuple[Centroids, Matrix, Shorts | None]:
    """What the kernels need; the centroids less their origin; and those rounded, if they may be."""
    (k, d), dtype, error = centroids.shape, centroids.dtype, rounding(centroids)
    width = lanes.BYTES // dtype.itemsize
    native, doubles = aligned_copy(centroids, dtype), aligned_copy(centroids, np.float64)
    offsets = aligned_copy(np.full((1, k + -k % width), np.inf), dtype)
    with np.errstate(all="ignore"):  # the kernels see an overflow in the norms
        origin = doubles.mean(axis=0, keepdims=True).astype(dtype)
        centred = native - origin
        norms = np.einsum("kd,kd->k", centred, centred, dtype=np.float64)
        offsets[0, :k] = norms * (1 - error.relative)
    tags = aligned_copy(np.arange(TAG, TAG + offsets.size)[None], dtype)
    tail = (np.arange(width) >= width - d % width).astype(dtype)[None]
    ready = Centroids(native, doubles, origin, offsets, tags, tail, float(norms.max()), error)
    return ready, centred, shorten(centred, norms)
