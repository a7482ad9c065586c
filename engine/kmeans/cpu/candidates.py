"""Finds the few centroids that a point's Elkan bounds no longer rule out, and measures them.

These candidates are collected as pairs of row and group, and measured in batches. Taken point by
point, their uneven number would cause branches that the processor cannot predict.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact, simd, vectors
from gputui.engine.kmeans.cpu.assignment import Assignment
from gputui.engine.kmeans.cpu.centred_centroids import CentredCentroids
from gputui.engine.kmeans.cpu.compiler import (
    Labels,
    inlined,
    kernel,
    no_unroll,
    nonnegative,
    subroutine,
)
from gputui.engine.kmeans.cpu.quantised_bounds import BASE, STEP, QuantisedBounds
from gputui.engine.kmeans.shards import Matrix

MAX_GROUPS = 1024
# Measuring one candidate costs several times its share of a matrix product, and renews no bound.
_CENTROIDS_PER_CANDIDATE = 16
# Batches are small enough that their points are still in the cache when they are measured.
_BATCH_ROWS = 32
_BATCH_PAIRS = 256
PAIRS_CAPACITY = _BATCH_PAIRS + MAX_GROUPS


class BoundsCache(NamedTuple):
    """What `Elkan` keeps between passes, for as many of the first rows as the budget allows."""

    bounds: QuantisedBounds
    labels: Labels
    """Each row's last label. It is only a first guess, so any value is safe."""
    versions: Labels
    """The version of the centroids that each row's bounds were computed for, or −1."""

    def select(self, rows: slice) -> "BoundsCache":
        return BoundsCache(self.bounds.select(rows), self.labels[rows], self.versions[rows])


@inlined
def _difference(points: Matrix, row: int, values: Matrix, label: int, column: int) -> Any:
    return simd.subtract(vectors.load(points, row, column), vectors.load(values, label, column))


@inlined
def _reassign_if_nearer(
    points: Matrix,
    row: int,
    centroids: CentredCentroids,
    candidate: int,
    squares: Any,
    assignment: Assignment,
) -> None:
    """Moves the point to `candidate` if that is nearer. `squares` lacks the tail columns."""
    error, best, tail_start = (
        centroids.error,
        assignment.squares[row],
        points.shape[1] - vectors.width(points),
    )
    if points.shape[1] & (vectors.width(points) - 1):
        difference = _difference(points, row, centroids.values, candidate, tail_start)
        squares = simd.multiply_add(
            simd.multiply(difference, vectors.load(centroids.tail, 0, 0)), difference, squares
        )
    limit = best * (1 + error.relative) + error.absolute
    if simd.total(squares) <= limit and candidate != assignment.labels[row]:
        squared = exact.distance(points, row, centroids.doubles, candidate)
        if squared < best or (squared == best and candidate < assignment.labels[row]):
            assignment.labels[row], assignment.squares[row] = candidate, squared


@inlined
def _unpack(pairs: Labels, i: int, shift: int, last: int) -> tuple[int, int]:
    pair = nonnegative(pairs[np.uint64(i)])
    return pair // MAX_GROUPS, min(pair % MAX_GROUPS + shift, last)


@subroutine
def _measure_pairs(
    points: Matrix,
    centroids: CentredCentroids,
    groups: int,
    pairs: Labels,
    count: int,
    assignment: Assignment,
) -> None:
    """Measures each pair's point against the centroids of its group, four pairs at a time."""
    width, values, last = vectors.width(points), centroids.values, len(centroids.values) - 1
    # Measuring a pair twice does no harm, so the first pair pads the count to a multiple of four.
    pairs[count] = pairs[count + 1] = pairs[count + 2] = pairs[0]
    for shift in range(0, last + 1, groups):
        for i in range(0, count, 4):
            r0, l0 = _unpack(pairs, i, shift, last)
            r1, l1 = _unpack(pairs, i + 1, shift, last)
            r2, l2 = _unpack(pairs, i + 2, shift, last)
            r3, l3 = _unpack(pairs, i + 3, shift, last)
            s0 = s1 = s2 = s3 = vectors.broadcast(0.0, points)
            for at in range(0, points.shape[1] & -width, width):
                no_unroll()
                g0, g1 = (
                    _difference(points, r0, values, l0, at),
                    _difference(points, r1, values, l1, at),
                )
                g2, g3 = (
                    _difference(points, r2, values, l2, at),
                    _difference(points, r3, values, l3, at),
                )
                s0, s1 = simd.multiply_add(g0, g0, s0), simd.multiply_add(g1, g1, s1)
                s2, s3 = simd.multiply_add(g2, g2, s2), simd.multiply_add(g3, g3, s3)
            _reassign_if_nearer(points, r0, centroids, l0, s0, assignment)
            _reassign_if_nearer(points, r1, centroids, l1, s1, assignment)
            _reassign_if_nearer(points, r2, centroids, l2, s2, assignment)
            _reassign_if_nearer(points, r3, centroids, l3, s3, assignment)


@kernel
def check_bounds(
    points: Matrix,
    centroids: CentredCentroids,
    cache: BoundsCache,
    drifts: Matrix,
    version: int,
    assignment: Assignment,
    rows: Labels,
    to_search: Labels,
    pairs: Labels,
) -> int:
    """Corrects the guessed labels in `assignment` for the rows that have few candidates.

    It lists the other rows in `to_search`, and returns their number. `drifts[age, group]` is
    how far that group of centroids has moved in the last `age` versions. `pairs` is scratch space.
    """
    error, bounds, groups = centroids.error, cache.bounds, drifts.shape[1]
    width, max_candidates = vectors.width(drifts), max(groups // _CENTROIDS_PER_CANDIDATE, 4)
    one_per_group = len(centroids.values) <= groups
    count = n_pairs = 0
    for row in range(len(cache.labels)):
        if row % _BATCH_ROWS == 0:
            exact.measure(points, rows[row : row + _BATCH_ROWS], centroids.values, assignment)
        age, guess = version - cache.versions[row], nonnegative(assignment.labels[row])
        limit = assignment.squares[row] * (1 + error.relative) + error.absolute
        to_search[np.uint64(count)] = row
        if cache.versions[row] < 0 or age >= len(drifts) or not limit < error.ceiling:
            count += 1
            continue
        base = vectors.broadcast(bounds.scales[row, BASE], drifts)
        step = vectors.broadcast(bounds.scales[row, STEP], drifts)
        upper, end = vectors.broadcast(math.sqrt(limit), drifts), n_pairs
        for word in range(0, groups, 64):
            bits = 0
            vectors.prefetch(bounds.levels, row + _BATCH_ROWS, word)
            for at in range(word, min(word + 64, groups), width):
                no_unroll()
                levels = vectors.load_bytes(bounds.levels, row, at, drifts)
                lower = simd.multiply_add(levels, step, base)
                threshold = simd.add(upper, vectors.load(drifts, age, at))
                bits |= simd.at_most(lower, simd.multiply(threshold, threshold)) << (at - word)
            # The guess is not a candidate, unless it shares its group with other centroids.
            bits &= ~(nonnegative(one_per_group and guess & -64 == word) << (guess & 63))
            at, end = end, end + simd.count_bits(bits)
            # Always writing four pairs avoids a branch. The surplus lies beyond `end`.
            while end - n_pairs <= max_candidates:
                for extra in range(4):
                    pairs[np.uint64(at + extra)] = row * MAX_GROUPS + word + simd.first_bit(bits)
                    bits &= bits - 1
                at += 4
                if not bits:
                    break
        count += end - n_pairs > max_candidates
        n_pairs = n_pairs if end - n_pairs > max_candidates else end
        if n_pairs >= _BATCH_PAIRS:
            _measure_pairs(points, centroids, groups, pairs, n_pairs, assignment)
            n_pairs = 0
    _measure_pairs(points, centroids, groups, pairs, n_pairs, assignment)
    return count
