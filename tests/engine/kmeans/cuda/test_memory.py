"""Streaming, the estimate, and what happens when memory runs out."""

import itertools

import numpy as np
import pytest

from gputui.engine.devices import shares
from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.cuda import open_shard
from gputui.engine.kmeans.cuda.chunks import ResidentPoints
from gputui.engine.kmeans.cuda.launches import CAPTURE_PASS
from support import cuda_stand_in
from support.cuda_reference import answers, assert_matches_reference, assert_same_bits, sample

# Float64, whose sums round, so that a change in their order shows.
SHAPES = [(20_011, 2, 5), (8009, 3, 45), (2003, 9, 3), (701, 40, 3)]


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_streamed_file_gives_the_bits_of_resident_points(
    card, monkeypatch, tmp_path, n, d, k, weighted
):
    points, centroids, weights = sample(n, d, k, np.float64)
    weights = weights if weighted else None
    resident = open_shard(points, weights, 0, k)
    expected = assert_matches_reference(resident, points, centroids, weights)
    np.save(tmp_path / "points.npy", points)
    monkeypatch.setattr(card, "free_bytes", lambda: points.nbytes)
    streamed = open_shard(np.load(tmp_path / "points.npy", mmap_mode="r"), weights, 0, k)

    assert resident.notice is None
    assert "streamed" in streamed.notice
    assert n > 3 * streamed.plan.chunk_rows
    assert_same_bits(answers(streamed, centroids, n), expected)
    assert (streamed.nearest(centroids, 77, n - 5)[0] == expected["labels"][77:-5]).all()


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_free_memory_changes_the_plan_but_no_bit_and_the_estimate_holds(monkeypatch, n, d, k):
    points, centroids, weights = sample(n, d, k, np.float64)
    results, plans = [], set()
    for share in (4, 1.9, 0.6):
        (card,) = cuda_stand_in.install(monkeypatch, memory=int(share * points.nbytes))
        shard = open_shard(points, weights, 0, k)
        plan = shard.plan
        results.append(answers(shard, centroids, n))
        assert plan.bytes / 2 < card.peak <= plan.bytes
        assert shard.plan == plan
        plans.add(plan)
        assert_same_bits(results[-1], results[0])
    assert {plan.streams for plan in plans} == {False, True}


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 2, 5), (900, 9, 3), (200, 40, 3)])
def test_the_order_of_threads_and_earlier_calls_change_no_bit(simulated_card, n, d, k):
    points, centroids, weights = sample(n, d, k, np.float64)
    shard = open_shard(points, weights, 0, k)
    simulated_card.directions = itertools.repeat(False)
    forwards = answers(shard, centroids, n)
    shard.totals(centroids[:2] + 1)
    simulated_card.directions = itertools.repeat(True)
    assert_same_bits(answers(shard, centroids, n), forwards)


@pytest.mark.parametrize("d", [2, 20])
def test_only_centroids_and_totals_travel_once_the_shard_is_open(simulated_card, d):
    points, centroids, weights = sample(500, d, 4)
    shard = open_shard(points, weights, 0, 4)
    assert simulated_card.uploaded == points.nbytes + weights.nbytes
    assert simulated_card.kernels == []
    simulated_card.uploaded = 0
    shard.totals(centroids)
    assert simulated_card.uploaded <= centroids.nbytes + centroids[0].nbytes
    assert simulated_card.downloaded <= 4 * (d + 2) * 8


def test_replayed_passes_give_the_bits_of_first_ones(card):
    points, centroids, weights = sample(3000, 2, 5)
    shard = open_shard(points, weights, 0, 5)
    for moved in centroids + np.float32(np.linspace(0, 1, CAPTURE_PASS + 2))[:, None, None]:
        expected = open_shard(points, weights, 0, 5).totals(moved)
        assert_same_bits(vars(shard.totals(moved)), vars(expected))


def test_a_pass_that_is_interrupted_leaves_nothing_in_the_next(simulated_card, monkeypatch):
    points, centroids, _ = sample(3000, 2, 5)
    shard = open_shard(points, None, 0, 5)
    expected = vars(shard.totals(centroids))
    shard.totals(centroids + 1)
    whole = ResidentPoints.chunks

    def interrupted(*arguments):
        yield from whole(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ResidentPoints, "chunks", interrupted)
        shard.totals(centroids + 2)
    for _ in range(2):
        assert_same_bits(vars(shard.totals(centroids)), expected)


def test_memory_taken_by_another_program_midway_leads_to_streaming(simulated_card):
    points, centroids, _ = sample(20_000, 2, 5, np.float64)
    shard = open_shard(points, None, 0, 5)
    expected = answers(shard, centroids, len(points))
    simulated_card.memory = points.nbytes // 4
    assert_same_bits(answers(shard, centroids, len(points)), expected)
    assert "streamed" in shard.notice


def test_an_estimate_that_proves_too_low_is_retried_smaller(monkeypatch):
    points, centroids, _ = sample(20_000, 2, 5)
    (card,) = cuda_stand_in.install(monkeypatch, memory=points.nbytes // 2)
    monkeypatch.setattr(card, "free_bytes", lambda: 2**30)
    assert_matches_reference(open_shard(points, None, 0, 5), points, centroids)


def test_a_card_with_no_room_is_refused_with_what_is_needed_and_what_is_free(monkeypatch):
    cuda_stand_in.install(monkeypatch, memory=2048)
    with pytest.raises(GputuiError, match=r"CUDA device 0: .* at least [\d.]+ KiB, and 2.0 KiB is"):
        open_shard(sample(5000, 2, 5)[0], None, 0, 5)


def test_running_out_on_every_plan_is_a_clear_error(simulated_card):
    points, centroids, _ = sample(5000, 2, 5)
    shard = open_shard(points, None, 0, 5)
    simulated_card.memory = 100
    with pytest.raises(GputuiError, match="out of memory"):
        shard.totals(centroids)


def test_a_shard_that_is_dropped_frees_its_memory_at_once(simulated_card):
    points, centroids, weights = sample(500, 2, 4)
    open_shard(points, weights, 0, 4).totals(centroids)
    assert simulated_card.used == 0


def test_points_that_exceed_a_declared_share_are_streamed_within_it(simulated_card):
    points, centroids, _ = sample(20_011, 2, 5, np.float64)
    shard = open_shard(points, None, 0, 5, share=shares.CONTEXT_BYTES + points.nbytes)
    assert_matches_reference(shard, points, centroids)
    assert "within --memory 1.0 GiB, so they are streamed" in shard.notice
    assert simulated_card.peak <= points.nbytes
    with pytest.raises(GputuiError, match="Raise --memory"):
        open_shard(points, None, 0, 5, share=shares.CONTEXT_BYTES + 1)
