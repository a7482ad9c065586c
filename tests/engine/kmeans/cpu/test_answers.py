import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputui.engine.kmeans.cpu import int16_dot, open_shard
from gputui.engine.kmeans.shards import MAX_CLUSTERS, MAX_DIMENSIONS
from support.brute_force import assert_agrees, blobs

pytestmark = pytest.mark.usefixtures("arithmetic")

DTYPES = [np.float32, np.float64]
# One shape for each code path: d = 2, scalar and square tiles, and matrix products.
PATHS = pytest.mark.parametrize(("d", "k"), [(2, 40), (5, 7), (19, 40), (70, 70)])


def check(points, centroids, weights=None):
    assert_agrees(open_shard(points, weights, 2), points, weights, centroids)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    n=st.integers(1, 400),
    d=st.one_of(st.integers(1, 34), st.integers(60, 140)),
    k=st.one_of(st.integers(1, 40), st.integers(60, 140)),
    dtype=st.sampled_from(DTYPES),
    weighted=st.booleans(),
    offset=st.sampled_from([0, 1e3, -1e5]),
    seed=st.integers(0, 2**32),
)
def test_any_shape_agrees_with_brute_force(n, d, k, dtype, weighted, offset, seed):
    random = np.random.default_rng(seed)
    points, centroids = blobs(random, n, d, k, dtype)
    weights = random.random(n) * random.integers(2, size=n) if weighted else None
    check(points + dtype(offset), centroids + dtype(offset), weights)


@PATHS
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_first_of_tied_centroids_wins(d, k, dtype):
    random = np.random.default_rng(0)
    points, centroids = (random.integers(3, size=(n, d)).astype(dtype) for n in (500, k))
    centroids[-1] = centroids[0]
    shard = open_shard(points, None, 2)
    for order in (centroids, centroids[::-1].copy(), centroids):
        assert_agrees(shard, points, None, order)


@PATHS
def test_centroids_too_close_for_float32_sums_are_told_apart(d, k):
    random = np.random.default_rng(1)
    points, centroids = blobs(random, 500, d, k, np.float32)
    for twin in range(1, k, 2):
        centroids[twin] = np.nextafter(centroids[twin - 1], random.normal(size=d), dtype=np.float32)
    shard = open_shard(points, None, 2)
    for _ in range(3):
        assert_agrees(shard, points, None, centroids)
        centroids = np.nextafter(centroids, random.normal(size=(k, d)), dtype=np.float32)


@PATHS
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float32, s) for s in (1e-30, 1e-21, 1e-18, 1e17, 3e18, 1e30)]
    + [(np.float64, s) for s in (1e-140, 1e140)],
)
def test_squares_beyond_float32s_range_do_not_mislead(d, k, dtype, scale):
    random = np.random.default_rng(2)
    points, centroids = (array * dtype(scale) for array in blobs(random, 200, d, k, dtype))
    shard = open_shard(points, None, 1)
    for _ in range(3):
        assert_agrees(shard, points, None, centroids)
        centroids = centroids + (0.05 * scale * random.normal(size=(k, d))).astype(dtype)


@PATHS
@pytest.mark.parametrize("nudge", [1e-7, 1e-6, 1e-5, 1e-4])
def test_points_all_but_halfway_between_two_centroids_go_to_the_nearer(d, k, nudge):
    random = np.random.default_rng(4)
    centroids = random.normal(size=(k, d)).astype(np.float32)
    halfway = centroids[random.integers(k, size=(2, 500))].mean(axis=0)
    points = (halfway + random.normal(0, nudge, halfway.shape)).astype(np.float32)
    shard = open_shard(points, None, 1)
    for _ in range(2):
        assert_agrees(shard, points, None, centroids)
        centroids = centroids + random.normal(0, nudge, (k, d)).astype(np.float32)


@pytest.mark.parametrize(("d", "k"), [(1, 3), (64, 80)], ids=["direct", "matmul"])
@pytest.mark.parametrize("far", [[], [-100_000]], ids=["alone", "beside a far one"])
def test_neighbours_far_from_the_origin_keep_their_own_centroids(d, k, far):
    firsts = [100_000, 100_001, *far]
    firsts += [100_002 + i for i in range(k - 3)]
    points = np.zeros((len(firsts), d), np.float32)
    points[:, 0] = firsts
    labels, squares = open_shard(points, None, 1).nearest(points.copy(), 0, len(points))
    assert labels.tolist() == list(range(len(points)))
    assert not squares.any()


@pytest.mark.parametrize(("d", "k"), [(1, 2), (64, 80)], ids=["direct", "matmul"])
def test_a_tiny_inertia_is_not_lost(d, k):
    points, centroids = np.zeros((4, d), np.float32), np.zeros((k, d), np.float32)
    points[:, 0] = [-1.0001, -0.9999, 0.9999, 1.0001]
    centroids[:, 0] = [-1, 1, *range(5, k + 3)]
    totals = open_shard(points, None, 1).totals(centroids)
    assert totals.errors.sum() == pytest.approx(4.0013e-8, rel=1e-4)
    assert totals.weights.tolist() == [2, 2] + [0] * (k - 2)


def test_a_case_worked_by_hand():
    points, centroids = np.array([[0.0], [0], [1], [10]]), np.array([[0.0], [10], [100]])
    shard = open_shard(points, np.array([1.0, 0, 2, 3]), 1)
    totals = shard.totals(centroids)
    assert totals.sums.tolist() == [[2], [30], [0]]
    assert totals.weights.tolist() == [3, 3, 0]
    assert totals.errors.tolist() == [2, 0, 0]
    assert shard.utilities(centroids).tolist() == [100 + 2 * 80, 3 * 100, 0]


@pytest.mark.parametrize("k", [1, 20])
def test_the_most_dimensions_work(k):
    check(*blobs(np.random.default_rng(3), 50, MAX_DIMENSIONS, k, np.float32))


@pytest.mark.parametrize("d", [1, 24])
def test_the_most_clusters_work(d):
    centroids = np.zeros((MAX_CLUSTERS, d), np.float32)
    centroids[:, 0] = np.arange(MAX_CLUSTERS)
    labels = [0, 70_001, MAX_CLUSTERS - 1]
    shard = open_shard(centroids[labels] + np.float32(0.25), None, 1)
    assert np.flatnonzero(shard.totals(centroids).weights).tolist() == labels
    assert shard.nearest(centroids, 0, 3)[0].tolist() == labels


def test_requests_that_would_read_outside_the_arrays_are_refused():
    shard = open_shard(np.zeros((4, 2)), None, 1)
    with pytest.raises(ValueError, match=r"must be \(k, 2\)"):
        shard.totals(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="not among 4"):
        shard.nearest(np.zeros((2, 2)), 2, 5)
    with pytest.raises(ValueError, match="k ≥ 2"):
        shard.utilities(np.zeros((1, 2)))
    with pytest.raises(ValueError, match="weights of shape"):
        open_shard(np.zeros((4, 2)), np.ones(3), 1)


@pytest.mark.soak
@pytest.mark.skipif(not int16_dot.HAS_VNNI, reason="the other tests already use AVX2, if anything")
def test_the_answers_are_the_same_when_compiled_for_avx2(tmp_path):
    processor = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    environment = os.environ | processor | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-k", "int16", __file__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout
