import numpy as np
import pytest

from gputui.engine.kmeans.cpu import direct_search, elkan, hamerly, matmul_search, open_shard
from support.brute_force import answers, assert_agrees, blobs, lloyd_step

pytestmark = pytest.mark.usefixtures("arithmetic")

BOTH = pytest.mark.parametrize(("d", "k"), [(2, 70), (70, 70)], ids=["hamerly", "elkan"])


def perturb(random, shard, points, centroids):
    """Changes centroids as a search might: mostly a little, sometimes abruptly."""
    some = points[random.integers(len(points), size=random.integers(1, 6))]
    match random.integers(10):
        case 0:
            return np.concatenate([centroids, some])
        case 1 if len(centroids) > len(some):
            return np.delete(centroids, random.choice(len(centroids), len(some), False), axis=0)
        case 2:
            jumped = centroids.copy()
            jumped[random.integers(len(centroids), size=len(some))] = some
            return jumped
        case 3:
            return random.permutation(centroids)
        case 4:
            return centroids + random.normal(0, 0.03, centroids.shape).astype(centroids.dtype)
        case _:
            return lloyd_step(shard, centroids)


@pytest.fixture
def searched(monkeypatch):
    """Records the number of rows in each full search."""
    counts = []
    for search in (direct_search.DirectSearch, matmul_search.MatmulSearch):

        def counting(self, points, rows, *rest, call=search.__call__):
            counts.append(len(rows))
            call(self, points, rows, *rest)

        monkeypatch.setattr(search, "__call__", counting)
    return counts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("d", "k"), [(1, 35), (2, 70), (17, 70), (61, 70), (33, 150)])
@pytest.mark.parametrize("budget", [None, 15_000], ids=["room for all", "short of room"])
def test_earlier_calls_never_change_a_result(d, k, dtype, budget, monkeypatch):
    if budget:  # centroids must then share bytes, and the later rows go without
        monkeypatch.setattr(elkan, "bounds_budget", lambda _: budget)
        monkeypatch.setattr(hamerly, "bounds_budget", lambda _: budget // 4)
    random = np.random.default_rng([d, k])
    points, centroids = blobs(random, 700, d, k, dtype, spread=d**0.5 / 4)
    weights = random.random(len(points))
    shard = open_shard(points, weights, 2)
    for step in range(40):
        centroids = perturb(random, shard, points, centroids)
        subset = centroids[: random.integers(1, k)] if step % 13 == 12 else centroids
        fresh = open_shard(points, weights, 1)
        assert answers(shard, subset, len(points)) == answers(fresh, subset, len(points))
    assert_agrees(shard, points, weights, centroids)


@BOTH
def test_centroids_that_creep_past_each_other_are_noticed(d, k):
    random = np.random.default_rng(0)
    points, centroids = blobs(random, 600, d, k, np.float32, spread=0.3)
    # Straight at a point is the one way of moving that uses up all of a bound.
    targets, shard = points[:k], open_shard(points, None, 1)
    for share in np.linspace(0, 1, 80, dtype=np.float32):
        moved = centroids + share * (targets - centroids)
        fresh = open_shard(points, None, 1)
        assert shard.totals(moved).errors.tobytes() == fresh.totals(moved).errors.tobytes()


@BOTH
def test_the_caller_may_change_its_centroids_in_place(d, k):
    points, centroids = blobs(np.random.default_rng(1), 500, d, k, np.float64)
    shard = open_shard(points, None, 1)
    shard.totals(centroids)
    centroids[:] = points[:k]
    assert_agrees(shard, points, None, centroids)


@BOTH
def test_converged_centroids_skip_nearly_every_search(d, k, searched):
    points, centroids = blobs(np.random.default_rng(2), 5000, d, k, np.float32)
    shard = open_shard(points, None, 1)
    for _ in range(25):
        searched.clear()
        centroids = lloyd_step(shard, centroids)
    assert sum(searched) < 0.25 * len(points)


@BOTH
def test_bounds_outlive_a_few_new_centroids(d, k, searched):
    points, centroids = blobs(np.random.default_rng(3), 5000, d, k, np.float32, spread=0.02)
    shard = open_shard(points, None, 1)
    shard.totals(centroids)
    searched.clear()
    shard.totals(np.concatenate([centroids, points[:3]]))
    assert sum(searched) < 0.25 * len(points)


def test_bounds_in_few_dimensions_outlive_a_few_deletions(searched):
    points, centroids = blobs(np.random.default_rng(4), 5000, 2, 70, np.float32, spread=0.02)
    shard = open_shard(points, None, 1)
    shard.totals(centroids)
    searched.clear()
    shard.totals(np.delete(centroids, [0, 9, 30], axis=0))
    assert sum(searched) < 0.25 * len(points)


@BOTH
def test_an_interrupted_pass_leaves_no_false_bounds(d, k, monkeypatch):
    points, centroids = blobs(np.random.default_rng(5), 500, d, k, np.float32, spread=0.1)
    shard = open_shard(points, None, 1)
    shard.totals(centroids)
    with monkeypatch.context() as patch:
        for search in (direct_search.DirectSearch, matmul_search.MatmulSearch):

            def interrupted(*arguments, call=search.__call__):
                call(*arguments)
                raise KeyboardInterrupt

            patch.setattr(search, "__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            shard.totals(centroids + np.float32(50))
    assert_agrees(shard, points, None, centroids + np.float32(0.2))
