"""k-means on CPUs and CUDA devices. This is the only package that imports CuPy or Numba.

`search` is the algorithm, built from `initialisation`, `hartigan` and `updates`, and `presets` says
how far it goes. It reads the points through `towers`, which splits them into the `shards` that
`cpu` and `cuda` implement. `KMeans` runs a search in the caller's process, and the k-means task
runs one in a worker.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gputui.engine.kmeans.estimator import KMeans

__all__ = ["KMeans"]


def __getattr__(name: str) -> Any:
    """Import `KMeans` on first use, so that clients can read `config` without loading Numba."""
    if name != "KMeans":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gputui.engine.kmeans.estimator import KMeans

    return KMeans
