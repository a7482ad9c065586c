import os

import numpy as np
import pytest

from gputui.engine.kmeans import KMeans
from gputui.engine.kmeans.cpu.online_clusters import OnlineClusters
from gputui.engine.kmeans.cpu.sample import Sample
from support.blobs import blobs, missed, squared_distances


def seeds(points, k, sample_weight=None, **arguments):
    model = KMeans(k, init="hartigan", max_iter=0, refine=False, random_state=0, **arguments)
    return model.fit(points, sample_weight=sample_weight)


def online(points, weights, first_members):
    sample = Sample(points.__getitem__, np.arange(len(points)), weights)
    return sample, OnlineClusters(sample, np.array(first_members))


def test_a_point_leaves_its_nearest_centroid_when_that_lowers_the_inertia():
    # With 2 beside 0, both are 1 from their mean, and 3.2 is further. Yet 2 belongs with 3.2.
    sample, clusters = online(np.array([[0.0], [3.2], [2.0]]), np.ones(3), [2, 1])
    clusters.visit(0, 3)
    np.testing.assert_allclose(sample.restore(clusters.centroids), [[1.0], [3.2]], atol=1e-6)
    clusters.visit(0, 3)
    np.testing.assert_allclose(sample.restore(clusters.centroids), [[0.0], [2.6]], atol=1e-6)


@pytest.mark.parametrize("width", [3, 45])
def test_visits_end_where_no_single_move_gains_and_centroids_are_weighted_means(width):
    random = np.random.default_rng(0)
    points, weights = random.normal(size=(300, width)), random.uniform(0.2, 5, 300)
    sample, clusters = online(points, weights, range(20))
    for _ in range(60):
        clusters.visit(0, 300)
    labels, centroids = clusters._labels, sample.restore(clusters.centroids)
    shares = (labels == np.arange(20)[:, None]) * weights
    sizes = shares.sum(axis=1)
    np.testing.assert_allclose(centroids, shares @ points / sizes[:, None], atol=1e-4)
    squares, rows = squared_distances(points, centroids), np.arange(300)
    joining = squares * sizes / (sizes + weights[:, None])
    joining[rows, labels] = np.inf
    leaving = squares[rows, labels] * sizes[labels] / np.maximum(sizes[labels] - weights, 1e-3)
    assert (joining.min(axis=1) > 0.998 * leaving).all()


def test_a_proposed_split_gains_what_it_says():
    points, _ = blobs(4, 30, 2)
    _, clusters = online(points.astype(np.float32), np.ones(120), [0, 1])
    clusters.visit(0, 120)
    splits, scale = clusters.propose_splits(np.random.default_rng(0)), clusters._sample._scale

    def inertia(rows):
        return np.square(points[rows] - points[rows].mean(axis=0)).sum() * scale**2

    for rows, gain in zip(splits.members, splits.gains, strict=True):
        side = splits.leaving[rows]
        expected = inertia(rows) - inertia(rows[side]) - inertia(rows[~side])
        assert gain == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.astype(np.float32),
        lambda x: (x * 1e-25).astype(np.float32),
        lambda x: x * 1e100,
        lambda x: x + 1e9,
    ],
    ids=["plain", "tiny", "huge", "far"],
)
def test_the_seeds_alone_find_every_cluster_at_any_scale(change):
    points, centres = blobs(60, 50, 2)
    assert missed(seeds(change(points), 60).cluster_centers_, change(centres)) == 0


def test_in_many_dimensions_the_seeds_beat_the_best_of_five_runs_of_lloyd():
    points = np.random.default_rng(0).normal(size=(3000, 64)).astype(np.float32)
    lloyd = KMeans(100, init="k-means++", n_init=5, refine=False, random_state=0).fit(points)
    assert seeds(points, 100).inertia_ < lloyd.inertia_


def test_mini_batches_build_on_the_seeds_and_do_not_replace_them():
    points = np.random.default_rng(0).normal(size=(3000, 64)).astype(np.float32)
    model = KMeans(100, init="hartigan", batch_size=200, max_iter=5, refine=False, random_state=0)
    assert model.fit(points).inertia_ < 1.01 * seeds(points, 100).inertia_


def test_a_few_far_points_among_more_than_the_sample_get_a_centroid():
    points, _ = blobs(16, 12_000, 2)
    points[:3] += 1e5
    assert seeds(points, 17, preset="quick").cluster_centers_.max() > 9e4


def test_rows_of_no_weight_attract_no_centroid():
    points, _ = blobs(4, 100, 2)
    left = points[:, 0] < 5
    assert seeds(points, 6, sample_weight=left).cluster_centers_[:, 0].max() < 5


def test_points_whose_weights_are_too_small_for_float32_still_join_their_nearest_cluster():
    points = np.array([[0.0], [10.0], [20.0], [11.0], [19.0]])
    _, clusters = online(points, np.array([1, 1e-60, 1e-60, 1e-60, 1e-60]), [0, 1, 2])
    clusters.visit(0, 5)
    assert clusters._labels.tolist() == [0, 1, 2, 1, 2]
    assert np.isfinite(clusters.utilities()).all()


@pytest.mark.parametrize("k", [1, 2, 7])
def test_as_few_distinct_points_as_clusters_are_fitted_exactly(k):
    points = np.repeat(np.arange(k, dtype=float)[:, None], 40, axis=0)
    assert KMeans(k, init="hartigan", random_state=0).fit(points).inertia_ == pytest.approx(0)


def test_the_number_of_cores_does_not_change_the_seeds(monkeypatch):
    points, found = np.random.default_rng(0).normal(size=(5000, 40)).astype(np.float32), []
    for cores in (1, 5):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: set(range(cores)))
        found.append(seeds(points, 50).cluster_centers_)
    assert np.array_equal(*found)
