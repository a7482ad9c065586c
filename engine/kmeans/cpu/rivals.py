"""Finding the few centroids that a point's sketch no longer rules out, and measuring only those.

They are gathered as pairs of row and column, and measured in batches: taken point by point, their
uneven number would keep the processor waiting on branches that it cannot predict.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes, simd
from gputui.engine.kmeans.cpu.centring import Centroids
from gputui.engine.kmeans.cpu.compiling import Labels, called, inlined, keep_rolled, kernel, natural
from gputui.engine.kmeans.cpu.searches import Found
from gputui.engine.kmeans.cpu.sketches import Sketch
from gputui.engine.kmeans.shards import Matrix

MOST_COLUMNS = 1024
# Measuring one rival costs several times its share of a matrix product, and renews nothing.
_CENTROIDS_PER_RIVAL = 16
# Few enough rows and pairs at a time that their points are still in the cache.
_AT_ONCE = 32
_PAIRS = 256
ROOM_FOR_PAIRS = _PAIRS + MOST_COLUMNS


class Memory(NamedTuple):
    """What is kept of the first rows."""

    sketch: Sketch
    labels: Labels
    """Only a first guess, so any will do."""
    stamps: Labels
    """The number of the set of centroids that each sketch is of, or −1."""

    def of(self, rows: slice) -> "Memory":
        return Memory(self.sketch.of(rows), self.labels[rows], self.stamps[rows])


@inlined
def _gap(points: Matrix, row: int, native: Matrix, label: int, column: int) -> Any:
    return simd.subtract(lanes.load(points, row, column), lanes.load(native, label, column))


@inlined
def _challenge(
    points: Matrix, row: int, centroids: Centroids, rival: int, quick: Any, found: Found
) -> None:
    """Give the point to `rival` if that is nearer. `quick` has the squares of the whole vectors."""
    error, best, rest = centroids.error, found.squares[row], points.shape[1] - lanes.width(points)
    if points.shape[1] & (lanes.width(points) - 1):
        gap = _gap(points, row, centroids.native, rival, rest)
        quick = simd.multiply_add(simd.multiply(gap, lanes.load(centroids.tail, 0, 0)), gap, quick)
    limit = best * (1 + error.relative) + error.absolute
    if simd.total(quick) <= limit and rival != found.labels[row]:
        squared = exact.distance(points, row, centroids.doubles, rival)
        if squared < best or (squared == best and rival < found.labels[row]):
            found.labels[row], found.squares[row] = rival, squared


@inlined
def _unpack(pairs: Labels, i: int, shift: int, last: int) -> tuple[int, int]:
    pair = natural(pairs[np.uint64(i)])
    return pair // MOST_COLUMNS, min(pair % MOST_COLUMNS + shift, last)


@called
def _try_pairs(
    points: Matrix, centroids: Centroids, columns: int, pairs: Labels, count: int, found: Found
) -> None:
    """Measure each pair's point against the centroids of its column, four pairs at a time."""
    width, native, last = lanes.width(points), centroids.native, len(centroids.native) - 1
    # Trying a pair twice does no harm, so the last four are made up with the first.
    pairs[count] = pairs[count + 1] = pairs[count + 2] = pairs[0]
    for shift in range(0, last + 1, columns):
        for i in range(0, count, 4):
            r0, l0 = _unpack(pairs, i, shift, last)
            r1, l1 = _unpack(pairs, i + 1, shift, last)
            r2, l2 = _unpack(pairs, i + 2, shift, last)
            r3, l3 = _unpack(pairs, i + 3, shift, last)
            s0 = s1 = s2 = s3 = lanes.spread(0.0, points)
            for at in range(0, points.shape[1] & -width, width):
                keep_rolled()
                g0, g1 = _gap(points, r0, native, l0, at), _gap(points, r1, native, l1, at)
                g2, g3 = _gap(points, r2, native, l2, at), _gap(points, r3, native, l3, at)
                s0, s1 = simd.multiply_add(g0, g0, s0), simd.multiply_add(g1, g1, s1)
                s2, s3 = simd.multiply_add(g2, g2, s2), simd.multiply_add(g3, g3, s3)
            _challenge(points, r0, centroids, l0, s0, found)
            _challenge(points, r1, centroids, l1, s1, found)
            _challenge(points, r2, centroids, l2, s2, found)
            _challenge(points, r3, centroids, l3, s3, found)


@kernel
def sift(
    points: Matrix,
    centroids: Centroids,
    memory: Memory,
    drifts: Matrix,
    stamp: int,
    found: Found,
    rows: Labels,
    unsure: Labels,
    pairs: Labels,
) -> int:
    """Correct the guesses in `found` that have few rivals. List the other rows, and count them."""
    error, sketch, columns = centroids.error, memory.sketch, drifts.shape[1]
    width, most = lanes.width(drifts), max(columns // _CENTROIDS_PER_RIVAL, 4)
    alone = len(centroids.native) <= columns
    count = filled = 0
    for row in range(len(memory.labels)):
        if row % _AT_ONCE == 0:
            exact.measure(points, rows[row : row + _AT_ONCE], centroids.native, found)
        age, guess = stamp - memory.stamps[row], natural(found.labels[row])
        limit = found.squares[row] * (1 + error.relative) + error.absolute
        unsure[np.uint64(count)] = row
        if memory.stamps[row] < 0 or age >= len(drifts) or not limit < error.ceiling:
            count += 1
            continue
        base = lanes.spread(sketch.scales[row, 0], drifts)
        step = lanes.spread(sketch.scales[row, 1], drifts)
        own, end = lanes.spread(math.sqrt(limit), drifts), filled
        for word in range(0, columns, 64):
            bits = 0
            lanes.prefetch(sketch.levels, row + _AT_ONCE, word)
            for at in range(word, min(word + 64, columns), width):
                keep_rolled()
                levels = lanes.load_bytes(sketch.levels, row, at, drifts)
                was = simd.multiply_add(levels, step, base)
                reach = simd.add(own, lanes.load(drifts, age, at))
                bits |= simd.at_most(was, simd.multiply(reach, reach)) << (at - word)
            # The guess is no rival, unless it shares its column with other centroids.
            bits &= ~(natural(alone and guess & -64 == word) << (guess & 63))
            at, end = end, end + simd.count_bits(bits)
            # Writing four pairs whatever the count spares a branch. `end` leaves out the false.
            while end - filled <= most:
                for extra in range(4):
                    pairs[np.uint64(at + extra)] = row * MOST_COLUMNS + word + simd.first_bit(bits)
                    bits &= bits - 1
                at += 4
                if not bits:
                    break
        count += end - filled > most
        filled = filled if end - filled > most else end
        if filled >= _PAIRS:
            _try_pairs(points, centroids, columns, pairs, filled, found)
            filled = 0
    _try_pairs(points, centroids, columns, pairs, filled, found)
    return count
