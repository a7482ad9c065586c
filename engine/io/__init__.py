"""Users' files to arrays, with NumPy alone."""
