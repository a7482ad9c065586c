import os
import tracemalloc

import numpy as np
import pytest

from gputui.engine.kmeans import KMeans
from gputui.engine.kmeans.cpu import open_shard
from gputui.engine.kmeans.cpu.half import widen
from support.brute_force import answers, blobs, lloyd_step


def halves(n, d, k):
    points, centroids = blobs(np.random.default_rng(0), n, d, k, np.float32)
    return points.astype(np.float16), centroids


def test_every_finite_float16_widens_to_the_bits_that_numpy_gives():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)].reshape(-1, 2)
    assert widen(values).tobytes() == values.astype(np.float32).tobytes()


@pytest.mark.parametrize(("n", "d", "k"), [(150_000, 3, 40), (12_000, 67, 80)])
def test_a_shard_of_float16_answers_as_its_float32_copy_does(n, d, k):
    points, centroids = halves(n, d, k)
    half, single = open_shard(points, None, 3), open_shard(points.astype(np.float32), None, 3)
    for _ in range(3):
        assert answers(half, centroids, n) == answers(single, centroids, n)
        centroids = lloyd_step(single, centroids)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"batch_size": 100}, {"init": None}])
def test_the_estimator_gives_float16_the_results_of_its_float32_copy(options):
    half = halves(600, 5, 6)[0]
    results = []
    for points in (half, half.astype(np.float32), np.asfortranarray(half), half.astype(">f2")):
        given = {"init": points[:6], "metric": "cosine"} if "init" in options else options
        model = KMeans(6, random_state=0, **given).fit(points)
        found = model.cluster_centers_, model.predict(points), model.transform(points)
        results.append((model.inertia_, model.score(points), *(x.tobytes() for x in found)))
    assert len(set(results)) == 1


def test_the_estimator_makes_no_float32_copy_of_float16(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})  # each thread holds a part
    points = halves(200_000, 64, 4)[0]
    model = KMeans(4, init=points[:4], max_iter=2, refine=False).fit(points[:100])
    tracemalloc.start()
    try:
        model.fit(points).predict(points), model.score(points)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < points.nbytes


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_float16_that_is_not_finite_is_refused_with_its_place(value):
    points = np.ones((5, 3), np.float16)
    points[3, 1] = value
    with pytest.raises(ValueError, match="row 3, column 1: not finite"):
        KMeans(1).fit(points)
