"""k-means on towers. This is the only package that imports CuPy or Numba."""

from gputui.engine.kmeans.estimator import KMeans

__all__ = ["KMeans"]
