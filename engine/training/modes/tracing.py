"""Tracing a step once, however its batches differ in shape."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


class Traced:
    """A function of the towers' rows and of more, traced when it is first called."""

    def __init__(self, graph: Callable[..., Any], free_axes: int) -> None:
        """The first `free_axes` axes of the rows' arrays may have any size."""
        self._graph = graph
        self._free_axes = free_axes
        self.function: Any = None

    def __call__(self, *given: Any) -> Any:
        if self.function is None:
            parts, *rest = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), given)
            parts = tf.nest.map_structure(self._freed, parts)
            self.function = tf.function(self._graph, [parts, *rest], autograph=False)
        return self.function(*given)

    def _freed(self, spec: tf.TensorSpec) -> tf.TensorSpec:
        shape = [None if axis < self._free_axes else size for axis, size in enumerate(spec.shape)]
        return tf.TensorSpec(shape, spec.dtype)
