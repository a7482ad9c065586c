"""Pairs each output of a model with a target of the data, and says how to read that output."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.tasks.frames.data.stored import FrameSchema, Target
from gputui.engine.tasks.frames.network import FramesNetwork
from gputui.engine.text import listing
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import keras_outputs, objectives
from gputui.engine.training.tf.keras_adapter import OutputShapeError, describe_shapes


@dataclass(frozen=True)
class Head:
    """An output of the model, with the target that it predicts."""

    output: str
    target_name: str
    target: Target
    shape: tuple[int, ...]
    """The output's shape for one frame."""
    gives_probabilities: bool
    units: tuple[int, ...] = ()
    """Each class's unit, if the output has units for numbers that no label has."""
    gives_log_odds: bool = False
    """Whether the output is the logit of an amount from 0 to 1, as under a binary cross-entropy."""

    @property
    def is_binary(self) -> bool:
        """Whether one unit stands for the second of two classes."""
        target = self.target
        return target.kind == "classes" and self.shape in (target.shape, (*target.shape, 1))

    @property
    def has_unit_per_class(self) -> bool:
        return self.target.kind == "classes" and not self.is_binary

    def labels(self, labels: Tensor) -> Tensor:
        """Returns the labels as each class's unit, or else as floats shaped like the output."""
        labels = tf.convert_to_tensor(labels)
        if not self.has_unit_per_class:
            return _reshape_frames(tf.cast(labels, tf.float32), self.target.shape, self.shape)
        if not self.units:
            return labels
        units = tf.gather(tf.constant(self.units, tf.int64), self.without_ignored(labels))
        return (
            units if self.target.ignored is None else tf.where(self.counts(labels), units, labels)
        )

    def counts(self, labels: Tensor) -> Tensor | None:
        """Returns where the labels are not the ignored one, or None if none is ignored."""
        return None if self.target.ignored is None else tf.not_equal(labels, self.target.ignored)

    def without_ignored(self, labels: Tensor) -> Tensor:
        """Puts the first class in place of the ignored label, so that any loss can take it."""
        counts = self.counts(labels)
        return labels if counts is None else tf.where(counts, labels, tf.zeros_like(labels))

    def as_target(self, outputs: Tensor) -> Tensor:
        """Reshapes an output with no unit per class to the shape of the labels."""
        return keras_outputs.convert(
            lambda x: _reshape_frames(x, self.shape, self.target.shape), outputs
        )

    def amounts(self, outputs: Tensor) -> Tensor:
        """Returns a regression's outputs in the labels' units."""
        if not self.gives_log_odds:
            return outputs
        return keras_outputs.keep_mask(tf.sigmoid(outputs), outputs)

    def logits(self, outputs: Tensor) -> Tensor:
        """Returns logits, for an output with a unit for each class."""
        return keras_outputs.log(outputs) if self.gives_probabilities else outputs

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Returns [..., classes] probabilities. Those of multi-label outputs need not sum to 1."""
        if self.has_unit_per_class:
            if self.gives_probabilities:
                shares = tf.math.divide_no_nan(outputs, tf.reduce_sum(outputs, -1, keepdims=True))
            else:
                shares = tf.nn.softmax(outputs)
            return tf.gather(shares, self.units, axis=-1) if self.units else shares
        outputs = self.as_target(outputs)
        ones = tf.clip_by_value(outputs, 0, 1) if self.gives_probabilities else tf.sigmoid(outputs)
        return tf.stack([1 - ones, ones], axis=-1) if self.is_binary else ones

    def accuracy(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Returns whether each label is predicted, in the labels' shape."""
        if self.has_unit_per_class:
            return objectives.accuracy(self.labels(labels), outputs)
        predicted = self.as_target(outputs) > (0.5 if self.gives_probabilities else 0.0)
        return tf.equal(predicted, tf.cast(labels, tf.float32) > 0.5)


def find_heads(
    network: FramesNetwork,
    schema: FrameSchema,
    example: Any,
    compiled: Mapping[str, Any],
    *,
    required: bool,
) -> list[Head]:
    """Returns a head for each output that has a compiled loss, or for all if none has one.

    Unless heads are `required`, an output that fits no target is left out.
    """
    outputs, heads = network.example_outputs, []
    leading = tuple(tf.nest.flatten(example)[0].shape[: 2 if schema.buffer == "sequences" else 1])
    for output, name in _pair(network, list(compiled or outputs), schema, required).items():
        target, values = schema.targets[name], outputs[output]
        shape = tuple(values.shape[len(leading) :])
        units = _spare_units(target, shape) if compiled else ()
        if values.shape[: len(leading)] == leading and (units or _fits(target, shape)):
            probabilities = keras_outputs.are_probabilities(values)
            if not probabilities and (compiled or target.kind != "regression"):
                probabilities = network.stays_within_0_and_1(output, example)
            heads.append(Head(output, name, target, shape, probabilities, units))
        elif required:
            which = f" for {output}" if len(outputs) > 1 else ""
            raise OutputShapeError(
                f"{network.title} turns an input of shape {describe_shapes(example)} into "
                f"{values.shape}{which}, and {(*leading, *target.output_shape)} was expected: "
                f"{'rows, time' if len(leading) > 1 else 'rows'}, and {_describe(target, shape)}"
            )
    return heads


def _pair(
    network: FramesNetwork, outputs: list[str], schema: FrameSchema, required: bool
) -> dict[str, str]:
    """Returns the name of each output's target."""
    targets = list(schema.targets)
    if len(targets) == 1:
        return dict.fromkeys(outputs, targets[0])
    unnamed = not (network.returns_dict or hasattr(network.network, "output_names"))
    if unnamed and len(outputs) == len(targets):
        return dict(zip(outputs, targets, strict=True))
    if required and set(outputs) != set(targets):
        raise GputuiError(
            f"{network.title} trains the outputs {listing(outputs)}, and the data's targets are "
            f"{listing(targets)}. Name each output's layer, or its key in a dict, after its target"
        )
    return {name: name for name in outputs if name in targets}


def _fits(target: Target, shape: tuple[int, ...]) -> bool:
    as_labels = shape in (target.shape, (*target.shape, 1))
    if target.kind == "classes":
        return shape == target.output_shape or (target.outputs == 2 and as_labels)
    return as_labels or target.shape == (*shape, 1)


def _spare_units(target: Target, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the classes as numbers, if the output has more units, which those can index."""
    if target.kind != "classes" or not shape or shape[:-1] != target.shape:
        return ()
    numbered = all(name.isdecimal() and int(name) < shape[-1] for name in target.classes)
    return tuple(map(int, target.classes)) if numbered and shape[-1] > target.outputs else ()


def _describe(target: Target, shape: tuple[int, ...]) -> str:
    """Says what an output of this `shape` should have held, and how else labels can be read."""
    if target.kind != "classes":
        hint = ". If the labels are classes, set frames.kind=classes"
        return "a number for each target" + hint * (shape[:-1] in (target.shape, target.shape[:-1]))
    hint = ". If the labels are amounts, set frames.kind=regression"
    return "a number for each class" + hint * (shape in (target.shape, (*target.shape, 1)))


def _reshape_frames(values: Tensor, old: tuple[int, ...], new: tuple[int, ...]) -> Tensor:
    """Adds or drops a last axis of size 1."""
    if len(old) == len(new):
        return values
    return values[..., None] if len(new) > len(old) else values[..., 0]
