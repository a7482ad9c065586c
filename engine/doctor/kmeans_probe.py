"""Probes a device with one pass of k-means whose answer is known."""

import numpy as np

from gputui.engine.devices.compatibility import INSTALL_FIX
from gputui.engine.devices.device import Device
from gputui.engine.doctor.checks import REINSTALL_FIX, Passed, Stage, Stages
from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.towers import Backend, ShardedPoints

_POINTS_PER_CLUSTER = 64
_WIDE_COLUMNS = 400


def stages(device: Device) -> Stages:
    on_gpu = device.kind == "gpu"
    library = "CuPy" if on_gpu else "Numba"
    fix = f"set NUMBA_CACHE_DIR to an empty folder, or {REINSTALL_FIX}"
    if on_gpu:
        fix = f"{INSTALL_FIX}, with no other CuPy beside it; and see that nvidia-smi works"
    yield Stage("k-means", f"opening {library}", fix)
    centroids = np.array([[0, 0], [10, 0], [0, 10]], np.float32)
    backend = Backend.for_devices([device], len(centroids))

    if on_gpu:
        fix = (
            f"if the card is full, free some memory. Otherwise update the driver, and {INSTALL_FIX}"
        )
    yield Stage("k-means", f"compiling and running a pass with {library}", fix)
    # Each point is at a distance of 1 from its centroid, and the offsets sum to zero.
    offsets = np.tile(
        np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32), (_POINTS_PER_CLUSTER // 4, 1)
    )
    points = (centroids[:, None] + offsets).reshape(-1, 2)
    result = ShardedPoints(points, None, backend).run_pass(centroids)
    sums_match = np.allclose(result.totals.sums, _POINTS_PER_CLUSTER * centroids, atol=1e-3)
    if not (sums_match and np.isclose(result.inertia, len(points))):
        raise GputuiError("it came out wrong")
    if on_gpu:
        # Opening a shard of wide points tests the card's tensor cores.
        wide = ShardedPoints(np.zeros((1, _WIDE_COLUMNS), np.float32), None, backend)
        if wide.notices:
            raise GputuiError(wide.notices[0])
    yield Passed(f"a pass with {library}'s kernels came out right")
