"""Compiling with Numba, once for all processes where the result can be kept."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def cached(**options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """The function runs without the GIL."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        try:
            compiled = numba.njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # there is no folder that the cache may be written to
            compiled = numba.njit(nogil=True, **options)(function)
        return cast(Callable[P, R], compiled)

    return decorate
