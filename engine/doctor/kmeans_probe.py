"""One pass of k-means with a known answer, for `gputui doctor`."""

import numpy as np

from gputui.engine.devices.device import Device
from gputui.engine.doctor.checks import INSTALL, Passed, Stage, Stages
from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.towers import Towers
from gputui.engine.tasks.kmeans.job import backend_for

_EACH = 64


def stages(device: Device) -> Stages:
    on_gpu = device.kind == "gpu"
    library = "CuPy" if on_gpu else "Numba"
    fix = "set NUMBA_CACHE_DIR to an empty folder, or install gputui again, in a new environment"
    if on_gpu:
        fix = f"{INSTALL}, with no other CuPy beside it; and see that nvidia-smi works"
    yield Stage("k-means", f"opening {library}", fix)
    centroids = np.array([[0, 0], [10, 0], [0, 10]], np.float32)
    backend = backend_for([device], len(centroids))

    if on_gpu:
        fix = f"if the card is full, free some memory. Otherwise update the driver, and {INSTALL}"
    yield Stage("k-means", f"compiling and running a pass with {library}", fix)
    # Each point is at a distance of 1 from its centroid, and each has an opposite.
    offsets = np.tile(np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32), (_EACH // 4, 1))
    points = (centroids[:, None] + offsets).reshape(-1, 2)
    sweep = Towers(points, None, backend).sweep(centroids)
    right = np.allclose(sweep.totals.sums, _EACH * centroids, atol=1e-3)
    if not (right and np.isclose(sweep.inertia, len(points))):
        raise GputuiError("it came out wrong")
    yield Passed(f"a pass with {library}'s kernels came out right")
