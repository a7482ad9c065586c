"""Tests a card's tensor cores on near-ties before they are trusted with a user's points.

Their error bounds assume a way of rounding that NVIDIA does not document. A bound that is too small
would raise no error, and would only give a few points the wrong label.
"""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.cuda.card import CudaCard
from gputui.engine.kmeans.cuda.chunks import Chunk
from gputui.engine.kmeans.cuda.kernels import GROUPS, Program, ceil_div
from gputui.engine.kmeans.cuda.labellers import ORIGIN_SAMPLE, Products, TensorLabeller
from gputui.engine.kmeans.shards import Matrix, Vector

_RUN = 2
"""Centroids are dealt into groups this many at a time."""
_PAIRS = 64
_WORST_CASES = (60_000, 0.24 * 2**-26, 1 + 2**-11 - 2**-23, 2**-17 + 2**-23 - 2**-8 - 1, 2.4e-4)
"""What loses the most by overflow, by underflow, in float16, in two bfloat16, and in a sum."""
_RIVALS = (1 + 2**-11 + 2**-14, -(1 + 2**-8 + 2**-14))
"""Centroids that would win the two rounded points if a bound were too small."""


@dataclass(frozen=True)
class Trial:
    """What the tensor cores made of some points."""

    labels: NDArray[np.int32]
    distances: Vector
    scores: Matrix
    """[n, 3, GROUPS]: the lowest bounds in each group. A row with no bounds starts below 0."""
    k: int

    @classmethod
    def run(cls, card: CudaCard, points: Matrix, centroids: Matrix, products: Products) -> Self:
        (n, d), k = points.shape, len(centroids)
        program = Program.choose(points.dtype, d, bfloat16=True)
        with card.as_current():
            labeller = TensorLabeller(card, program, centroids, n, products)
            results = labeller.label(Chunk(0, n, card.upload(points), None), for_utilities=False)
            labels, distances = map(card.download, results)
            return cls(labels, distances, labeller.last_scores(n), k)

    @property
    def measured(self) -> NDArray[np.int64]:
        """About how many centroids each row had to measure. A row with more than 1 was in doubt."""
        contenders = (self.scores <= self.distances[:, None, None]).sum(axis=2)
        counts = contenders @ [1, 1, max(ceil_div(self.k, GROUPS) - 2, 0)]
        return np.where(self.scores[:, 0, 0] < 0, self.k, counts)

    def agrees_with(self, distances: Matrix) -> bool:
        """Whether the labels are right and every bound holds, given all distances [n, k]."""
        groups = np.arange(self.k) // _RUN % GROUPS
        lowest = np.stack([np.sort(distances[:, groups == g])[:, :3] for g in range(GROUPS)], 2)
        holds = (self.scores <= lowest).all(axis=(1, 2)) | (self.scores[:, 0, 0] < 0)
        chosen = np.where(self.labels[:, None] == np.arange(self.k), distances, np.inf).min(axis=1)
        least = distances.min(axis=1)
        return bool(holds.all()) and np.allclose([chosen, self.distances], least, 1e-12, 0)


@functools.lru_cache(maxsize=64)
def trusted_products(card: CudaCard, dtype: np.dtype[Any], d: int) -> Products | None:
    """Returns the products that are right for points of this type and width, if any are."""
    points, centroids = near_ties(d, dtype)
    wide = centroids.astype(np.float64)
    distances = np.stack([np.square(wide - point).sum(axis=1) for point in points])

    def is_right(products: Products) -> bool:
        return Trial.run(card, points, centroids, products).agrees_with(distances)

    if not is_right("fine"):
        return None
    return "both" if is_right("coarse") and is_right("both") else "fine"


def warning(card: CudaCard, products: Products | None) -> str | None:
    """Returns what to tell the user when only these products can be trusted."""
    if products == "both":
        return None
    failed = "float16 product" if products else "tensor-core products"
    return (
        f"the {failed} failed a test on {card.specs.name}, so a slower product is used "
        "instead. Please report this, with the card's model and its driver's version"
    )


def near_ties(d: int, dtype: np.dtype[Any]) -> tuple[Matrix, Matrix]:
    """Returns points whose two nearest centroids are closer than a product can tell, and those.

    Some points lie halfway between random centroids. The others have every column alike, so that
    no rounding error cancels another. There are more centroids than one tile holds.
    """
    random = np.random.default_rng(0)
    scattered = random.normal(0, 0.1, (2 * _PAIRS, d))
    halfway = (scattered[:_PAIRS] + scattered[_PAIRS:]) / 2
    middles = random.uniform(2, 4, 8) * np.resize([1, -1], 8)

    def alike(values: tuple[float, ...] | Vector) -> Matrix:
        return np.outer(values, np.ones(d))

    def near_middles(rows: int) -> Matrix:
        return alike(np.resize(middles, rows) * random.uniform(0.99, 1.01, rows))

    worst = alike(_WORST_CASES)
    worst[-1, 0] = 1  # each later term is then just small enough to be truncated away
    centroids = np.concatenate([scattered, near_middles(24)])
    special = np.concatenate([alike(_RIVALS), worst])
    centroids[1 : 1 + len(special)] = special
    # These put the origin at 0, so that the worst cases reach the rounding as they are.
    centroids[:: ceil_div(len(centroids), ORIGIN_SAMPLE)] = 0
    points = np.concatenate([worst, halfway, near_middles(56)])
    points[0, 0] *= -1  # so that its infinite products would have both signs
    return points.astype(dtype), centroids.astype(np.float32)
