"""Reads users' files into NumPy arrays and caches them, without any training framework."""
