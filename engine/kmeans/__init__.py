"""k-means on towers. This is the only package that imports CuPy or Numba."""
