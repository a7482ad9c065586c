"""Each path's labels, totals and utilities against float64, on a simulated card and a real one."""

from dataclasses import replace

import numpy as np
import pytest

from gputui.engine.kmeans.cuda import open_shard, verification
from support.cuda_reference import assert_matches_reference, sample

pytestmark = pytest.mark.usefixtures("card")
TENSOR = ["both", "coarse", pytest.param("fine", marks=pytest.mark.soak)]
WIDE = [(20, None), (20, "both"), (20, "coarse"), pytest.param(20, "fine", marks=pytest.mark.soak)]
PATHS = pytest.mark.parametrize(("d", "tensor"), [(1, None), (2, None), (7, None), *WIDE])
SEVERAL_COLUMNS = pytest.mark.parametrize(("d", "tensor"), [(2, None), (7, None), *WIDE])
PRODUCTS = pytest.mark.parametrize("tensor", [None, *TENSOR])


@pytest.fixture(autouse=True)
def product(card, tensor, monkeypatch, request):
    if tensor and request.node.get_closest_marker("gpu") and not card.specs.bfloat16:
        pytest.skip("this card has no tensor cores for bfloat16")
    monkeypatch.setattr(card, "specs", replace(card.specs, bfloat16=bool(tensor)))
    # Otherwise a product that is wrong would be replaced by one that is right.
    monkeypatch.setattr(verification, "trusted_products", lambda *_: tensor)


@pytest.fixture
def tensor():
    return None


def check(points, centroids, weights=None):
    return assert_matches_reference(
        open_shard(points, weights, 0, len(centroids)), points, centroids, weights
    )


def along_an_axis(values, d, dtype=np.float32):
    points = np.zeros((len(values), d), dtype)
    points[:, -1] = values
    return points


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        (1, 1, 1),
        (4099, 1, 9),
        (9001, 2, 20),
        (700, 2, 131),
        (2051, 3, 12),
        (1025, 4, 5),
        (517, 5, 7),
        (257, 16, 3),
        (1, 17, 1),
        (300, 17, 2),
        (131, 33, 131),
        (33, 131, 4),
    ],
)
def test_any_shape_matches_float64_with_weights_and_without(n, d, k, dtype):
    points, centroids, weights = sample(n, d, k, dtype)
    check(points, centroids)
    check(points, centroids, weights)


@pytest.mark.parametrize("tensor", TENSOR)
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 17, 1), (300, 17, 2), (131, 32, 259), (33, 131, 4), (129, 36, 128)]
)
def test_tensor_cores_match_float64(n, d, k):
    check(*sample(n, d, k))


@PRODUCTS
def test_the_most_dimensions_match_float64():
    check(*sample(5, 4096, 3))


def test_thousands_of_centroids_match_float64():
    check(*sample(200, 2, 3001))


@PATHS
def test_repeated_points_leave_no_error_and_an_unused_centroid_no_weight(d):
    actual = check(along_an_axis([0, 0, 0, 10], d), along_an_axis([0, 10, 50], d))
    assert actual["errors"].tolist() == [0, 0, 0]
    assert actual["weights"].tolist() == [3, 1, 0]


@PATHS
@pytest.mark.parametrize(
    "values",
    [
        [100_000, 100_001],
        [-100_000, 100_000, 100_001],
        [*range(-100_004, -99_999), *range(99_999, 100_003)],
    ],
)
def test_close_points_far_from_the_origin_keep_their_own_centroids(d, values):
    points = along_an_axis(values, d)
    assert check(points, points)["labels"].tolist() == list(range(len(values)))


@PATHS
def test_a_tiny_inertia_does_not_round_to_nothing(d):
    points = along_an_axis([-1.0001, -0.9999, 0.9999, 1.0001], d)
    inertia = check(points, along_an_axis([-1, 1], d))["errors"].sum()
    assert inertia == pytest.approx(4.0013e-8, rel=1e-4, abs=0)


@PATHS
def test_a_tie_goes_to_the_first_centroid(d):
    random = np.random.default_rng(d)
    points = random.integers(-1, 2, (300, d)).astype(np.float32)
    centroids = random.integers(-1, 2, (9, d)).astype(np.float32)
    check(points, np.concatenate([centroids, centroids[:4], centroids[:2]]))


@SEVERAL_COLUMNS
def test_a_difference_too_small_for_float32_still_decides(d):
    centroids = along_an_axis([1, -1], d)
    centroids[0, 0] = 1e-5
    assert check(along_an_axis([0], d), centroids)["labels"].tolist() == [1]


@SEVERAL_COLUMNS
def test_rounding_does_not_decide_for_points_halfway_between_centroids(d):
    points, centroids, _ = sample(400, d, 2)
    normal = np.diff(centroids.astype(np.float64), axis=0)
    beyond = (points - centroids.mean(axis=0)) @ normal.T / (normal @ normal.T)
    check((points - beyond * normal).astype(np.float32), centroids)


@PRODUCTS
def test_more_contenders_than_the_shortlist_holds_are_all_measured():
    points, centroids, _ = sample(60, 20, 45)
    centroids[4:22] += 1e4  # several in each group, too far out for the product to tell apart
    check(points + np.float32(1e4), centroids)


@PRODUCTS
@pytest.mark.parametrize("d", [20, 250])
def test_rounding_that_all_leans_one_way_rules_out_no_winner(d):
    """Every column is alike, so that no error of the product cancels another."""
    random = np.random.default_rng(d)
    for middle in random.uniform(1, 2, 3):
        near = [middle * (1 + random.uniform(-3e-3, 3e-3, (rows, 1))) for rows in (32, 7)]
        points, centroids = (np.float32(values.repeat(d, axis=1)) for values in near)
        check(points, np.concatenate([centroids, np.zeros((8, d), np.float32)]))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_ties_and_strays_all_through_a_long_segment_are_each_added_once(card, monkeypatch, d):
    specs = replace(card.specs, processors=1, shared_bytes=46 * 1024, memory=2**36)
    monkeypatch.setattr(card, "specs", specs)
    random = np.random.default_rng(d)
    points, centroids = (np.float32(random.integers(-9, 10, (rows, d))) for rows in (20_011, 6))
    check(points * 2, centroids)


@pytest.mark.parametrize("value", [0, 0.1])
def test_a_long_segment_of_one_cluster_keeps_its_count_and_its_error(card, monkeypatch, value):
    specs = replace(card.specs, processors=1, shared_bytes=31 * 1024, memory=2**36)
    monkeypatch.setattr(card, "specs", specs)
    points, centroids = np.full((300_000, 1), value, np.float32), np.float32([[0], [5], [9]])
    totals = open_shard(points, None, 0, 3).totals(centroids)
    assert totals.weights.tolist() == [len(points), 0, 0]
    error = len(points) * float(points[0, 0] ** 2)
    assert totals.errors.tolist() == pytest.approx([error, 0, 0], rel=5e-9, abs=0)


@PATHS
@pytest.mark.parametrize("scale", [1e-25, 3e-23, 1e25])
def test_squares_beyond_float32s_range_are_still_right(d, scale):
    points, centroids, _ = sample(70, d, 5)
    check(points * np.float32(scale), centroids * np.float32(scale))


@PATHS
def test_an_outlying_centroid_and_lopsided_weights_lose_nothing(d):
    points, centroids, weights = sample(200, d, 6)
    points[0] = centroids[2] = 1e20
    weights[::2], weights[1::4] = 1e-200, 0
    check(points, centroids, weights)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, 1e12)])
@pytest.mark.parametrize(("n", "d"), [(60_000, 2), (1000, 7), (600, 20)])
def test_a_large_offset_costs_no_accuracy(n, d, dtype, offset):
    check(*sample(n, d, 8, dtype, offset))


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_the_grid_is_right_for_crowded_flat_and_distant_centroids(d):
    random = np.random.default_rng(d)
    points = random.uniform(-2, 2, (3000, d)).astype(np.float32)
    spread = random.uniform(-1, 1, (12, d)).astype(np.float32)
    crowded, flat = spread.copy(), spread.copy()
    crowded[:7] *= 1e-4
    flat[:, 0] = 0.5
    for centroids in (crowded, flat, spread + 100):
        check(points, centroids)


@PATHS
def test_nearest_answers_for_just_the_rows_asked(d):
    points, centroids, _ = sample(150, d, 4)
    shard = open_shard(points, None, 0, 4)
    whole = assert_matches_reference(shard, points, centroids)
    for start, stop in [(37, 101), (149, 150), (9, 9)]:
        labels, distances = shard.nearest(centroids, start, stop)
        assert labels.tolist() == whole["labels"][start:stop].tolist()
        assert distances.tolist() == whole["distances"][start:stop].tolist()
