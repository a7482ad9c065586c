"""How the kernels are compiled: on first use, once per type of point, and kept on disk."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

P = ParamSpec("P")
R = TypeVar("R")

Array = NDArray[Any]
Labels = NDArray[np.int32]

# Kernels allocate nothing, so they can do without reference counts, which are atomic and would
# cost more than a short distance does. There is no fastmath: sums keep the order they are given.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls. It runs without the GIL."""
    try:
        compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is no folder that the cache may be written to
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    return cast(Callable[P, R], compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only kernels call."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Callable[P, R], compiled)


def read_only(array: Array) -> Array:
    """A view that cannot be written to.

    Numba compiles read-only and writable arrays apart, so callers' arrays are all made one kind.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
