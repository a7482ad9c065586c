"""Prepares centroids for computing squared distances as ‖x‖² − 2x·c + ‖c‖².

That sum cancels, so its error grows with ‖x‖² + ‖c‖² however near x is to c. Measuring from the
mean of the centroids keeps the norms small. A centroid's score is the sum without ‖x‖², lowered by
its worst-case error. It is ruled out only if that score exceeds the most that the best can be.
"""

from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import vectors
from gputui.engine.kmeans.cpu.assignment import ErrorBounds, error_bounds
from gputui.engine.kmeans.cpu.compiler import Array, aligned_copy
from gputui.engine.kmeans.cpu.int16_dot import Int16Centroids, quantise_centroids
from gputui.engine.kmeans.shards import MAX_CLUSTERS, Matrix

TAG = 2 * MAX_CLUSTERS


class CentredCentroids(NamedTuple):
    """The centroids, and what the kernels need to score them from their mean."""

    values: Matrix
    """[k, d], in the points' type. These and `doubles`, their float64 copy, are not centred."""
    doubles: Array
    origin: Matrix
    """[1, d]: the mean of the centroids."""
    offsets: Matrix
    """[1, k padded to whole vectors]: a lower bound on ‖c − origin‖²."""
    tags: Matrix
    """Like `offsets`, but `TAG` + label. A sum of tags shows if it has one term, and which."""
    tail: Matrix
    """[1, lanes]: 1 in the lanes of a row's last vector that no whole vector has covered."""
    largest_norm: float
    error: ErrorBounds


def centre(centroids: Matrix) -> tuple[CentredCentroids, Matrix, Int16Centroids | None]:
    """Returns the kernels' input, the centred centroids [k, d], and their int16 form if usable."""
    (k, d), dtype, error = centroids.shape, centroids.dtype, error_bounds(centroids)
    width = vectors.BYTES // dtype.itemsize
    values, doubles = aligned_copy(centroids, dtype), aligned_copy(centroids, np.float64)
    offsets = aligned_copy(np.full((1, k + -k % width), np.inf), dtype)
    with np.errstate(all="ignore"):  # the kernels detect overflow from the norms
        origin = doubles.mean(axis=0, keepdims=True).astype(dtype)
        centred = values - origin
        norms = np.einsum("kd,kd->k", centred, centred, dtype=np.float64)
        offsets[0, :k] = norms * (1 - error.relative)
    tags = aligned_copy(np.arange(TAG, TAG + offsets.size)[None], dtype)
    tail = (np.arange(width) >= width - d % width).astype(dtype)[None]
    prepared = CentredCentroids(
        values, doubles, origin, offsets, tags, tail, float(norms.max()), error
    )
    return prepared, centred, quantise_centroids(centred, norms)
