"""Float16 points stay float16 on the card, and give the bits of their float32 copy."""

from dataclasses import replace

import numpy as np
import pytest

from gputui.engine.kmeans.cuda import open_shard
from gputui.engine.kmeans.cuda.shard import CudaShard
from support.cuda_reference import answers, assert_matches_reference, assert_same_bits, sample

QUICK = [(3001, 3, 5, None), (300, 36, 5, "both")]
WIDER = [
    *[(9001, d, k, None) for d in (1, 2, 3, 4) for k in (9, 140)],
    *[(1001, d, 7, None) for d in (5, 16)],
    *[(300, d, 9, products) for d in (17, 34, 132) for products in (None, "coarse", "fine")],
]


def half_sample(n, d, k):
    """Returns points of widely different sizes, subnormal ones included, so that sums round."""
    points, centroids, weights = sample(n, d, k)
    points[::3] *= 1e-6
    points[1] = np.finfo(np.float16).max
    return points.astype(np.float16), centroids, weights


@pytest.mark.parametrize(
    ("n", "d", "k", "products"),
    [*QUICK, *(pytest.param(*shape, marks=pytest.mark.soak) for shape in WIDER)],
)
def test_resident_and_streamed_points_give_the_bits_of_their_float32_copy(
    card, monkeypatch, request, n, d, k, products
):
    if products and request.node.get_closest_marker("gpu") and not card.specs.bfloat16:
        pytest.skip("this card has no tensor cores for bfloat16")
    monkeypatch.setattr(card, "specs", replace(card.specs, bfloat16=bool(products)))
    points, centroids, all_weights = half_sample(n, d, k)
    copy = points.astype(np.float32)
    for weights in (None, all_weights):
        single = CudaShard(card, copy, weights, k, products)
        expected = assert_matches_reference(single, copy, centroids, weights)
        resident = CudaShard(card, points, weights, k, products)
        assert_same_bits(answers(resident, centroids, n), expected)

    shard = resident
    while not shard.plan.streams:
        monkeypatch.setattr(card, "free_bytes", lambda size=shard.plan.bytes: size)
        shard = CudaShard(card, points, weights, k, products)
    assert_same_bits(answers(shard, centroids, n), expected)


def test_a_value_takes_two_bytes_in_the_plan_on_the_card_and_on_its_way(simulated_card):
    points, centroids, _ = half_sample(20_000, 3, 5)
    shard = open_shard(points, None, 0, 5)
    assert simulated_card.used == simulated_card.uploaded == points.nbytes
    single = open_shard(points.astype(np.float32), None, 0, 5)
    assert single.plan.bytes - shard.plan.bytes == points.nbytes
    del shard, single

    simulated_card.memory, simulated_card.uploaded = points.nbytes, 0
    streamed = open_shard(points, None, 0, 5)
    streamed.totals(centroids)
    assert "117.2 KiB of points" in streamed.notice
    assert simulated_card.uploaded == points.nbytes


def test_a_device_array_is_used_in_place_and_takes_float32_centroids(simulated_card):
    points, centroids, _ = half_sample(300, 3, 5)
    shard = open_shard(simulated_card.array(points), None, 0, 5)
    assert simulated_card.used == points.nbytes
    assert_matches_reference(shard, points.astype(np.float32), centroids)
    with pytest.raises(ValueError, match="centroids must be float32, not float16"):
        shard.totals(centroids.astype(np.float16))
