"""Multiplies blocks of points by all the centroids, with BLAS or with `int16_dot`."""

import numpy as np

from gputui.engine.kmeans.cpu import int16_dot, simd, vectors
from gputui.engine.kmeans.cpu.assignment import error_bounds
from gputui.engine.kmeans.cpu.compiler import Array, aligned, aligned_copy, kernel, no_unroll
from gputui.engine.kmeans.cpu.int16_dot import BLOCK, WIDTH, Int16Centroids
from gputui.engine.kmeans.shards import Matrix

# BLAS repacks the centroids for each block, which too few rows would not repay.
_MIN_BLAS_ROWS = 256
_MIN_INT16_ROWS = 64
# The integer product takes the centroids in panels of this size, which stay in the cache.
_PANEL_BYTES = 128 * 1024


class Products:
    """Computes −2x·c − `slack`·‖x‖, for centroids [k, d] and points that share their origin.

    With BLAS, `slack` is 0. In int16 it is the bound on the error, so the result is never too high.
    """

    def __init__(self, centred: Matrix, quantised: Int16Centroids | None) -> None:
        (k, d), lanes = centred.shape, vectors.BYTES // centred.itemsize
        self.columns = k + -k % lanes
        """The products have whole vectors of columns, and the surplus ones mean nothing."""
        self.slack = quantised.slack if quantised else 0.0
        self.min_rows = _MIN_INT16_ROWS if quantised else _MIN_BLAS_ROWS
        self._quantised = quantised
        self._underflow = error_bounds(centred).absolute
        if quantised:
            words = quantised.words.view(np.int32)
            words = words.reshape(-1, WIDTH, words.shape[1]).transpose(0, 2, 1)
            self._factors = aligned_copy(words, np.int32).view(np.float32).reshape(-1, WIDTH)
        else:
            self._factors = np.zeros((self.columns, d), centred.dtype)
            with np.errstate(all="ignore"):
                np.multiply(centred, -2, out=self._factors[:k])

    def __call__(self, block: Matrix, norms: Array, scores: Matrix) -> None:
        """Fills `scores` [rows, columns] from the first rows of `block`, which have these ‖x‖².

        The integer product reads whole vectors and ignores the excess, so `block` needs a spare row
        after the last, or 16 spare values.
        """
        rows = len(scores)
        if not self._quantised:
            with np.errstate(all="ignore"):
                np.matmul(block[:rows], self._factors.T, out=scores)
            return
        half = self._quantised.words.shape[1]
        words = aligned((rows + BLOCK, half + -half % WIDTH), np.float32)
        lengths = np.sqrt(norms[:rows] + np.float32(self._underflow))
        panel = max(_PANEL_BYTES // (half * vectors.BYTES), 1) * WIDTH
        _multiply_int16(block, words, lengths, self._factors, self._quantised, panel, scores)


@kernel
def _multiply_int16(
    block: Matrix,
    words: Matrix,
    lengths: Array,
    tile: Matrix,
    quantised: Int16Centroids,
    panel: int,
    scores: Matrix,
) -> None:
    half = quantised.words.shape[1]
    unit, slack = (
        vectors.broadcast(quantised.unit, block),
        vectors.broadcast(-quantised.slack, block),
    )
    for i in range(len(scores)):
        scale = vectors.broadcast(int16_dot.LENGTH / lengths[i], block)
        for at in range(0, half, WIDTH):
            no_unroll()
            low, high = vectors.load(block, i, at), vectors.load(block, i, half + at)
            vectors.store(words, i, at, int16_dot.pack(low, high, scale, block))
    for left in range(0, scores.shape[1], panel):
        for first in range(0, len(scores), BLOCK):
            for column in range(left, min(left + panel, scores.shape[1]), WIDTH):
                i, at = first, column // WIDTH * half
                for product in int16_dot.dot_products(tile, at, words, first, half):
                    if i < len(scores):
                        length = vectors.broadcast(lengths[np.uint64(i)], block)
                        score = simd.multiply_add(int16_dot.as_floats(product), unit, slack)
                        vectors.store(scores, i, column, simd.multiply(score, length))
                    i += 1
