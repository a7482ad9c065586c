"""Train models on towers, and watch and steer them live."""

__version__ = "0.1.0"
