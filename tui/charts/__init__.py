"""The data and the view state of the full-screen charts. The `plot` package draws them."""
