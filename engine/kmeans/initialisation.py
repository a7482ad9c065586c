"""Picks the initial centroids, by greedy k-means++ or at random."""

import math

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.jit import cached
from gputui.engine.kmeans.shards import Matrix, Vector
from gputui.engine.kmeans.towers import ShardedPoints

_MAX_SAMPLE_ROWS = 2**17
_MAX_SAMPLE_CELLS = 2**23
_MIN_ROWS_PER_CLUSTER = 16


def random_rows(sharded: ShardedPoints, k: int, random: np.random.Generator) -> Matrix:
    """Returns [k, d]: points drawn by weight, without replacement."""
    weights = sharded.weights
    probabilities = None if weights is None else weights / weights.sum()
    return sharded.take(random.choice(sharded.n_points, k, replace=False, p=probabilities))


def kmeans_plus_plus(sharded: ShardedPoints, k: int, random: np.random.Generator) -> Matrix:
    """Returns [k, d] by greedy k-means++ (Arthur and Vassilvitskii), with 2 + ln k trials each.

    It uses all the points if they are few, and otherwise a weighted sample.
    """
    trials = 2 + int(math.log(k))
    rows, weights = representative_rows(sharded, _seeding_rows(sharded, k), k, random)
    return _greedy_select(sharded.take(rows), weights, k, trials, random)


def representative_rows(
    sharded: ShardedPoints, size: int, coarse_k: int, random: np.random.Generator
) -> tuple[NDArray[np.intp], Vector]:
    """Returns about `size` rows, or all if there are no more, and the weights that they stand for.

    A uniform sample would miss a small cluster that lies far out. So it only gives `coarse_k`
    centroids, and the real sample favours the points that are far from those.
    """
    if sharded.n_points <= size:
        rows = np.arange(sharded.n_points)
        return rows, sharded.weights_of(rows, len(rows))
    count = min(size, _seeding_rows(sharded, coarse_k)) // 4
    uniform = sharded.take(np.sort(random.integers(sharded.n_points, size=count)))
    coarse = _greedy_select(uniform, np.ones(len(uniform)), coarse_k, 1, random)
    return _importance_sample(sharded, coarse, size, random)


def _seeding_rows(sharded: ShardedPoints, k: int) -> int:
    most = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // sharded.n_dims)
    return int(max(most, _MIN_ROWS_PER_CLUSTER * k))


def _importance_sample(
    sharded: ShardedPoints, coarse: Matrix, size: int, random: np.random.Generator
) -> tuple[NDArray[np.intp], Vector]:
    """Draws about `size` rows, and returns them with weights that make them represent all rows.

    A third are drawn by weight, a third by error, and a third evenly from each coarse cluster.
    """
    result = sharded.run_pass(coarse)
    sizes = result.totals.weights
    by_cluster = 1 / (np.count_nonzero(sizes) * np.where(sizes > 0, sizes, math.inf))
    by_weight, by_error = 1 / sizes.sum(), 1 / (result.inertia or math.inf)
    rows, weights = [], []
    for piece, labels, distances in sharded.nearest(coarse):
        piece_weights = sharded.weights_of(piece, len(distances))
        shares = piece_weights * (by_weight + distances * by_error + by_cluster[labels])
        probabilities = np.minimum(size / 3 * shares, 1)
        drawn = np.flatnonzero(random.random(len(probabilities)) < probabilities)
        rows.append(piece.start + drawn)
        weights.append(piece_weights[drawn] / probabilities[drawn])
    return np.concatenate(rows), np.concatenate(weights)


def _greedy_select(
    points: Matrix, weights: Vector, k: int, trials: int, random: np.random.Generator
) -> Matrix:
    """Picks k of `points` [n, d], each the best of `trials` drawn in proportion to their error."""
    columns = _magnified(np.array(points.T, order="C"))
    errors = np.full(len(points), np.inf, points.dtype)
    trial_errors = np.empty((trials, len(points)), points.dtype)
    chosen: list[int] = []
    weighted_errors = weights
    for _ in range(k):
        cumulative = np.cumsum(weighted_errors)
        draws = random.random(trials if chosen else 1) * cumulative[-1]
        # Where no error is left, any row will do: Lloyd moves a centroid that gets no points.
        candidates = np.minimum(np.searchsorted(cumulative, draws, "right"), len(points) - 1)
        centres = np.ascontiguousarray(columns[:, candidates].T)
        best = int(np.argmin(_score_candidates(columns, centres, errors, weights, trial_errors)))
        errors[:] = trial_errors[best]
        weighted_errors = weights * errors
        chosen.append(candidates[best])
    return points[chosen]


def _magnified(columns: Matrix) -> Matrix:
    """Scales `columns` [d, n] up in place if their spread is small, lest the squares underflow.

    The factor is a power of two, so the same points are picked as in exact arithmetic.
    """
    spans = np.ptp(columns, axis=1)
    exponent = math.frexp(spans.max())[1]
    if exponent < 0:
        columns[spans == 0] = 0  # a constant column adds nothing to a distance, and might overflow
        np.ldexp(columns, -exponent, out=columns)
    return columns


@cached(fastmath={"reassoc", "contract"})
def _score_candidates(
    columns: Matrix, candidates: Matrix, errors: Matrix, weights: Vector, trial_errors: Matrix
) -> Vector:
    """Returns [trials]: the inertia if each of `candidates` [trials, d] were added.

    `columns` [d, n] is the points, transposed, and `errors` [n] their squared distances so far.
    `trial_errors` [trials, n] receives those distances with each candidate added.
    """
    width, count = columns.shape
    inertias = np.zeros(len(candidates))
    block = 512  # points at a time, so that each candidate finds them in the cache
    for start in range(0, count, block):
        stop = min(start + block, count)
        for trial in range(len(candidates)):
            squares = trial_errors[trial, start:stop]
            for i in range(len(squares)):
                squares[i] = 0
            for axis in range(width):
                column, centre = columns[axis, start:stop], candidates[trial, axis]
                for i in range(len(squares)):
                    difference = column[i] - centre
                    squares[i] += difference * difference
            before, weight, total = errors[start:stop], weights[start:stop], 0.0
            for i in range(len(squares)):
                squares[i] = min(squares[i], before[i])
                total += weight[i] * squares[i]
            inertias[trial] += total
    return inertias
