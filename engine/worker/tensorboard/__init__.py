"""Writes a run's figures, weights and graph as TensorBoard files."""
