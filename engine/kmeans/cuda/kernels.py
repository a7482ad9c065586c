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
TENSOR_THREADS = 128
SLAB_BYTES = 8192
"""One step of a tile of rows or centroids, rounded for the tensor cores."""
STAGES = 3
"""How many slabs of centroids tensor.cu keeps in shared memory."""
COARSE_DEPTH, FINE_DEPTH = 32, 16
"""The dimensions in a step of each of tensor.cu's products."""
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
    """The bytes in a value of a centroid."""
    width: int
    """How many columns of a point are held in registers, or 0 to use the matrix product."""
    tensor: bool = False
    """Whether that product runs on tensor cores."""
    half: bool = False
    """Whether the points are float16, with float32 centroids."""

    @classmethod
    def choose(cls, dtype: np.dtype[Any], d: int, bfloat16: bool = False) -> Self:
        itemsize, half = max(dtype.itemsize, 4), dtype.itemsize == 2
        if d > NARROW_DIMENSIONS:
            return cls(itemsize, 0, bfloat16 and itemsize == 4, half)
        return cls(itemsize, d if d <= FUSED_DIMENSIONS else NARROW_DIMENSIONS, half=half)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The centroids' type."""
        return np.dtype(f"f{self.itemsize}")

    @property
    def can_fuse(self) -> bool:
        return 0 < self.width <= FUSED_DIMENSIONS

    @property
    def tile(self) -> int:
        """How many rows, and how many centroids, a block of `shortlist` multiplies at once."""
        return 512 // self.itemsize

    def transposed_sizes(self, k: int, d: int) -> list[int]:
        """Returns how many values `transpose` writes to each product's `columns` and `norms`."""
        per_centroid = [round_up(d, DEPTH), 1]
        if self.tensor:
            per_centroid = [round_up(d, COARSE_DEPTH) // 2, 2, round_up(d, FINE_DEPTH), 2]
        return [size * round_up(k, self.tile) for size in per_centroid]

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
            "STAGES": STAGES,
            "TENSOR_THREADS": TENSOR_THREADS,
            "CELLS": CELLS,
            "FUSED_CLUSTERS": FUSED_CLUSTERS,
            "FUSED_ROWS": FUSED_ROWS,
            "FUSED_DIMENSIONS": FUSED_DIMENSIONS,
            "FUSED_THREADS": FUSED_THREADS,
        }
        parts = [f"typedef {'float' if self.itemsize == 4 else 'double'} Real;"]
        parts += [f"typedef {'struct Half' if self.half else 'Real'} Stored;"]
        parts += [
            f"[[maybe_unused]] constexpr int {name} = {size};" for name, size in sizes.items()
        ]
        wide = ["wide.cu", *(["fragments.cu", "tensor.cu"] if self.tensor else ["product.cu"])]
        files = ["common.cuh", *(["narrow.cu"] if self.width else wide), "accumulate.cu"]
        for name in [*files, "fused.cu"] if self.can_fuse else files:
            text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
            parts += [f'#line 1 "{name}"', text]
        return "\n".join(parts)
