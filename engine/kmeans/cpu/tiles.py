"""Transposes points into tiles, in which each lane holds one point and each row one dimension.

A group is as many points as a vector has lanes, and takes d rows of a tile.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gputui.engine.kmeans.cpu import vectors
from gputui.engine.kmeans.cpu.compiler import Labels, aligned, inlined, no_unroll
from gputui.engine.kmeans.shards import Matrix

_TILE_BYTES = 8 * 1024
_MAX_GROUPS = 16


def allocate(points: Matrix) -> tuple[Matrix, Matrix]:
    """Returns a zeroed tile [groups · d, lanes], and a table of results [3, groups · lanes]."""
    d, width = points.shape[1], vectors.BYTES // points.itemsize
    groups = min(max(_TILE_BYTES // (d * vectors.BYTES), 1), _MAX_GROUPS)
    both = aligned((groups * (d + 3), width), points.dtype)
    both.fill(0)
    return both[: groups * d], both[groups * d :].reshape(3, -1)


@intrinsic
def _transpose(_: Any, points: Any, rows: Any, first: Any, column: Any, tile: Any, at: Any) -> Any:
    """Transposes a square: the vectors at `column` of rows[first:] go to tile[at:]."""
    count = vectors.SimdVector(points.dtype).count
    half = count // 2
    interleaves = [[i // 2 + start + i % 2 * count for i in range(count)] for start in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row_numbers = builder.gep(
            context.make_array(rows)(context, builder, args[1]).data, [args[2]]
        )
        index, square = args[2].type, []
        for lane in range(count):
            row = builder.zext(builder.load(builder.gep(row_numbers, [index(lane)])), index)
            source = vectors.address(context, builder, points, args[0], [row, args[3]], count)
            square.append(builder.load(source, align=1))
        # Each perfect shuffle moves one bit of the row's number into the lane's, and one back.
        for _ in range(count.bit_length() - 1):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [
                vectors.shuffle(builder, a, b, mask) for a, b in pairs for mask in interleaves
            ]
        for lane, vector in enumerate(square):
            target = [builder.add(args[5], index(lane)), index(0)]
            builder.store(
                vector, vectors.address(context, builder, tile, args[4], target, count), 1
            )
        return context.get_dummy_value()

    return types.none(points, rows, types.intp, types.intp, tile, types.intp), emit


@intrinsic
def _deinterleave(_: Any, points: Any, row: Any, tile: Any, at: Any) -> Any:
    """Copies one group of two-column points, from `row` on, to tile[at] and tile[at + 1]."""
    count = vectors.SimdVector(points.dtype).count

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = args[1].type
        source = vectors.address(context, builder, points, args[0], [args[1], index(0)], 2 * count)
        both = builder.load(source, align=1)
        for column in range(2):
            vector = vectors.shuffle(builder, both, both, list(range(column, 2 * count, 2)))
            target = [builder.add(args[3], index(column)), index(0)]
            builder.store(
                vector, vectors.address(context, builder, tile, args[2], target, count), 1
            )
        return context.get_dummy_value()

    return types.none(points, types.intp, tile, types.intp), emit


@inlined
def fill(points: Matrix, rows: Labels, first: int, tile: Matrix, at: int) -> None:
    """Fills d rows of `tile` from `at`, with the points from rows[first] on. `rows` must ascend."""
    d, width = points.shape[1], vectors.width(points)
    count = min(width, len(rows) - first)
    if count == width and d == 2 and rows[first + width - 1] - rows[first] == width - 1:
        _deinterleave(points, rows[first], tile, at)
    elif count == width and d >= width:
        for start in range(0, d, width):
            no_unroll()
            column = min(start, d - width)
            _transpose(points, rows, first, column, tile, at + column)
    else:
        for lane in range(count):
            row = np.uint32(rows[np.uint64(first + lane)])
            for column in range(d):
                no_unroll()
                tile[np.uint64(at + column), lane] = points[row, column]


@inlined
def prefetch(points: Matrix, rows: Labels, first: int) -> None:
    """Starts to fetch the points for a later `fill`, while the current tile is being searched."""
    width = vectors.width(points)
    if points.shape[1] >= width:
        for i in range(first, min(first + width, len(rows))):
            for column in range(0, points.shape[1], width):
                no_unroll()
                vectors.prefetch(points, rows[i], column)
