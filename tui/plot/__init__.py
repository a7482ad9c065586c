"""Draws charts as text in braille dots, with NumPy. This package knows nothing about runs."""
