"""Assembles the kernels' source, and defines the sizes that it and the host must agree on."""

from dataclasses import dataclass
from importlib import resources
from typing import Any, Self

import numpy as np

OPTIONS = ("--std=c++17",)

WARP = 32
THREADS = 256
STRIP = 128
"""How many columns one warp of `accumulate` sums."""
DEPTH = 8
"""How many dimensions `shortlist` multiplies between barriers."""
TENSOR_DEPTH = 16
TENSOR_THREADS = 128
GROUPS = 4
"""The centroids are split into this many groups, each with its own shortlist."""
CELLS = 6656
"""The cells of the fused kernel's grid: enough for 81², or 9⁴, in whole blocks."""
FUSED_DIMENSIONS = 4
FUSED_THREADS = 384
"""The most threads in a block of the fused kernel. Shared memory may allow fewer."""
FUSED_CLUSTERS = 128
"""The largest k for the fused kernel, whose cells list labels as bytes."""
FUSED_ROWS = 2048
"""About the most rows that one thread of the fused kernel adds to a segment."""
NARROW_DIMENSIONS = 16


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


@dataclass(frozen=True)
class Program:
    """The kernels for one type and one range of d, compiled together."""

    itemsize: int
    width: int
    """How many columns of a point are held in registers, or 0 to use the matrix product."""
    tensor: bool = False
    """Whether that product runs on tensor cores."""

    @classmethod
    def choose(cls, dtype: np.dtype[Any], d: int, bfloat16: bool = False) -> Self:
        if d > NARROW_DIMENSIONS:
            return cls(dtype.itemsize, 0, bfloat16 and dtype.itemsize == 4)
        return cls(dtype.itemsize, d if d <= FUSED_DIMENSIONS else NARROW_DIMENSIONS)

    @property
    def can_fuse(self) -> bool:
        return 0 < self.width <= FUSED_DIMENSIONS

    @property
    def tile(self) -> int:
        """How many rows, and how many centroids, a block of `shortlist` multiplies at once."""
        return 512 // self.itemsize

    @property
    def shortlist_shared_bytes(self) -> int:
        """The shared memory for three of tensor.cu's slabs, or two of product.cu's."""
        if self.tensor:
            return 3 * TENSOR_DEPTH * self.tile * self.itemsize
        return 2 * DEPTH * (2 * self.tile * self.itemsize + 16)

    def transposed_sizes(self, k: int, d: int) -> tuple[int, int]:
        """Returns how many values `transpose` writes to `columns`, and to `norms`."""
        depth, norms = (TENSOR_DEPTH, 2) if self.tensor else (DEPTH, 1)
        return round_up(d, depth) * round_up(k, self.tile), norms * round_up(k, self.tile)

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
        files = ["common.cuh", *(["narrow.cu"] if self.width else wide), "accumulate.cu"]
        for name in [*files, "fused.cu"] if self.can_fuse else files:
            text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
            parts += [f'#line 1 "{name}"', text]
        return "\n".join(parts)
