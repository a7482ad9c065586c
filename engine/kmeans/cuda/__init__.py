"""The CUDA backend. CuPy is imported only when a card is asked for.

`shard` runs a pass: it takes a `memory` plan and a `summation` order, and feeds `chunks` of points
to the `labellers` and `launches`. `kernels` assembles the .cu sources, and `verification` tests a
card's tensor cores. All access to a device goes through the protocols in `card`, which
`cupy_driver` implements.
"""

import functools
from contextlib import suppress
from typing import Any

from gputui.engine.devices import shares
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.kmeans.cuda import verification
from gputui.engine.kmeans.cuda.card import Driver
from gputui.engine.kmeans.cuda.cupy_driver import CupyDriver
from gputui.engine.kmeans.cuda.kernels import Program
from gputui.engine.kmeans.cuda.labellers import Products
from gputui.engine.kmeans.cuda.shard import CudaShard
from gputui.engine.kmeans.shards import Vector, check_weights


@functools.cache
def driver() -> Driver:
    """Returns the only route to the devices, so that tests can substitute simulated cards."""
    return CupyDriver()


def unavailable() -> str | None:
    """Returns the reason why CUDA cannot be used here, or None if it can."""
    return driver().unavailable()


def open_shard(
    points: Any, weights: Vector | None, device: int, max_clusters: int, share: int | None = None
) -> CudaShard:
    """Opens a shard on the card with this CUDA ordinal.

    `points` is [n, d] with n ≥ 1: a NumPy array, which may be larger than the card, or a CuPy
    array, which is used in place if it is on that card. It must not change while the shard is in
    use. Points may be float32, float64 or float16, which stay so and take float32 centroids.
    `max_clusters` is the largest k to leave room for. With a `share`, the process stays within
    that many bytes of the card from now on.
    """
    if reason := unavailable():
        raise GputuiError(reason)
    count = driver().count()
    if not 0 <= device < count:
        raise InputError(f"there is no CUDA device {device}: CUDA sees {count}, numbered from 0")
    if (
        points.ndim != 2
        or 0 in points.shape
        or points.dtype not in ("float16", "float32", "float64")
    ):
        raise ValueError(
            f"points must be a matrix of float16, 32 or 64, not {points.dtype} of {points.shape}"
        )
    check_weights(weights, points.shape[0])
    card, d = driver().card(device), points.shape[1]
    if share:
        with card.as_current():
            card.limit_memory(shares.allocator_limit(share))
    if not Program.choose(points.dtype, d, card.specs.bfloat16).tensor:
        return CudaShard(card, points, weights, max_clusters, share=share)
    products: Products | None = None
    warning = None
    # On a card too full for the test, the plain product finds a plan or says why there is none.
    with suppress(MemoryError):
        products = verification.trusted_products(card, points.dtype, d)
        warning = verification.warning(card, products)
    return CudaShard(card, points, weights, max_clusters, products, warning, share)
