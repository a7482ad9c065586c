"""What no simulation can show: CuPy's own arrays, real concurrency, and real sizes."""

import numpy as np
import pytest

from gputui.engine.errors import GputuiError
from gputui.engine.kmeans import KMeans
from gputui.engine.kmeans.cuda import open_shard
from gputui.engine.kmeans.cuda.shard import CudaShard
from support.blobs import blobs, missed
from support.cuda_reference import answers, assert_matches_reference, assert_same_bits, sample

pytestmark = pytest.mark.gpu
LARGE = [(8_000_003, 2, 20), (2_000_003, 4, 300), (1_000_003, 11, 50), (300_007, 100, 700)]


@pytest.fixture
def cupy(real_card):
    import cupy

    yield cupy
    cupy.get_default_memory_pool().set_limit(0)
    cupy.get_default_memory_pool().free_all_blocks()


def float64_labels(cupy, points, centroids):
    """By CuPy's own arithmetic, since NumPy would take minutes."""
    x = cupy.asarray(points, np.float64)
    least, labels = cupy.full(len(x), np.inf), cupy.zeros(len(x), np.int32)
    for label, centroid in enumerate(cupy.asarray(centroids, np.float64)):
        distances = cupy.square(x - centroid).sum(axis=1)
        labels = cupy.where(distances < least, label, labels)
        least = cupy.minimum(least, distances)
    return labels.get(), least.get()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), [*LARGE, (100_003, 128, 1024), (20_011, 777, 200)])
def test_a_full_card_gives_float64s_labels_and_the_same_bits_twice(cupy, n, d, k, dtype):
    points, centroids, weights = sample(n, d, k, dtype)
    centroids = centroids.astype(np.promote_types(dtype, np.float32))
    labels, distances = float64_labels(cupy, points, centroids)
    shard = open_shard(points, weights, 0, k)
    actual = answers(shard, centroids, n)

    assert shard.notice is None
    np.testing.assert_array_equal(actual["labels"], labels)
    np.testing.assert_allclose(actual["weights"], np.bincount(labels, weights, k), 1e-11)
    np.testing.assert_allclose(actual["errors"], np.bincount(labels, weights * distances, k), 5e-7)
    last = np.bincount(labels, weights * points[:, -1], k)
    np.testing.assert_allclose(actual["sums"][:, -1], last, 1e-11, 1e-9)
    assert_same_bits(answers(open_shard(points, weights, 0, k), centroids, n), actual)


@pytest.mark.parametrize("d", [128, 384, 1030])
@pytest.mark.parametrize("dominance", [1, 300])
def test_every_product_gives_the_same_bits_on_a_full_card(cupy, real_card, d, dominance):
    points = sample(100_003, d, 1)[0]
    points[:, 0] *= dominance
    points = points.astype(np.float16)
    copy = points.astype(np.float32)
    centroids = (copy[:1000] + copy[1000:2000]) / 2
    expected = answers(CudaShard(real_card, copy, None, 1000, None), centroids, len(copy))
    for array in (copy, points, cupy.asarray(points)):
        for products in ("both", "coarse", "fine"):
            shard = CudaShard(real_card, array, None, 1000, products)
            assert_same_bits(answers(shard, centroids, len(copy)), expected)


@pytest.mark.parametrize("d", [1, 2, 3, 4, 7, 34, 36])
def test_float16_cupy_arrays_may_be_unaligned(cupy, d):
    points, centroids, _ = sample(3000, d, 3)
    points = points.astype(np.float16)
    for skipped in (0, 1, 2):
        flat = cupy.asarray(np.append(np.zeros(skipped, np.float16), points))
        shard = open_shard(flat[skipped:].reshape(-1, d), None, 0, 3)
        assert_matches_reference(shard, points.astype(np.float32), centroids)


@pytest.mark.parametrize(("n", "d", "k"), LARGE)
def test_points_streamed_under_cupys_memory_limit_give_the_bits_of_resident_ones(cupy, n, d, k):
    points, centroids, weights = sample(2 * n, d, k, np.float64)
    expected = answers(open_shard(points, weights, 0, k), centroids, 2 * n)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + points.nbytes // 2)
    streamed = open_shard(points, weights, 0, k)

    assert_same_bits(answers(streamed, centroids, 2 * n), expected)
    assert "streamed" in streamed.notice


def test_a_card_with_no_room_is_a_clear_error(cupy):
    cupy.get_default_memory_pool().set_limit(4096)
    with pytest.raises(GputuiError, match="out of memory on CUDA device 0"):
        KMeans(3, backend="cuda").fit(sample(100_000, 2, 3)[0])


@pytest.mark.parametrize("d", [2, 32])
def test_cupy_arrays_may_be_strided_or_unaligned(cupy, d):
    points, centroids, _ = sample(3000, d, 3)
    unaligned = cupy.asarray(np.append(np.float32(0), points))[1:].reshape(-1, d)
    for array in (cupy.asarray(points), cupy.asarray(points, order="F"), unaligned):
        assert_matches_reference(open_shard(array, None, 0, 3), points, centroids)


@pytest.mark.parametrize("d", [1, 2, 8, 512])
def test_values_beyond_32_bit_offsets_are_read(cupy, real_card, d):
    with real_card.as_current():
        if real_card.free_bytes() < 20 * 2**30:
            pytest.skip("needs 20 GiB free on the card")
    n = 2**32 // d + 7
    points = cupy.zeros((n, d), np.float32)
    points[-3:] = 5
    centroids = np.float32([[1], [4]]).repeat(d, axis=1)
    shard = open_shard(points, None, 0, 2)
    totals = shard.totals(centroids)

    assert totals.weights.tolist() == [n - 3, 3]
    assert totals.errors.tolist() == [(n - 3) * d, 3 * d]
    assert shard.utilities(centroids).tolist() == [15 * (n - 3) * d, 45 * d]
    assert shard.nearest(centroids, n - 5, n)[0].tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    ("d", "options"), [(2, {}), (40, {}), (7, {"metric": "cosine"}), (3, {"batch_size": 500})]
)
def test_the_estimator_answers_alike_for_cupy_and_numpy_arrays(cupy, dtype, d, options):
    points = (blobs(9, 400, d)[0] + 20).astype(dtype)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(points))
    on_gpu = cupy.asarray(points)
    on_card = KMeans(9, random_state=0, **options).fit(on_gpu, sample_weight=cupy.asarray(weights))
    on_host = KMeans(9, random_state=0, backend="cuda", **options)
    on_host.fit(points, sample_weight=weights)

    assert (on_gpu.get() == points).all()
    assert on_card.labels_.tolist() == on_host.labels_.tolist()
    np.testing.assert_allclose(on_card.cluster_centers_, on_host.cluster_centers_, 1e-5, 1e-7)
    assert on_card.predict(on_gpu).tolist() == on_card.labels_.tolist()
    assert on_card.score(on_gpu) == pytest.approx(on_host.score(points), rel=1e-5)
    np.testing.assert_allclose(on_card.transform(on_gpu), on_host.transform(points), 1e-3, 1e-5)


def test_the_estimator_names_a_bad_cell_of_a_cupy_array(cupy):
    points = cupy.ones((1000, 3), np.float32)
    points[700, 1] = np.nan
    with pytest.raises(ValueError, match="nan in row 700, column 1"):
        KMeans(2).fit(points)


def test_points_still_being_written_on_another_stream_are_waited_for(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        points = cupy.zeros((20_000_000, 2), np.float32)
        for _ in range(100):
            points += 1
        totals = open_shard(points, None, 0, 1).totals(np.zeros((1, 2), np.float32))
    assert totals.sums.tolist() == [[2e9, 2e9]]


@pytest.mark.parametrize("devices", [[0], [0, 0, 0]])
@pytest.mark.parametrize("d", [2, 40])
def test_a_fit_finds_the_true_clusters_as_the_cpu_does_and_the_same_bits_twice(cupy, d, devices):
    points, centres = blobs(25, 8000, d)
    points = points.astype(np.float32)
    first, second = (KMeans(25, random_state=1, devices=devices).fit(points) for _ in range(2))
    on_cpu = KMeans(25, random_state=1, backend="cpu").fit(points)

    assert missed(first.cluster_centers_, centres) == 0
    assert first.inertia_ == pytest.approx(on_cpu.inertia_, rel=1e-5)
    assert first.cluster_centers_.tobytes() == second.cluster_centers_.tobytes()
    assert first.inertia_ == second.inertia_
