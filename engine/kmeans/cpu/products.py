"""The search for many dimensions: x·c as a matrix product, a cache-sized block at a time."""

import math

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes, shorts, simd
from gputui.engine.kmeans.cpu.centring import TAG, Centroids, centre
from gputui.engine.kmeans.cpu.compiling import (
    Array,
    Labels,
    aligned,
    aligned_copy,
    inlined,
    keep_rolled,
    kernel,
    natural,
)
from gputui.engine.kmeans.cpu.searches import Found, Rounding
from gputui.engine.kmeans.cpu.shorts import Shorts
from gputui.engine.kmeans.cpu.sketches import Sketch, draw
from gputui.engine.kmeans.shards import Matrix

FEWEST = 16
"""Both d and k must fill a vector."""

_BLOCK_BYTES = 384 * 1024
# BLAS repacks the centroids for each block, which too few rows would not repay.
_FEWEST_ROWS = 256
_MOST_SCORE_BYTES = 16 * 1024 * 1024
# The integer product is not blocked, so its centroids must stay in the cache.
_MOST_SHORT_BYTES = 512 * 1024


class ProductSearch:
    def __init__(self, centroids: Matrix) -> None:
        self.centroids, centred, rounded = centre(centroids)
        self._shorts = rounded if rounded and rounded.words.nbytes <= _MOST_SHORT_BYTES else None
        if self._shorts:
            words = self._shorts.words.view(np.int32)
            words = words.reshape(-1, shorts.WIDTH, words.shape[1]).transpose(0, 2, 1)
            self._factors = aligned_copy(words, np.int32).view(np.float32).reshape(-1, shorts.WIDTH)
        else:
            self._factors = np.zeros((centred.shape[1], self.centroids.offsets.size), centred.dtype)
            with np.errstate(all="ignore"):
                np.multiply(centred.T, -2, out=self._factors[:, : len(centred)])

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, found: Found, sketch: Sketch
    ) -> None:
        """Fill in these `rows` of `found`, and of `sketch` as far as it goes. They must ascend.

        Unless empty, `barred` [n] names a centroid that each point may not have.
        """
        centroids, rounded = self.centroids, self._shorts
        d, k, size = points.shape[1], centroids.offsets.size, points.itemsize
        most = max(_BLOCK_BYTES // ((k + d) * size), _FEWEST_ROWS)
        blocks = -(-len(rows) // min(most, _MOST_SCORE_BYTES // (k * size)))
        step = -(-len(rows) // blocks)
        # The integer product reads whole vectors and whole sets of rows, and ignores the excess.
        block = aligned((step + 1, d), points.dtype)
        room, notes = aligned((step, k), points.dtype), np.empty((3, step), points.dtype)
        if rounded:
            half = rounded.words.shape[1]
            words = aligned((step + shorts.ABREAST, half + -half % shorts.WIDTH), np.float32)
        for start in range(0, len(rows), step):
            chosen = rows[start : start + step]
            scores = room[: len(chosen)]
            _centre(points, chosen, centroids, block, notes[0])
            if rounded:
                _multiply(block, words, notes, self._factors, rounded, centroids.error, scores)
            else:
                with np.errstate(all="ignore"):
                    np.matmul(block[: len(chosen)], self._factors, out=scores)
            slack = rounded.slack if rounded else 0.0
            _choose(points, chosen, barred, centroids, scores, slack, notes, found)
            if len(sketch.scales):
                draw(chosen, centroids, scores, notes, sketch)
            exact.measure(points, chosen, centroids.native, found)


@kernel
def _centre(
    points: Matrix, rows: Labels, centroids: Centroids, block: Matrix, norms: Array
) -> None:
    """Copy these rows to `block`, less the origin, and their squared lengths to `norms`."""
    d, width, origin = points.shape[1], lanes.width(points), centroids.origin
    for i in range(len(rows)):
        row, last = rows[i], d - width
        x = simd.subtract(lanes.load(points, row, last), lanes.load(origin, 0, last))
        lanes.store(block, i, last, x)
        squares = simd.multiply(simd.multiply(x, lanes.load(centroids.tail, 0, 0)), x)
        for column in range(0, d & -width, width):
            keep_rolled()
            x = simd.subtract(lanes.load(points, row, column), lanes.load(origin, 0, column))
            lanes.store(block, i, column, x)
            squares = simd.multiply_add(x, x, squares)
        norms[i] = simd.total(squares)


@kernel
def _multiply(
    block: Matrix,
    words: Matrix,
    notes: Matrix,
    tile: Matrix,
    rounded: Shorts,
    error: Rounding,
    scores: Matrix,
) -> None:
    """Fill `scores` as BLAS would, but in integers, and lowered by the slack."""
    half, lengths = rounded.words.shape[1], notes[1]
    unit, slack = lanes.spread(rounded.unit, block), lanes.spread(-rounded.slack, block)
    for i in range(len(scores)):
        lengths[i] = math.sqrt(notes[0, i] + error.absolute)
        scale = lanes.spread(shorts.LENGTH / lengths[i], block)
        for at in range(0, half, shorts.WIDTH):
            keep_rolled()
            low, high = lanes.load(block, i, at), lanes.load(block, i, half + at)
            lanes.store(words, i, at, shorts.pack(low, high, scale, block))
    for first in range(0, len(scores), shorts.ABREAST):
        for column in range(0, scores.shape[1], shorts.WIDTH):
            i = first
            for product in shorts.products(tile, column // shorts.WIDTH * half, words, first, half):
                if i < len(scores):
                    length = lanes.spread(lengths[np.uint64(i)], block)
                    score = simd.multiply_add(shorts.as_floats(product), unit, slack)
                    lanes.store(scores, i, column, simd.multiply(score, length))
                i += 1


@inlined
def _settle(points: Matrix, row: int, doubles: Array, scores: Array, limit: float) -> int:
    """The first of the nearest, among the centroids whose scores are within `limit`."""
    best, label = np.inf, -1
    for rival in range(len(doubles)):
        if scores[rival] <= limit:
            squared = exact.distance(points, row, doubles, rival)
            if squared < best:
                best, label = squared, rival
    return label


@kernel
def _choose(
    points: Matrix,
    rows: Labels,
    barred: Labels,
    centroids: Centroids,
    scores: Matrix,
    slack: float,
    notes: Matrix,
    found: Found,
) -> None:
    """Label `rows` from `scores`, which hold −2x·c less `slack`·‖x‖, and gain the offsets.

    `notes` has ‖x‖² in its first row, and gains the lowest score and a middling one. Each step is
    a loop of its own, so that the processor can work on several points at once.
    """
    width, error, doubles = lanes.width(scores), centroids.error, centroids.doubles
    for i in range(len(rows) if len(barred) else 0):
        keep_rolled()
        scores[i, barred[rows[i]]] = np.inf
    for i in range(len(rows)):
        least = lanes.spread(error.ceiling * 4, scores)
        for at in range(0, scores.shape[1], width):
            keep_rolled()
            score = simd.add(lanes.load(scores, i, at), lanes.load(centroids.offsets, 0, at))
            lanes.store(scores, i, at, score)
            least = simd.minimum(score, least)
        notes[1, i], notes[2, i] = simd.lowest(least), simd.highest(least)
    for i in range(len(rows)):
        row, norm, low = natural(rows[i]), notes[0, i], notes[1, i]
        if not norm + centroids.largest_norm < error.ceiling:
            found.labels[row] = exact.search(
                points, row, doubles, barred[row] if len(barred) else -1
            )
            continue
        # ‖c‖² ≤ 2‖x‖² + 2‖x − c‖² for the leader, so a far-off centroid adds no doubt. The last
        # term is `low + norm` but for the doubt itself, which the extra quarter covers.
        coarse = slack * math.sqrt(norm + error.absolute)
        leader_norm = 1.25 * (4 * norm + 2 * low + 4 * coarse)
        if leader_norm > centroids.largest_norm:
            leader_norm = centroids.largest_norm
        limit = low + 2 * (error.relative * (norm + leader_norm) + error.absolute + coarse)
        tags, within = lanes.spread(0.0, scores), lanes.spread(limit, scores)
        for at in range(0, scores.shape[1], width):
            keep_rolled()
            more = simd.add(tags, lanes.load(centroids.tags, 0, at))
            tags = simd.if_less(within, lanes.load(scores, i, at), tags, more)
        label = int(simd.total(tags)) - TAG
        found.labels[row] = (
            label if label < TAG else _settle(points, row, doubles, scores[i], limit)
        )
