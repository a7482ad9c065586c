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
TENSOR_DEPTH = 16
TENSOR_THREADS = 128
GROUPS = 4
"""Of centroids, each with its own shortlist."""
CELLS = 6656
"""Room for 81², or 9⁴, in whole blocks."""
FUSED_DIMENSIONS = 4
FUSED_THREADS = 384
"""At most: shared memory may allow fewer."""
FUSED_CLUSTERS = 128
"""At most: a cell lists its labels in bytes."""
FUSED_ROWS = 2048
"""About the most that one of its threads adds to a segment."""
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
    tensor: bool = False
    """Whether that product runs on tensor cores."""

    @classmethod
    def choose(cls, dtype: np.dtype[Any], d: int, bfloat16: bool = False) -> Self:
        if d > NARROW_DIMENSIONS:
            return cls(dtype.itemsize, 0, bfloat16 and dtype.itemsize == 4)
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
        """Three of tensor.cu's slabs, or two of product.cu's."""
        if self.tensor:
            return 3 * TENSOR_DEPTH * self.tile * self.itemsize
        return 2 * DEPTH * (2 * self.tile * self.itemsize + 16)

    def transposed_sizes(self, k: int, d: int) -> tuple[int, int]:
        """How many values `transpose` writes to `columns`, and to `norms`."""
        depth, norms = (TENSOR_DEPTH, 2) if self.tensor else (DEPTH, 1)
        return padded(d, depth) * padded(k, self.tile), norms * padded(k, self.tile)

    def fused_shared_bytes(self, k: int, threads: int, weighted: bool) -> int:
        columns = self.width + (2 if weighted or self.itemsize == 8 else 1)
        tables = 4 * CELLS + FUSED_CLUSTERS * self.width * self.itemsize
        return tables + 8 * threads * (k + 1) * columns

    def source(self) -> str:
        sizes = {
            "WIDTH": self.width,
            "TILE": self.tile,
            "THREADS": THREADS,
            "STRIP": STRIP,
            "DEPTH": DEPTH,
            "GROUPS": GROUPS,
            "TENSOR": int(self.tensor),
            "TENSOR_DEPTH": TENSOR_DEPTH,
            "TENSOR_THREADS": TENSOR_THREADS,
            "CELLS": CELLS,
            "FUSED_CLUSTERS": FUSED_CLUSTERS,
            "FUSED_ROWS": FUSED_ROWS,
            "FUSED_DIMENSIONS": FUSED_DIMENSIONS,
            "FUSED_THREADS": FUSED_THREADS,
        }
        parts = [f"typedef {'float' if self.itemsize == 4 else 'double'} Real;"]
        parts += [
            f"[[maybe_unused]] constexpr int {name} = {size};" for name, size in sizes.items()
        ]
        wide = ["wide.cu", "tensor.cu" if self.tensor else "product.cu"]
        files = ["common.cuh", *(["narrow.cu"] if self.width else wide), "gather.cu"]
        for name in [*files, "fused.cu"] if self.fuses else files:
            text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
            parts += [f'#line 1 "{name}"', text]
        return "\n".join(parts)
