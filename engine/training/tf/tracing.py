"""Tracing a step once, however its batches differ in shape."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


class Traced:
    """A function of the towers' rows and of more, traced when it is first called."""

    def __init__(self, graph: Callable[..., Any], dynamic_axes: int) -> None:
        """The first `dynamic_axes` axes of the rows' arrays may have any size."""
        self._graph = graph
        self._free_axes = dynamic_axes
        self.function: Any = None

    def __call__(self, *given: Any) -> Any:
        if self.function is None:
            specs = specs_of(given, self._free_axes)
            self.function = tf.function(self._graph, specs, autograph=False)
        return self.function(*given)


def specs_of(given: Sequence[Any], dynamic_axes: int) -> list[Any]:
    """The signature of a call whose first argument holds rows."""

    def freed(spec: tf.TensorSpec) -> tf.TensorSpec:
        shape = [None if axis < dynamic_axes else size for axis, size in enumerate(spec.shape)]
        return tf.TensorSpec(shape, spec.dtype)

    rows, *rest = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), tuple(given))
    return [tf.nest.map_structure(freed, rows), *rest]
