"""Finds figures in what a script prints, and in the files that it writes for TensorBoard."""
