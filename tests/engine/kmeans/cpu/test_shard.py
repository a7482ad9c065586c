import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gputui.engine.kmeans.cpu import assignment, direct_search, exact, matmul_search, open_shard
from support.brute_force import answers, blobs, lloyd_step, squared_distances

# Each is long enough to be cut into several parts.
LARGE = pytest.mark.parametrize(("n", "d", "k"), [(200_000, 2, 40), (12_000, 64, 80)])


def mapped(path, points):
    np.save(path / "points.npy", points)
    return np.load(path / "points.npy", mmap_mode="r")


@LARGE
def test_parts_add_up_to_the_whole(n, d, k):
    random = np.random.default_rng(0)
    (points, centroids), weights = blobs(random, n, d, k, np.float32), random.random(n)
    shard = open_shard(points, weights, 3)
    centroids = lloyd_step(shard, centroids)
    squares = squared_distances(points, centroids)
    errors = np.bincount(squares.argmin(axis=1), weights * squares.min(axis=1), k)
    np.testing.assert_allclose(shard.totals(centroids).errors, errors, rtol=1e-11)


@LARGE
def test_shards_at_once_on_any_number_of_threads_give_the_same_bits(n, d, k):
    random = np.random.default_rng(1)
    (points, start), weights = blobs(random, n, d, k, np.float32), random.random(n)

    def descend(threads):
        shard, centroids = open_shard(points, weights, threads), start
        for _ in range(3):
            centroids = lloyd_step(shard, centroids)
        return answers(shard, centroids, n)

    with ThreadPoolExecutor(3) as towers:
        assert list(towers.map(descend, [2, 3, 8])) == [descend(1)] * 3


@LARGE
def test_any_range_of_rows_is_a_slice_of_them_all(n, d, k):
    points, centroids = blobs(np.random.default_rng(2), n, d, k, np.float32)
    shard = open_shard(points, None, 2)
    centroids = lloyd_step(shard, centroids)
    labels, squares = open_shard(points, None, 1).nearest(centroids, 0, n)
    for start, stop in [(0, 1), (7, 7), (13, n - 5), (n - 1, n)]:
        some_labels, some_squares = shard.nearest(centroids, start, stop)
        assert np.array_equal(some_labels, labels[start:stop])
        assert np.array_equal(some_squares, squares[start:stop])


@LARGE
def test_a_read_only_map_gives_the_same_bits_from_the_same_kernels(n, d, k, tmp_path):
    points, centroids = blobs(np.random.default_rng(3), n, d, k, np.float32)
    kernels = [direct_search._search, matmul_search._label_rows, exact.measure, exact.accumulate]
    expected = answers(open_shard(points, None, 2), centroids, n)
    compiled = [len(kernel.signatures) for kernel in kernels]
    centroids.flags.writeable = False
    assert answers(open_shard(mapped(tmp_path, points), None, 2), centroids, n) == expected
    assert [len(kernel.signatures) for kernel in kernels] == compiled
    assert points.flags.writeable


@pytest.mark.parametrize(("n", "d", "k"), [(3_000_000, 2, 40), (100_000, 64, 80)])
def test_memory_for_a_large_map_is_capped(n, d, k, tmp_path, monkeypatch):
    monkeypatch.setattr(assignment, "_MAX_BOUNDS_BYTES", 1_000_000)
    points = mapped(tmp_path, np.random.default_rng(4).random((n, d), np.float32))

    def descend(points):
        shard = open_shard(points, None, 2)
        lloyd_step(shard, lloyd_step(shard, np.array(points[:k])))

    descend(points[:1000])  # compiling takes memory of its own
    tracemalloc.start()
    try:
        descend(points)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < points.nbytes / 5
