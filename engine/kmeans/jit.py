"""Compiles functions with Numba, and caches the result on disk where it can."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def cached(**options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Like `numba.njit(nogil=True, cache=True)`, but works even if no cache can be written."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        try:
            compiled = numba.njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # there is no folder that the cache may be written to
            compiled = numba.njit(nogil=True, **options)(function)
        return cast(Callable[P, R], compiled)

    return decorate
