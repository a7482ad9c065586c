"""A first search in 16-bit integers, which leaves to `direct` only the points it is unsure of."""

import numpy as np

from gputui.engine.kmeans.cpu import lanes, shorts, simd, tiles
from gputui.engine.kmeans.cpu.centring import Centroids, centre
from gputui.engine.kmeans.cpu.compiling import (
    Array,
    Labels,
    inlined,
    keep_rolled,
    kernel,
    natural,
)
from gputui.engine.kmeans.cpu.direct import LABEL, OTHERS, DirectSearch, hand_out
from gputui.engine.kmeans.cpu.shorts import ABREAST, WIDTH, Shorts
from gputui.engine.kmeans.shards import Matrix

# Where most of the first rows are left in doubt, as in tight clusters, the rest are not tried.
_TRIAL = 256


class RoughSearch(DirectSearch):
    def __init__(self, centroids: Matrix) -> None:
        super().__init__(centroids)
        self._centroids, _, self._shorts = centre(centroids)

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, labels: Labels, bounds: Array
    ) -> None:
        if self._shorts and not len(barred):
            left = np.empty_like(rows)
            given = (points, rows, labels, bounds, self._centroids, self._shorts)
            rows = left[: _search(*given, *tiles.room(points), left)]
        if len(rows):
            super().__call__(points, rows, barred, labels, bounds)


@inlined
def _rank(tile: Matrix, group: int, centroids: Centroids, rounded: Shorts, ranks: Matrix) -> None:
    """Fill one group's columns of `ranks`, using up its rows of `tile`."""
    d, error = centroids.native.shape[1], centroids.error
    at, half = group * d, (d + 1) // 2
    norm = label = candidate = zero = lanes.spread(0.0, tile)
    for column in range(d):
        keep_rolled()
        origin = lanes.spread(centroids.origin[0, column], tile)
        x = simd.subtract(lanes.load(tile, at + column, 0), origin)
        lanes.store(tile, at + column, 0, x)
        norm = simd.multiply_add(x, x, norm)
    length = simd.square_root(simd.add(norm, lanes.spread(error.absolute, tile)))
    scale = simd.divide(lanes.spread(shorts.LENGTH, tile), length)
    for pair in range(half):
        keep_rolled()
        high = lanes.load(tile, at + half + pair, 0) if half + pair < d else zero
        lanes.store(
            tile, at + pair, 0, shorts.pack(lanes.load(tile, at + pair, 0), high, scale, tile)
        )

    unit, one = simd.multiply(length, lanes.spread(rounded.unit, tile)), lanes.spread(1.0, tile)
    best = second = far = lanes.spread(error.ceiling, tile)
    for first in range(0, len(centroids.native), ABREAST):
        index = natural(first)
        for product in shorts.products(tile, at, rounded.words, first, half):
            offset = lanes.spread(centroids.offsets[0, index], tile)
            score = simd.multiply_add(shorts.as_floats(product), unit, offset)
            label = simd.if_less(score, best, candidate, label)
            second = simd.minimum(simd.maximum(best, score), second)
            best = simd.minimum(best, score)
            candidate, index = simd.add(candidate, one), index + 1

    doubt = lanes.spread(error.relative * centroids.largest_norm + error.absolute, tile)
    doubt = simd.multiply_add(norm, lanes.spread(error.relative, tile), doubt)
    doubt = simd.multiply_add(length, lanes.spread(rounded.slack, tile), doubt)
    own, others = simd.add(best, doubt), simd.subtract(second, doubt)
    label = simd.if_less(own, others, label, lanes.spread(-1.0, tile))
    lanes.store(
        ranks, LABEL, group * WIDTH, simd.if_less(norm, far, label, lanes.spread(-1.0, tile))
    )
    lanes.store(
        ranks, OTHERS, group * WIDTH, simd.square_root(simd.maximum(simd.add(others, norm), zero))
    )


@kernel
def _search(
    points: Matrix,
    rows: Labels,
    labels: Labels,
    bounds: Array,
    centroids: Centroids,
    rounded: Shorts,
    tile: Matrix,
    ranks: Matrix,
    left: Labels,
) -> int:
    """Label what rows it can. List the others in `left`, and count them."""
    d, count = points.shape[1], 0
    for start in range(0, len(rows), ranks.shape[1]):
        chosen = rows[start : start + ranks.shape[1]]
        trying = start < _TRIAL or 2 * count < start
        if trying:
            groups = (len(chosen) + WIDTH - 1) // WIDTH
            for group in range(groups):
                tiles.fill(points, chosen, group * WIDTH, tile, group * d)
            for group in range(groups):
                tiles.expect(points, rows, start + len(chosen) + group * WIDTH)
                _rank(tile, group, centroids, rounded, ranks)
            if not hand_out(ranks, chosen, labels, bounds):
                continue
        for row in chosen:
            keep_rolled()
            left[np.uint64(count)] = row
            count += not trying or labels[np.uint32(row)] < 0
    return count
