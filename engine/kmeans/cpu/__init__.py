"""The CPU back end.

`exact` defines every answer, in float64. The rest are quicker ways to a label, and each hands a
point over to `exact` unless it can prove that the two would agree: `direct` behind `hamerly`'s
bounds for few dimensions, and `products` behind `elkan`'s for many. Where the processor multiplies
16-bit integers quickly (`shorts`), `rough` goes before `direct`, and `products` does without BLAS.

Numba renews a cached kernel only when the kernel's own file changes. After editing code that
kernels in other files build in, such as `lanes` or `exact`, delete this folder's `__pycache__`.
"""

from gputui.engine.kmeans.cpu.shard import CpuShard
from gputui.engine.kmeans.shards import Matrix, Shard, Vector


def open_shard(points: Matrix, weights: Vector | None, threads: int) -> Shard:
    """A shard over `points` [n, d], which are neither copied nor read until it is called."""
    return CpuShard(points, weights, threads)
