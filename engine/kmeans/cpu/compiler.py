"""Decorators and array helpers for the kernels.

A kernel is compiled on first use, once for each type of point, and cached on disk.
"""

import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from gputui.engine.kmeans.jit import cached

P = ParamSpec("P")
R = TypeVar("R")

Array = NDArray[Any]
Labels = NDArray[np.int32]

_CACHE_LINE = 64

# Kernels allocate nothing, so they can do without reference counts, which are atomic and would
# cost more than a short distance does. There is no fastmath: sums keep the order they are given.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles a function that Python calls. It runs without the GIL."""
    return cached(**_OPTIONS)(function)


def subroutine(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles a function that only kernels call, and too seldom to be worth inlining."""
    return cast(Callable[P, R], numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles a function into the kernels that call it."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Callable[P, R], compiled)


@inlined
def nonnegative(value: Any) -> int:
    """Marks an index below 2³² as non-negative, so that Numba omits its wraparound check."""
    return np.int64(np.uint32(value))  # type: ignore[return-value]


@intrinsic
def no_unroll(_: Any) -> Any:
    """Stops LLVM from unrolling or vectorising the enclosing loop, unless its length is known.

    Most loops here run only a few times, and choosing among LLVM's versions of one would take
    longer than the loop. LLVM leaves a loop alone if it holds inline assembly, even if that is
    empty.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("readnone",))
        return context.get_dummy_value()

    return numba.types.none(), emit


def read_only(array: Array) -> Array:
    """Returns a read-only view.

    Numba compiles separately for read-only and writable arrays, so callers' arrays all become one
    kind.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Returns an empty array that starts on a cache line, so that vectors need not straddle two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    storage = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, storage, -storage.__array_interface__["data"][0] % _CACHE_LINE)


def aligned_copy(array: Array, dtype: DTypeLike) -> Array:
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy
