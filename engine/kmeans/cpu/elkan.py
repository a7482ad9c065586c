"""Bounds for many dimensions: one for each point and centroid (C. Elkan), in a byte.

With many dimensions all centroids are about equally far, so one bound for them all seldom holds.
A search leaves a `Sketch` of a point's distances, stamped with the set of centroids it saw. Later,
a centroid can be nearer than sketched by no more than it lies from its place in that set (J. Newling
and F. Fleuret). The few that may have passed the point's own are measured; if they are many, the
point is searched again. Sketches are never updated, so no rounding builds up in them, and any
change of centroids is safe: at worst it makes rivals of them all.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes, simd
from gputui.engine.kmeans.cpu.compiling import Array, Labels, aligned, inlined, keep_rolled, kernel
from gputui.engine.kmeans.cpu.products import FEWEST, Centroids, ProductSearch, Sketch
from gputui.engine.kmeans.cpu.searches import NONE_BARRED, Found, Sweep, bounds_budget, every_row
from gputui.engine.kmeans.cpu.threads import serial_blas
from gputui.engine.kmeans.shards import Matrix

_MOST_SETS = 32
_MOST_COLUMNS = 1024
_PAIRS = 256
_AT_ONCE = 32
# Measuring one rival costs several times its share of a matrix product, and renews nothing.
_CENTROIDS_PER_RIVAL = 8


class Memory(NamedTuple):
    """What is kept of the first rows."""

    sketch: Sketch
    labels: Labels
    """Only a first guess, so any will do."""
    stamps: Labels
    """The number of the set of centroids that each sketch is of, or −1."""

    def of(self, rows: slice) -> "Memory":
        return Memory(self.sketch.of(rows), self.labels[rows], self.stamps[rows])


class Elkan:
    def __init__(self, points: Matrix) -> None:
        self._points = points
        self._memory = self._allocate(0, FEWEST)
        self._sets: deque[Matrix] = deque()
        """Recent sets of centroids, the newest first."""
        self._stamp = 0

    @contextmanager
    def sweep(self, centroids: Matrix, remember: bool) -> Iterator[Sweep]:
        search = ProductSearch(centroids)
        if remember:
            self._admit(search.centroids.native)
        drifts = aligned((len(self._sets), self._memory.sketch.levels.shape[1]), centroids.dtype)
        for old, row in zip(self._sets, drifts, strict=True):
            _measure_drift(old, search.centroids, row)
        with serial_blas():
            yield _Sweep(self._points, search, self._memory, drifts, self._stamp, remember)

    def _admit(self, centroids: Matrix) -> None:
        """Make these the newest set, and fit the memory to their number."""
        n, k, budget = len(self._points), len(centroids), bounds_budget(self._points)
        overhead = 8 + 2 * self._points.itemsize
        # Where a byte for each centroid is too much, several centroids share one.
        columns = min(k + -k % FEWEST, (budget // n - overhead) // FEWEST * FEWEST, _MOST_COLUMNS)
        columns = max(columns, FEWEST)
        present = self._memory.sketch.levels.shape[1]
        if not self._sets or not columns / 2 < present < columns * 2:
            self._memory = self._allocate(min(n, budget // (columns + overhead)), columns)
            self._sets.clear()
        if not (self._sets and np.array_equal(self._sets[0], centroids)):
            self._stamp += 1
            self._sets.appendleft(centroids)
        while len(self._sets) > min(max(budget // (5 * centroids.nbytes), 2), _MOST_SETS):
            self._sets.pop()

    def _allocate(self, rows: int, columns: int) -> Memory:
        sketch = Sketch(aligned((rows, columns), np.uint8), np.empty((rows, 2), self._points.dtype))
        return Memory(sketch, np.zeros(rows, np.int32), np.full(rows, -1, np.int32))


class _Sweep(NamedTuple):
    points: Matrix
    search: ProductSearch
    memory: Memory
    drifts: Matrix
    stamp: int
    remember: bool

    @property
    def doubles(self) -> Array:
        return self.search.centroids.doubles

    def nearest(self, part: slice) -> Found:
        points, memory = self.points[part], self.memory.of(part)
        found, rows = Found.room_for(points), every_row(points)
        kept = len(memory.labels)
        if kept and memory.stamps.max() > max(self.stamp - len(self.drifts), -1):
            centroids = self.search.centroids
            np.minimum(memory.labels, len(centroids.native) - 1, out=found.labels[:kept])
            unsure, pairs = np.empty(kept, np.int32), np.empty(2 * _PAIRS + 8, np.int32)
            count = _sift(
                points,
                centroids,
                memory,
                self.drifts,
                self.stamp,
                found,
                rows[:kept],
                unsure,
                pairs,
            )
            rows = np.concatenate([unsure[:count], rows[kept:]])
        unsure = rows[: len(rows) - (len(points) - kept)]
        if not (self.remember and kept):
            if len(rows):
                self.search(points, rows, NONE_BARRED, found, memory.sketch.of(slice(0)))
            return found
        memory.stamps[unsure] = -1  # until their sketches are whole, should this be cut short
        if len(rows):
            self.search(points, rows, NONE_BARRED, found, memory.sketch)
        memory.stamps[unsure] = self.stamp
        memory.labels[:] = found.labels[:kept]
        return found

    def second_nearest(self, part: slice, nearest: Labels) -> Found:
        points = self.points[part]
        found, rows = Found.room_for(points), every_row(points)
        self.search(points, rows, nearest, found, self.memory.sketch.of(slice(0)))
        return found


@kernel
def _measure_drift(old: Matrix, centroids: Centroids, drifts: Array) -> None:
    """For each column of a sketch, how far its centroids can be from their places in `old`."""
    error = centroids.error
    for column in range(len(drifts)):
        most = 0.0
        for index in range(column, len(centroids.doubles), len(drifts)):
            squared = np.inf
            if index < len(old):
                squared = exact.distance(old, index, centroids.doubles, index)
            most = squared if squared > most else most
        drifts[column] = math.sqrt(most * (1 + error.relative) + error.absolute)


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
    if (
        simd.total(quick) <= best * (1 + error.relative) + error.absolute
        and rival != found.labels[row]
    ):
        squared = exact.distance(points, row, centroids.doubles, rival)
        if squared < best or (squared == best and rival < found.labels[row]):
            found.labels[row], found.squares[row] = rival, squared


@inlined
def _unpack(pairs: Labels, i: int, shift: int, last: int) -> tuple[int, int]:
    pair = np.int64(np.uint32(pairs[np.uint64(i)]))
    return pair // _MOST_COLUMNS, min(pair % _MOST_COLUMNS + shift, last)


@kernel
def _try_pairs(
    points: Matrix, centroids: Centroids, columns: int, pairs: Labels, count: int, found: Found
) -> None:
    """Measure each pair's point against the centroids of its column, four pairs at a time."""
    width, native, last = lanes.width(points), centroids.native, len(centroids.native) - 1
    pairs[count] = pairs[count + 1] = pairs[count + 2] = pairs[0]
    for shift in range(0, last + 1, columns):
        for i in range(0, count, 4):
            (r0, l0), (r1, l1) = _unpack(pairs, i, shift, last), _unpack(pairs, i + 1, shift, last)
            (r2, l2), (r3, l3) = (
                _unpack(pairs, i + 2, shift, last),
                _unpack(pairs, i + 3, shift, last),
            )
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
def _sift(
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
    width, most = lanes.width(drifts), columns // _CENTROIDS_PER_RIVAL
    alone = len(centroids.native) <= columns
    count = filled = 0
    for row in range(len(memory.labels)):
        if row % _AT_ONCE == 0:
            exact.measure(points, rows[row : row + _AT_ONCE], centroids.native, found)
        age, guess = stamp - memory.stamps[row], np.int64(found.labels[row])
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
                was = simd.multiply_add(
                    lanes.load_bytes(sketch.levels, row, at, drifts), step, base
                )
                reach = simd.add(own, lanes.load(drifts, age, at))
                bits |= simd.at_most(was, simd.multiply(reach, reach)) << (at - word)
            bits &= ~(np.int64(alone and guess & -64 == word) << (guess & 63))
            at, end = end, end + simd.count_bits(bits)
            while end - filled <= most:
                for extra in range(4):
                    pairs[np.uint64(at + extra)] = row * _MOST_COLUMNS + word + simd.first_bit(bits)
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
