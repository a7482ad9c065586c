"""Launches the kernels that label rows, with the grid, arguments and buffers that each needs."""

import math
from typing import Literal

import numpy as np
from numpy import int32

from gputui.engine.kmeans.cuda.card import Argument, Buffer, CudaCard
from gputui.engine.kmeans.cuda.chunks import Chunk
from gputui.engine.kmeans.cuda.kernels import (
    DEPTH,
    FINE_DEPTH,
    GROUPS,
    SLAB_BYTES,
    STAGES,
    TENSOR_THREADS,
    THREADS,
    WARP,
    Program,
    ceil_div,
    round_up,
)
from gputui.engine.kmeans.cuda.launches import Launcher
from gputui.engine.kmeans.shards import Matrix

Products = Literal["both", "coarse", "fine"]
"""Which of tensor.cu's products may run. The choice changes the time, and never an answer."""

ORIGIN_SAMPLE = 15
CENTROIDS_PER_DISTANCE = 256
"""The fine product of a row with this many centroids is taken to cost one measured distance.

It is an estimate from instruction counts, which benchmarks/kmeans_gpu.py can check on a card.
"""
MAX_SCALE_EXPONENT = 40
"""Within this, scaled scores return to their own units without overflow."""
RESERVED_SHARED_BYTES = 1024
"""What CUDA itself takes for each block."""


class Labeller(Launcher):
    """Computes a label and a value for each row of a chunk.

    The value is the squared distance to the nearest centroid or, `for_utilities`, how much more
    that to the second nearest is. Each chunk's results overwrite the previous chunk's.
    """

    def __init__(self, card: CudaCard, program: Program, centroids: Matrix, rows: int) -> None:
        super().__init__(card, program)
        self._k, self._d = map(int32, centroids.shape)
        self._labels, self._values = card.empty(rows, np.int32), card.empty(rows, np.float64)
        self._prepare(centroids, rows)

    def label(self, chunk: Chunk, for_utilities: bool) -> tuple[Buffer, Buffer]:
        results = self._labels[: chunk.rows], self._values[: chunk.rows]
        self._label(chunk, int32(for_utilities), results)
        return results

    def _prepare(self, centroids: Matrix, rows: int) -> None:
        raise NotImplementedError

    def _label(self, chunk: Chunk, for_utilities: int32, outputs: tuple[Argument, ...]) -> None:
        raise NotImplementedError


class NarrowLabeller(Labeller):
    """Labels points of up to `NARROW_DIMENSIONS` columns, with narrow.cu."""

    def _prepare(self, centroids: Matrix, rows: int) -> None:
        widened = np.zeros((self._k, self._program.width), centroids.dtype)
        widened[:, : self._d] = centroids
        self._centroids = self._card.upload(widened)

    def _label(self, chunk: Chunk, for_utilities: int32, outputs: tuple[Argument, ...]) -> None:
        points = chunk.points, int32(chunk.rows), self._d
        self._run("assign", chunk.rows, *points, self._centroids, self._k, for_utilities, *outputs)


class WideLabeller(Labeller):
    """Labels wider points, by product.cu and then wide.cu."""

    def _prepare(self, centroids: Matrix, rows: int) -> None:
        card, dtype, (k, d) = self._card, centroids.dtype, centroids.shape
        self._padded_k = round_up(k, self._program.tile)
        # The bounds are tightest near the origin. A median is not dragged off by one outlier.
        sample = centroids[:: ceil_div(k, ORIGIN_SAMPLE)]
        origin = np.sort(sample, axis=0)[len(sample) // 2]
        self._origin, self._centroids = card.upload(origin), card.upload(centroids)
        self._candidates = card.empty(2 * GROUPS * rows, np.int32)
        self._scores = card.empty(3 * GROUPS * rows, dtype)
        self._transpose(self._program.transposed_sizes(k, d), sample.astype(np.float64) - origin)

    def _label(self, chunk: Chunk, for_utilities: int32, outputs: tuple[Argument, ...]) -> None:
        points = chunk.points, int32(chunk.rows), self._d, self._origin
        self._shortlist(ceil_div(chunk.rows, self._program.tile), points, for_utilities)
        inputs = *points, self._centroids, self._k, self._candidates, self._scores, for_utilities
        self._run("pick_nearest", chunk.rows * WARP, *inputs, *outputs)

    def _transpose(self, sizes: list[int], centred_sample: Matrix) -> None:
        self._transposed = [self._card.zeros(size, self._program.dtype) for size in sizes]
        inputs = self._centroids, self._k, int32(self._padded_k), self._d, self._origin
        self._run("transpose", self._padded_k * WARP, *inputs, *self._transposed)

    def _shortlist(self, blocks: int, points: tuple[Argument, ...], for_utilities: int32) -> None:
        program = self._program
        arguments = (
            *points,
            *self._transposed,
            int32(self._padded_k),
            self._candidates,
            self._scores,
        )
        two_slabs = 2 * DEPTH * (2 * program.tile * program.itemsize + 16)
        self._card.launch(program, "shortlist", blocks, THREADS, arguments, two_slabs)


class TensorLabeller(WideLabeller):
    """Labels wider points, by tensor.cu and then wide.cu."""

    def __init__(
        self, card: CudaCard, program: Program, centroids: Matrix, rows: int, products: Products
    ) -> None:
        super().__init__(card, program, centroids, rows)
        self._products = products

    def last_scores(self, rows: int) -> Matrix:
        """Returns the three lowest scores of each group for the last chunk, [rows, 3, GROUPS]."""
        return self._card.download(self._scores[: 3 * GROUPS * rows]).reshape(rows, 3, GROUPS)

    def _transpose(self, sizes: list[int], centred_sample: Matrix) -> None:
        self._scale = _float16_scale(centred_sample)
        self._transposed = [self._card.empty(size, np.float32) for size in sizes]
        inputs = self._centroids, self._k, self._d, self._origin, self._scale
        self._run("transpose", self._padded_k * WARP, *inputs, *self._transposed)

    def _shortlist(self, blocks: int, points: tuple[Argument, ...], for_utilities: int32) -> None:
        # A processor has the registers for two blocks, so each may take half its shared memory.
        slabs = (self._card.specs.shared_bytes // 2 - RESERVED_SHARED_BYTES) // SLAB_BYTES
        cache_steps = max(1, min(slabs - STAGES, ceil_div(int(self._d), FINE_DEPTH)))
        sizes = map(int32, (self._padded_k, cache_steps, self._max_left(bool(for_utilities))))
        shortlists = self._candidates, self._scores
        arguments = *points, self._scale, *self._transposed, *sizes, for_utilities, *shortlists
        shared = (STAGES + cache_steps) * SLAB_BYTES
        self._card.launch(self._program, "shortlist", blocks, TENSOR_THREADS, arguments, shared)

    def _max_left(self, for_utilities: bool) -> int:
        """Returns how many distances a block may leave to be measured after the coarse product."""
        unavoidable = 2 if for_utilities else 1
        break_even = self._program.tile * (unavoidable + self._padded_k / CENTROIDS_PER_DISTANCE)
        return {"both": int(break_even), "coarse": 2**31 - 1, "fine": 0}[self._products]


def _float16_scale(centred_sample: Matrix) -> np.float32:
    """Returns the power of two that gives a typical centroid a norm between 2 and 4.

    Vectors from a thousandth to some thousands of times that size then keep float16's precision.
    """
    norms = np.sort(np.linalg.norm(centred_sample, axis=1))
    _, exponent = math.frexp(norms[len(norms) // 2] or norms[-1])
    return np.float32(2.0 ** min(max(2 - exponent, -MAX_SCALE_EXPONENT), MAX_SCALE_EXPONENT))


def labeller(
    card: CudaCard, program: Program, centroids: Matrix, rows: int, products: Products
) -> Labeller:
    if program.tensor:
        return TensorLabeller(card, program, centroids, rows, products)
    return (NarrowLabeller if program.width else WideLabeller)(card, program, centroids, rows)
