"""Dot products of float32 vectors rounded to 16-bit integers, at twice the rate, by AVX-512 VNNI.

A vector is scaled to a length of at most `LENGTH` and rounded, which moves it by at most half of
√d. The integer products are exact and cannot overflow, so that is all the error there is. Columns
i and i + ⌈d/2⌉ share 32 bits, and travel as a float32 that is never computed with.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from gputui.engine.kmeans.cpu import lanes, simd
from gputui.engine.kmeans.cpu.compiling import aligned_copy, inlined, keep_rolled, natural
from gputui.engine.kmeans.shards import Matrix

LENGTH = 32_000
WIDTH = 16
ABREAST = 8

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
AVAILABLE = "+avx512vnni" in _FEATURES.split(",")

# Adding this to a small float32 rounds it, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23
_WORDS = ir.VectorType(ir.IntType(32), WIDTH)


class Shorts(NamedTuple):
    """Centroids, measured from their middle and rounded."""

    words: Matrix
    """[k padded to whole vectors, ⌈d/2⌉]"""
    unit: float
    """Times ‖x‖ and an integer product, this is −2x·c."""
    slack: float
    """Times ‖x‖, this is the most that such a −2x·c can be out by."""


def shorten(centred: Matrix, norms: Matrix) -> Shorts | None:
    """None where this is not possible, or a far-off centroid would leave the rest too few bits."""
    if not (AVAILABLE and centred.dtype == np.float32):
        return None
    (k, d), longest = centred.shape, math.sqrt(norms.max())
    if not 1e-6 < longest < min(1e12, 8 * math.sqrt(np.partition(norms, k // 2)[k // 2])):
        return None
    half = (d + 1) // 2
    whole = np.rint(centred * np.float32(LENGTH / longest))
    pairs = np.zeros((k + -k % WIDTH, half, 2), np.int16)
    pairs[:k, :, 0], pairs[:k, : d - half, 1] = whole[:, :half], whole[:, half:]
    words = aligned_copy(pairs, np.int16).view(np.float32)[:, :, 0]
    # Both vectors are rounded, and the product is doubled: 4 halves, and a little for the scaling.
    return Shorts(words, -2 * longest / LENGTH**2, 2.1 * math.sqrt(d) * longest / LENGTH)


@intrinsic
def _join(_: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (builder.bitcast(value, _WORDS) for value in args)
        a, b = builder.and_(a, _WORDS([0xFFFF] * WIDTH)), builder.shl(b, _WORDS([16] * WIDTH))
        return builder.bitcast(builder.or_(a, b), args[0].type)

    return low(low, high), emit


@intrinsic
def _add_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_WORDS, [_WORDS] * 3), "llvm.x86.avx512.vpdpwssd.512"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        words = builder.call(function, [builder.bitcast(value, _WORDS) for value in args])
        return builder.bitcast(words, args[0].type)

    return sums(sums, a, b), emit


@intrinsic
def as_floats(_: Any, sums: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _WORDS), args[0].type)

    return sums(sums), emit


@inlined
def pack(low: Any, high: Any, scale: Any, like: Matrix) -> Any:
    """Scale and round two vectors into one of pairs."""
    rounder = lanes.spread(_ROUNDER, like)
    return _join(simd.multiply_add(low, scale, rounder), simd.multiply_add(high, scale, rounder))


@inlined
def products(tile: Matrix, at: int, words: Matrix, first: int, half: int) -> tuple[Any, ...]:
    """Each lane of `half` rows of `tile` from `at`, times each of eight `words` from `first`."""
    a = b = c = d = e = f = g = h = lanes.spread(0.0, tile)
    row = natural(first)
    for pair in range(half):
        keep_rolled()
        x = lanes.load(tile, at + pair, 0)
        a = _add_products(a, x, lanes.spread(words[row, pair], tile))
        b = _add_products(b, x, lanes.spread(words[row + 1, pair], tile))
        c = _add_products(c, x, lanes.spread(words[row + 2, pair], tile))
        d = _add_products(d, x, lanes.spread(words[row + 3, pair], tile))
        e = _add_products(e, x, lanes.spread(words[row + 4, pair], tile))
        f = _add_products(f, x, lanes.spread(words[row + 5, pair], tile))
        g = _add_products(g, x, lanes.spread(words[row + 6, pair], tile))
        h = _add_products(h, x, lanes.spread(words[row + 7, pair], tile))
    return a, b, c, d, e, f, g, h
