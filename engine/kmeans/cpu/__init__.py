"""The CPU backend, in Numba.

`exact` defines every answer, in float64. The searches are faster ways to find a label, and each
falls back on `exact` for a point unless it can prove that the two would agree.

For few dimensions, `hamerly`'s bounds skip most points and `direct_search` labels the rest. For
many, `elkan`'s bounds and `matmul_search` do so. On a processor with fast 16-bit dot products
(`int16_dot`), `products` does not use BLAS, and with VNNI `int16_search` runs before
`direct_search`.

`online_clusters` is not part of a shard: it seeds a search on any backend.

Numba recompiles a cached kernel only when the kernel's own file changes. After editing code that
other files' kernels inline, such as `vectors` or `exact`, delete this folder's `__pycache__`.
"""

from gputui.engine.kmeans.cpu.shard import CpuShard
from gputui.engine.kmeans.shards import Matrix, Shard, Vector


def open_shard(points: Matrix, weights: Vector | None, threads: int) -> Shard:
    """Opens a shard over `points` [n, d], which are not copied, nor read until it is used."""
    return CpuShard(points, weights, threads)
