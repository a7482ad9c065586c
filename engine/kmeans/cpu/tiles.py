"""Turning rows of points into tiles, in which each lane holds one point and each row one column."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gputui.engine.kmeans.cpu import lanes
from gputui.engine.kmeans.cpu.compiling import Labels, aligned, inlined, keep_rolled
from gputui.engine.kmeans.shards import Matrix

_TILE_BYTES = 8 * 1024
_MOST_GROUPS = 16


def room(points: Matrix) -> tuple[Matrix, Matrix]:
    """A blank tile for some groups of points, and three rows with a place for each of those."""
    d, width = points.shape[1], lanes.BYTES // points.itemsize
    groups = min(max(_TILE_BYTES // (d * lanes.BYTES), 1), _MOST_GROUPS)
    both = aligned((groups * (d + 3), width), points.dtype)
    both.fill(0)
    return both[: groups * d], both[groups * d :].reshape(3, -1)


@intrinsic
def _transpose(_: Any, points: Any, rows: Any, first: Any, column: Any, tile: Any, at: Any) -> Any:
    """Move a square: a vector from `column` of each row from rows[first], to tile[at] onwards."""
    count = lanes.Lanes(points.dtype).count
    half = count // 2
    zips = [[i // 2 + start + i % 2 * count for i in range(count)] for start in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = builder.gep(context.make_array(rows)(context, builder, args[1]).data, [args[2]])
        index, vectors = args[2].type, []
        for lane in range(count):
            row = builder.zext(builder.load(builder.gep(numbers, [index(lane)])), index)
            source = lanes.address(context, builder, points, args[0], [row, args[3]], count)
            vectors.append(builder.load(source, align=1))
        # Each perfect shuffle moves one bit of the row's number into the lane's, and one back.
        for _ in range(count.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [lanes.shuffle(builder, a, b, order) for a, b in pairs for order in zips]
        for lane, vector in enumerate(vectors):
            place = [builder.add(args[5], index(lane)), index(0)]
            builder.store(vector, lanes.address(context, builder, tile, args[4], place, count), 1)
        return context.get_dummy_value()

    return types.none(points, rows, types.intp, types.intp, tile, types.intp), emit


@intrinsic
def _unzip(_: Any, points: Any, row: Any, tile: Any, at: Any) -> Any:
    """Move the two-column points from `row` on to tile[at] and tile[at + 1]."""
    count = lanes.Lanes(points.dtype).count

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = args[1].type
        source = lanes.address(context, builder, points, args[0], [args[1], index(0)], 2 * count)
        both = builder.load(source, align=1)
        for column in range(2):
            vector = lanes.shuffle(builder, both, both, list(range(column, 2 * count, 2)))
            place = [builder.add(args[3], index(column)), index(0)]
            builder.store(vector, lanes.address(context, builder, tile, args[2], place, count), 1)
        return context.get_dummy_value()

    return types.none(points, types.intp, tile, types.intp), emit


@inlined
def fill(points: Matrix, rows: Labels, first: int, tile: Matrix, at: int) -> None:
    """Fill d rows of `tile` from `at`, with points from rows[first] on. `rows` must ascend."""
    d, width = points.shape[1], lanes.width(points)
    count = min(width, len(rows) - first)
    if count == width and d == 2 and rows[first + width - 1] - rows[first] == width - 1:
        _unzip(points, rows[first], tile, at)
    elif count == width and d >= width:
        for start in range(0, d, width):
            keep_rolled()
            column = min(start, d - width)
            _transpose(points, rows, first, column, tile, at + column)
    else:
        for lane in range(count):
            row = np.uint32(rows[np.uint64(first + lane)])
            for column in range(d):
                keep_rolled()
                tile[np.uint64(at + column), lane] = points[row, column]


@inlined
def expect(points: Matrix, rows: Labels, first: int) -> None:
    """Have a later `fill`'s points fetched from memory while the present tile is worked on."""
    width = lanes.width(points)
    if points.shape[1] >= width:
        for i in range(first, min(first + width, len(rows))):
            for column in range(0, points.shape[1], width):
                keep_rolled()
                lanes.prefetch(points, rows[i], column)
