"""Computes dot products of float32 vectors quantised to int16, by AVX-512 VNNI or AVX2.

A vector is scaled to a length of at most `LENGTH` and rounded, which moves it by at most √d / 2.
The integer products are exact and cannot overflow, so there is no other error. Columns i and i +
⌈d/2⌉ share a 32-bit word, which is typed as float32 but never used as one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from gputui.engine.kmeans.cpu import simd, vectors
from gputui.engine.kmeans.cpu.compiler import aligned_copy, inlined, no_unroll, nonnegative
from gputui.engine.kmeans.shards import Matrix

LENGTH = 32_000
WIDTH = 16
"""The number of words in a vector."""
BLOCK = 8
"""The number of vectors that `dot_products` returns."""

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_VNNI = "+avx512vnni" in _FEATURES.split(",")
# With AVX-512 but no VNNI, BLAS's wider vectors are as fast.
AVAILABLE = HAS_VNNI or {"+avx2", "+avx512f"}.intersection(_FEATURES.split(",")) == {"+avx2"}

# Adding this to a small float32 rounds it, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23
_WORDS = ir.VectorType(ir.IntType(32), WIDTH)


class Int16Centroids(NamedTuple):
    """The centroids, measured from their mean and quantised."""

    words: Matrix
    """[k padded to whole vectors, ⌈d/2⌉]: pairs of int16."""
    unit: float
    """−2x·c is `unit` · ‖x‖ · the integer product."""
    slack: float
    """The error of that −2x·c is at most `slack` · ‖x‖."""


def quantise_centroids(centred: Matrix, norms: Matrix) -> Int16Centroids | None:
    """Quantises `centred` [k, d], whose squared lengths are `norms` [k].

    Returns None if the processor, type or scale does not allow it, or if a distant centroid would
    leave the rest too few bits.
    """
    if not (AVAILABLE and centred.dtype == np.float32):
        return None
    (k, d), longest = centred.shape, math.sqrt(norms.max())
    if not 1e-6 < longest < min(1e12, 8 * math.sqrt(np.partition(norms, k // 2)[k // 2])):
        return None
    half = (d + 1) // 2
    integers = np.rint(centred * np.float32(LENGTH / longest))
    pairs = np.zeros((k + -k % WIDTH, half, 2), np.int16)
    pairs[:k, :, 0], pairs[:k, : d - half, 1] = integers[:, :half], integers[:, half:]
    words = aligned_copy(pairs, np.int16).view(np.float32)[:, :, 0]
    # Both vectors are rounded, and the product is doubled: 4 halves, and a little for the scaling.
    return Int16Centroids(words, -2 * longest / LENGTH**2, 2.1 * math.sqrt(d) * longest / LENGTH)


@intrinsic
def _join(_: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (builder.bitcast(value, _WORDS) for value in args)
        a, b = builder.and_(a, _WORDS([0xFFFF] * WIDTH)), builder.shl(b, _WORDS([16] * WIDTH))
        return builder.bitcast(builder.or_(a, b), args[0].type)

    return low(low, high), emit


def _call(builder: Any, name: str, result_type: Any, operands: list[Any]) -> Any:
    function_type = ir.FunctionType(result_type, [value.type for value in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), operands
    )


@intrinsic
def _add_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, a, b = (builder.bitcast(value, _WORDS) for value in args)
        if HAS_VNNI:
            words = _call(builder, "llvm.x86.avx512.vpdpwssd.512", _WORDS, [sums, a, b])
        else:
            half = WIDTH // 2
            shorts, products = ir.VectorType(ir.IntType(16), WIDTH), []
            for lanes in (list(range(half)), list(range(half, WIDTH))):
                halves = [vectors.shuffle(builder, value, value, lanes) for value in (a, b)]
                factors = [builder.bitcast(value, shorts) for value in halves]
                products.append(_call(builder, "llvm.x86.avx2.pmadd.wd", halves[0].type, factors))
            low, high = products
            words = builder.add(sums, vectors.shuffle(builder, low, high, list(range(WIDTH))))
        return builder.bitcast(words, args[0].type)

    return sums(sums, a, b), emit


@intrinsic
def as_floats(_: Any, sums: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _WORDS), args[0].type)

    return sums(sums), emit


@inlined
def pack(low: Any, high: Any, scale: Any, like: Matrix) -> Any:
    """Scales and rounds two vectors, and packs them into one vector of int16 pairs."""
    rounder = vectors.broadcast(_ROUNDER, like)
    return _join(simd.multiply_add(low, scale, rounder), simd.multiply_add(high, scale, rounder))


@inlined
def dot_products(tile: Matrix, at: int, words: Matrix, first: int, half: int) -> tuple[Any, ...]:
    """Returns `BLOCK` vectors of integer dot products, each over `half` pairs of columns.

    One operand is the lanes of `tile`, from row `at`. The other is a row of `words`, from row
    `first` for the first vector.
    """
    a = b = c = d = e = f = g = h = vectors.broadcast(0.0, tile)
    row = nonnegative(first)
    for pair in range(half):
        no_unroll()
        x = vectors.load(tile, at + pair, 0)
        a = _add_products(a, x, vectors.broadcast(words[row, pair], tile))
        b = _add_products(b, x, vectors.broadcast(words[row + 1, pair], tile))
        c = _add_products(c, x, vectors.broadcast(words[row + 2, pair], tile))
        d = _add_products(d, x, vectors.broadcast(words[row + 3, pair], tile))
        if HAS_VNNI:
            e = _add_products(e, x, vectors.broadcast(words[row + 4, pair], tile))
            f = _add_products(f, x, vectors.broadcast(words[row + 5, pair], tile))
            g = _add_products(g, x, vectors.broadcast(words[row + 6, pair], tile))
            h = _add_products(h, x, vectors.broadcast(words[row + 7, pair], tile))
    for pair in range(0 if HAS_VNNI else half):  # AVX2 has too few registers for all eight at once
        no_unroll()
        x = vectors.load(tile, at + pair, 0)
        e = _add_products(e, x, vectors.broadcast(words[row + 4, pair], tile))
        f = _add_products(f, x, vectors.broadcast(words[row + 5, pair], tile))
        g = _add_products(g, x, vectors.broadcast(words[row + 6, pair], tile))
        h = _add_products(h, x, vectors.broadcast(words[row + 7, pair], tile))
    return a, b, c, d, e, f, g, h
