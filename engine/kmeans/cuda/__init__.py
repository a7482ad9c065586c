"""The CUDA back end of k-means. CuPy is imported only when a card is asked for."""

import functools
from typing import Any

from gputui.engine.errors import GputuiError, InputError
from gputui.engine.kmeans.cuda.card import Driver
from gputui.engine.kmeans.cuda.cupy_driver import CupyDriver
from gputui.engine.kmeans.cuda.shard import CudaShard
from gputui.engine.kmeans.shards import Vector


@functools.cache
def driver() -> Driver:
    """The only way to a device, so that tests can put simulated cards here."""
    return CupyDriver()


def unavailable() -> str | None:
    """Why CUDA cannot be used here, or None if it can."""
    return driver().unavailable()


def open_shard(points: Any, weights: Vector | None, device: int, most_clusters: int) -> CudaShard:
    """A shard on the card with this CUDA ordinal.

    `points` is [n, d] with n ≥ 1, float32 or float64: a NumPy array, which may be larger than the
    card, or a CuPy array, which is used in place if it is on that card. It must not change while
    the shard is in use. `most_clusters` is the largest k to leave room for.
    """
    if reason := unavailable():
        raise GputuiError(reason)
    count = driver().count()
    if not 0 <= device < count:
        raise InputError(f"there is no CUDA device {device}: CUDA sees {count}, numbered from 0")
    if points.ndim != 2 or 0 in points.shape or points.dtype not in ("float32", "float64"):
        raise ValueError(
            f"points must be a float32 or float64 matrix, not {points.dtype} of {points.shape}"
        )
    if weights is not None and weights.shape != points.shape[:1]:
        raise ValueError(f"{points.shape[0]} points cannot have weights of shape {weights.shape}")
    return CudaShard(driver().card(device), points, weights, most_clusters)
