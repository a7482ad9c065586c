import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gputui.engine.errors import GputuiError, InputError
from gputui.engine.kmeans import cuda
from gputui.engine.kmeans.cuda.cupy_driver import CupyDriver
from support import cuda_stand_in
from support.cuda_reference import assert_matches_reference, sample


class RuntimeFailure(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


def test_without_cupy_the_reason_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(cuda, "driver", CupyDriver)
    assert "gpu extra" in cuda.unavailable()
    with pytest.raises(GputuiError, match="CuPy is not installed"):
        cuda.open_shard(np.ones((1, 1)), None, 0, 1)


@pytest.mark.parametrize(
    ("status", "words"), [(35, "no NVIDIA driver"), (100, "sees no card"), (803, "status 803")]
)
def test_a_missing_driver_and_a_missing_card_are_told_apart(monkeypatch, tmp_path, status, words):
    def count():
        raise RuntimeFailure(status)

    runtime = SimpleNamespace(CUDARuntimeError=RuntimeFailure, getDeviceCount=count)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    assert words in CupyDriver().unavailable()


@pytest.mark.parametrize("device", [-1, 1])
def test_a_device_that_is_not_there_is_refused(simulated_card, device):
    with pytest.raises(InputError, match=f"no CUDA device {device}: CUDA sees 1"):
        cuda.open_shard(np.ones((1, 1)), None, device, 1)


def test_arrays_that_a_kernel_would_misread_are_refused(simulated_card):
    points, centroids, weights = sample(9, 2, 3)
    for bad in (points.astype(np.int32), points[:0], points[0]):
        with pytest.raises(ValueError, match="points must be"):
            cuda.open_shard(bad, None, 0, 3)
    with pytest.raises(ValueError, match="weights of shape"):
        cuda.open_shard(points, weights[1:], 0, 3)
    for bad in (centroids.astype(np.float64), centroids[:, :1], centroids[:0]):
        with pytest.raises(ValueError, match="centroids must be"):
            cuda.open_shard(points, None, 0, 3).totals(bad)
    with pytest.raises(ValueError, match="k ≥ 2"):
        cuda.open_shard(points, None, 0, 3).utilities(centroids[:1])
    with pytest.raises(ValueError, match="not among 9"):
        cuda.open_shard(points, None, 0, 3).nearest(centroids, 2, 10)


@pytest.mark.parametrize("d", [2, 20])
def test_strided_points_are_read_by_their_strides(card, d):
    points, centroids, weights = sample(200, d, 3)
    points, weights = np.asfortranarray(points)[::2], weights[::2]
    assert_matches_reference(cuda.open_shard(points, weights, 0, 3), points, centroids, weights)


def test_a_device_array_is_used_in_place_on_its_own_card_and_copied_to_another(monkeypatch):
    own, other = cuda_stand_in.install(monkeypatch, count=2)
    points, centroids, _ = sample(300, 2, 3)
    array = own.array(points)
    shards = [cuda.open_shard(array, None, device, 3) for device in (0, 1)]
    assert own.used == other.used == points.nbytes
    for shard in shards:
        assert_matches_reference(shard, points, centroids)
