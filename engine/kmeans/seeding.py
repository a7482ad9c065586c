"""First centroids: greedy k-means++, or random rows."""

import math

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.jit import cached
from gputui.engine.kmeans.shards import Matrix, Vector
from gputui.engine.kmeans.towers import ShardedPoints

_MOST_ROWS = 2**17
_MOST_CELLS = 2**23
_FEWEST_ROWS_A_CLUSTER = 16


def random_rows(towers: ShardedPoints, k: int, random: np.random.Generator) -> Matrix:
    """k rows, none drawn twice."""
    weights = towers.weights
    chances = None if weights is None else weights / weights.sum()
    return towers.take(random.choice(towers.count, k, replace=False, p=chances))


def plus_plus(towers: ShardedPoints, k: int, random: np.random.Generator) -> Matrix:
    """Greedy k-means++: on all the points where they are few, and else on a weighted sample."""
    trials = 2 + int(math.log(k))
    size = max(min(_MOST_ROWS, _MOST_CELLS // towers.width), _FEWEST_ROWS_A_CLUSTER * k)
    if towers.count <= size:
        rows = np.arange(towers.count)
        return _choose(towers.take(rows), towers.weights_of(rows, len(rows)), k, trials, random)

    # A uniform sample would miss a small cluster that lies far out. So it only gives rough
    # centroids, and the real sample favours the points that those serve worst.
    uniform = towers.take(np.sort(random.integers(towers.count, size=size // 4)))
    rough = _choose(uniform, np.ones(len(uniform)), k, 1, random)
    rows, weights = _by_importance(towers, rough, size, random)
    return _choose(towers.take(rows), weights, k, trials, random)


def _by_importance(
    towers: ShardedPoints, rough: Matrix, size: int, random: np.random.Generator
) -> tuple[NDArray[np.intp], Vector]:
    """About `size` rows, weighted to stand for all.

    A third are drawn by weight, a third by error, and a third evenly from each rough cluster.
    """
    sweep = towers.sweep(rough)
    sizes = sweep.totals.weights
    by_cluster = 1 / (np.count_nonzero(sizes) * np.where(sizes > 0, sizes, math.inf))
    by_weight, by_error = 1 / sizes.sum(), 1 / (sweep.inertia or math.inf)
    rows, weights = [], []
    for piece, labels, distances in towers.nearest(rough):
        own = towers.weights_of(piece, len(distances))
        shares = own * (by_weight + distances * by_error + by_cluster[labels])
        chances = np.minimum(size / 3 * shares, 1)
        drawn = np.flatnonzero(random.random(len(chances)) < chances)
        rows.append(piece.start + drawn)
        weights.append(own[drawn] / chances[drawn])
    return np.concatenate(rows), np.concatenate(weights)


def _choose(
    points: Matrix, weights: Vector, k: int, trials: int, random: np.random.Generator
) -> Matrix:
    """Each centroid is the best of `trials` points, drawn in proportion to their error."""
    columns = np.ascontiguousarray(points.T)
    errors = np.full(len(points), np.inf, points.dtype)
    tried = np.empty((trials, len(points)), points.dtype)
    chosen: list[int] = []
    odds = weights
    for _ in range(k):
        edges = np.cumsum(odds)
        draws = random.random(trials if chosen else 1) * edges[-1]
        # Where no error is left, any row will do: Lloyd moves a centroid that gets no points.
        candidates = np.minimum(np.searchsorted(edges, draws, "right"), len(points) - 1)
        best = int(np.argmin(_try(columns, points[candidates], errors, weights, tried)))
        errors[:] = tried[best]
        odds = weights * errors
        chosen.append(candidates[best])
    return points[chosen]


@cached(fastmath={"reassoc", "contract"})
def _try(
    columns: Matrix, candidates: Matrix, errors: Matrix, weights: Vector, tried: Matrix
) -> Vector:
    """The inertia with each candidate added. Row t of `tried` gets each point's error then."""
    width, count = columns.shape
    inertias = np.zeros(len(candidates))
    block = 512  # points at a time, so that each candidate finds them in the cache
    for start in range(0, count, block):
        stop = min(start + block, count)
        for trial in range(len(candidates)):
            own = tried[trial, start:stop]
            for i in range(len(own)):
                own[i] = 0
            for axis in range(width):
                column, centre = columns[axis, start:stop], candidates[trial, axis]
                for i in range(len(own)):
                    gap = column[i] - centre
                    own[i] += gap * gap
            before, weight, total = errors[start:stop], weights[start:stop], 0.0
            for i in range(len(own)):
                own[i] = min(own[i], before[i])
                total += weight[i] * own[i]
            inertias[trial] += total
    return inertias
