"""The kernels' source, and the sizes that it and the host must agree on."""

from dataclasses import dataclass
from importlib import resources
from typing import Any, Self

import numpy as np

OPTIONS = ("--std=c++17",)

WARP = 32
THREADS = 256
STRIP = 128
"""Columns that one warp of `gather` sums."""
DEPTH = 8
"""Dimensions that `shortlist` multiplies between barriers."""
CELLS = 4096
FUSED_DIMENSIONS = 4
FUSED_THREADS = 384
"""At most: shared memory may allow fewer."""
NARROW_DIMENSIONS = 16


def pieces(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def padded(count: int, size: int) -> int:
    return pieces(count, size) * size


@dataclass(frozen=True)
class Program:
    """The kernels for one type and one range of d, compiled together."""

    itemsize: int
    width: int
    """Columns of a point held in registers, or 0 for the matrix product."""

    @classmethod
    def choose(cls, dtype: np.dtype[Any], d: int) -> Self:
        if d > NARROW_DIMENSIONS:
            return cls(dtype.itemsize, 0)
        return cls(dtype.itemsize, d if d <= FUSED_DIMENSIONS else NARROW_DIMENSIONS)

    @property
    def fuses(self) -> bool:
        return 0 < self.width <= FUSED_DIMENSIONS

    @property
    def tile(self) -> int:
        """Rows, and centroids, that a block of `shortlist` multiplies at once."""
        return 512 // self.itemsize

    @property
    def shortlist_shared_bytes(self) -> int:
        """Two of wide.cu's slabs."""
        return 2 * DEPTH * (2 * self.tile * self.itemsize + 16)

    def fused_shared_bytes(self, k: int, threads: int) -> int:
        bins, centroids = threads * k * (self.width + 2), (k + 1) * self.width
        return 4 * CELLS + 8 * bins + self.itemsize * centroids

    def source(self) -> str:
        sizes = {
            "WIDTH": self.width,
            "TILE": self.tile,
            "THREADS": THREADS,
            "STRIP": STRIP,
            "DEPTH": DEPTH,
            "CELLS": CELLS,
            "FUSED_DIMENSIONS": FUSED_DIMENSIONS,
            "FUSED_THREADS": FUSED_THREADS,
        }
        parts = [f"typedef {'float' if self.itemsize == 4 else 'double'} Real;"]
        parts += [
            f"[[maybe_unused]] constexpr int {name} = {size};" for name, size in sizes.items()
        ]
        files = ["common.cuh", "narrow.cu" if self.width else "wide.cu", "gather.cu"]
        for name in [*files, "fused.cu"] if self.fuses else files:
            text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
            parts += [f'#line 1 "{name}"', text]
        return "\n".join(parts)
