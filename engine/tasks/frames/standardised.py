"""Standardises a model's features, and scales its outputs to the targets' units."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.tasks.frames.heads import Head
from gputui.engine.tasks.frames.network import FramesNetwork, by_name
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import keras_outputs


class Standardised(keras.Layer):
    """Wraps a network with the means and scales of the data.

    They are frozen weights, so checkpoints and exports include them.
    """

    def __init__(self, inner: FramesNetwork, schema: FrameSchema, *, keeps_integers: bool) -> None:
        super().__init__(name="scaling", dtype="float32")
        self.inner, self.network = inner, inner.network
        self.keeps_integers = keeps_integers
        """Whether inputs of integers are left as they are, since they may index an embedding."""
        shapes = {
            ("feature", name): each.shape if len(each.shape) == 1 else ()
            for name, each in schema.inputs.items()
        } | {("target", name): (each.outputs,) for name, each in schema.targets.items()}
        self._owners = tuple(shapes)
        self.moments = [
            self.add_weight(shape, start, trainable=False, name=_weight_name(what, name, moment))
            for (what, name), shape in shapes.items()
            for moment, start in (("mean", "zeros"), ("scale", "ones"))
        ]
        """The mean and then the scale of each input, and then of each target."""
        self.scaled_heads: tuple[Head, ...] = ()
        self.built = True

    def scale_outputs(self, heads: Sequence[Head]) -> None:
        """Chooses the heads whose outputs are standardised targets."""
        self.scaled_heads = tuple(heads)

    def moments_of(self, what: str, name: str) -> tuple[Any, Any]:
        """Returns the mean and the scale of a "feature" or a "target"."""
        place = 2 * self._owners.index((what, name))
        return self.moments[place], self.moments[place + 1]

    def standardise(self, features: Any) -> Any:
        inputs = by_name(features)
        for name, values in inputs.items():
            if values.dtype.is_floating or not self.keeps_integers:
                mean, scale = self.moments_of("feature", name)
                inputs[name] = (tf.cast(values, tf.float32) - mean) / scale
        return inputs.get("", inputs)

    def call(
        self, features: Any, state: Sequence[Tensor], training: bool = False
    ) -> tuple[Any, list[Tensor]]:
        """Maps [rows, *frame] features to outputs, with a time axis for sequences."""
        outputs, state = self.inner(self.standardise(features), state, training=training)
        named = self.inner.named(outputs)
        for head in self.scaled_heads:
            moments = self.moments_of("target", head.target_name)
            mean, scale = (tf.reshape(moment, head.shape) for moment in moments)
            standard = named[head.output]
            named[head.output] = keras_outputs.keep_mask(standard * scale + mean, standard)
        return named if isinstance(outputs, Mapping) else next(iter(named.values())), state


def _weight_name(what: str, name: str, moment: str) -> str:
    return "_".join(filter(None, (what, name.replace("/", "_"), moment)))
