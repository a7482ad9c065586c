"""k-means on CPUs and CUDA devices. This is the only package that imports CuPy or Numba.

`search` is the algorithm, built from `initialisation` and `updates`. It reads the points through
`towers`, which splits them into the `shards` that `cpu` and `cuda` implement. `KMeans` runs a
search in the caller's process, and the k-means task runs one in a worker.
"""

from gputui.engine.kmeans.estimator import KMeans

__all__ = ["KMeans"]
