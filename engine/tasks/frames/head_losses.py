"""The loss of one head: the model's compiled one, a function that its builder gave, or our own."""

import copy
import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf
from keras.src.losses.losses import LossFunctionWrapper
from numpy.typing import NDArray

from gputui.engine.errors import GputuiError
from gputui.engine.io.user_code import summarise_error
from gputui.engine.tasks.frames.heads import Head
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import keras_losses, keras_outputs, objectives
from gputui.engine.training.tf.keras_adapter import TRIAL_ERRORS
from gputui.engine.training.tf.keras_losses import RowSums
from gputui.engine.training.tf.objectives import MetricFunction

LabelForm = Literal["floats", "integers", "one-hot"]
LABEL_FORMS: tuple[LabelForm, ...] = ("floats", "integers", "one-hot")
"""Nothing says which form a user's own loss takes classes in, so these are tried in turn."""


@dataclass(frozen=True)
class HeadFunction:
    """A loss or metric that gives values for each frame of one head."""

    head: Head
    function: MetricFunction
    """Maps a batch's labels and outputs to values with the same leading axes."""
    name: str = ""
    weight: Any = 1.0
    reduction: str | None = "mean"
    ignored_index: int | None = None
    """A class that the data keeps, and that this function's `ignore_class` names."""
    label_form: LabelForm = "integers"
    """The form in which a compiled loss takes classes."""
    scalar_is_sum: bool = False
    """If the function gives one number for all rows, whether that grows with them."""

    def row_sums(
        self, labels: Tensor, outputs: Tensor, real: Tensor, sample_weights: Tensor | None = None
    ) -> RowSums:
        counts = self.head.counts(labels)
        if self.ignored_index is not None:
            others = tf.not_equal(labels, self.ignored_index)
            counts = others if counts is None else counts & others
        values = self.function(self.head.without_ignored(labels), outputs)
        own_mask = keras_outputs.mask_of(values)
        values = tf.cast(values, tf.float32)
        if counts is not None and counts.shape.rank > values.shape.rank:
            raise GputuiError(
                f"the model's {self.name} gives no value for each label, so the ignored label "
                "cannot be left out of it"
            )
        if values.shape.rank == 0:
            if sample_weights is not None:
                values *= tf.reduce_mean(sample_weights)
            return keras_losses.spread(values, real, is_sum=self.scalar_is_sum)
        if values.shape.rank < real.shape.rank:
            raise GputuiError(
                f"the model's {self.name} gives one value for a whole sequence, which comes in "
                "chunks here. Give one for each frame"
            )
        masks = [keras_outputs.mask_of(outputs), own_mask, counts]
        return keras_losses.reduce_rows(
            values, real, [m for m in masks if m is not None], sample_weights, self.reduction
        )


def keras_labels(head: Head, form: LabelForm, labels: Tensor) -> Tensor:
    """Returns a batch's labels as a compiled loss of this `form` takes them."""
    labels = head.labels(labels)
    if not head.has_unit_per_class or form == "integers":
        return labels
    return tf.one_hot(labels, head.shape[-1]) if form == "one-hot" else tf.cast(labels, tf.float32)


def default_loss(head: Head, scale: Any) -> HeadFunction:
    """Returns cross-entropy, or squared error for targets that `scale` standardises."""

    def binary(labels: Tensor, outputs: Tensor) -> Tensor:
        from_logits = not head.gives_probabilities
        labels = tf.cast(labels, tf.float32)
        return keras.ops.binary_crossentropy(labels, head.as_target(outputs), from_logits)

    def categorical(labels: Tensor, outputs: Tensor) -> Tensor:
        return objectives.cross_entropy(labels, head.logits(outputs))

    if head.target.kind == "regression":
        error = partial(standardised_squared_error, scale)
        return plain_function(head, error, "squared error", flat=True)
    if head.has_unit_per_class:
        return plain_function(head, categorical, "cross-entropy")
    return HeadFunction(head, binary, "binary cross-entropy")


def standardised_squared_error(scale: Any, labels: Tensor, outputs: Tensor) -> Tensor:
    """Returns the error in the targets' units, with the gradient of standardised targets."""
    standard = objectives.squared_error(labels / scale, outputs / scale)
    return tf.stop_gradient(objectives.squared_error(labels, outputs)) + (
        standard - tf.stop_gradient(standard)
    )


def absolute_error(head: Head) -> HeadFunction:
    def error(labels: Tensor, outputs: Tensor) -> Tensor:
        return objectives.absolute_error(labels, head.amounts(outputs))

    return plain_function(head, error, "mae", flat=True)


def plain_function(
    head: Head, function: MetricFunction, name: str, *, flat: bool = False
) -> HeadFunction:
    """Adapts a function of n class indices or n frames' targets, which are a matrix if `flat`."""
    target = head.target
    label_shape: tuple[int, ...]
    if target.kind == "classes":
        label_shape, output_shape = (), head.shape[len(target.shape) :] or (1,)
    else:
        label_shape = output_shape = (int(np.prod(target.shape)),) if flat else target.shape

    def on_batch(labels: Tensor, outputs: Tensor) -> Tensor:
        labels = head.labels(labels) if head.units else tf.convert_to_tensor(labels)
        kept = labels.shape.rank - (0 if target.kind == "classes" else len(target.shape))
        values = objectives.per_token(
            name,
            function,
            tf.reshape(labels, [-1, *label_shape]),
            keras_outputs.convert(lambda x: tf.reshape(x, [-1, *output_shape]), outputs),
        )
        return tf.reshape(values, [-1, *labels.shape[1:kept]])

    return HeadFunction(head, on_batch, name)


def compiled_loss(head: Head, identifier: Any, weight: Any, example: Tensor) -> HeadFunction:
    """Adapts what `compile` was given. `example` is the head's output for a few rows."""
    loss = _resolve(identifier, head)
    builtin = keras_losses.builtin_name(loss)
    ignored, ignored_index = keras_losses.option(loss, "ignore_class"), None
    if builtin and ignored is not None:
        if str(ignored) in head.target.classes:
            ignored_index = head.target.classes.index(str(ignored))
        # Ignored labels are masked here, since counting Keras's own mask takes a forward pass.
        loss = copy.copy(loss)
        loss._fn_kwargs = loss._fn_kwargs | {"ignore_class": None}
    overrides_call = type(loss).__call__ is not keras.losses.Loss.__call__
    unreduced = loss if overrides_call else loss.call
    if builtin.startswith(keras_losses.OF_AMOUNTS):  # these train outputs towards 0 and 1
        head = replace(head, gives_probabilities=head.gives_probabilities or head.is_binary)
    if builtin.startswith("binary_") and keras_losses.option(loss, "from_logits"):
        head = replace(head, gives_log_odds=head.target.kind == "regression")

    def adapt(form: LabelForm) -> HeadFunction:
        def function(labels: Tensor, outputs: Tensor) -> Tensor:
            if outputs.shape.rank == 1:  # Keras would take the mean over the rows
                outputs = keras_outputs.convert(lambda x: x[:, None], outputs)
            return unreduced(keras_labels(head, form, labels), outputs)

        once, repeated = (
            function(*_trial_rows(head, example, n)) for n in (1, keras_losses.COPIES)
        )
        return HeadFunction(
            head,
            function,
            name=builtin or loss.name,
            weight=weight,
            reduction=loss.reduction,
            ignored_index=ignored_index,
            label_form=form,
            scalar_is_sum=keras_losses.grows_with_rows(once, repeated),
        )

    forms = LABEL_FORMS
    if builtin:
        forms = ("integers" if builtin.startswith("sparse") else "one-hot",)
    errors = []
    for form in forms:
        try:
            return adapt(form)
        except TRIAL_ERRORS as error:
            errors.append(error)
    errors[0].add_note(
        f"the loss {loss.name} fails on outputs of shape {head.shape} and {head.target.kind} "
        f"labels of shape {head.target.shape}: {summarise_error(errors[0])}"
    )
    raise errors[0]


def check_from_logits(head: Head, identifier: Any, title: str) -> None:
    """Refuses a cross-entropy that would misread the head's outputs."""
    loss = _resolve(identifier, head)
    name = keras_losses.builtin_name(loss)
    if "categorical_" in name and head.shape[-1:] in ((), (1,)):
        raise GputuiError(f"{title} has one unit, and {name} needs one for each class")
    if problem := keras_losses.misread_outputs(loss, head.gives_probabilities, title):
        raise GputuiError(problem)


def _resolve(identifier: Any, head: Head) -> Any:
    if str(identifier).lower() in ("crossentropy", "ce"):
        binary = head.shape[-1:] in ((), (1,))
        kind = "sparse_categorical" if head.has_unit_per_class else "categorical"
        identifier = f"{'binary' if binary else kind}_crossentropy"
    loss = keras.losses.get(identifier)
    if isinstance(loss, keras.losses.Loss):
        return loss
    return LossFunctionWrapper(loss, name=getattr(loss, "__name__", "loss"))


def _trial_rows(head: Head, example: Tensor, copies: int) -> tuple[Tensor, Tensor]:
    chosen = trial_indices(example.shape[1:], copies)
    outputs = keras_outputs.convert(lambda x: tf.gather(x, chosen), example)
    return trial_labels(head, outputs), outputs


def trial_indices(sizes: Collection[int], copies: int) -> NDArray[np.int64]:
    """Repeats two example rows to a number that no axis of these `sizes` could be taken for."""
    rows = next(count for count in itertools.count(3) if count not in sizes)
    return np.tile(np.arange(rows) % 2, copies)


def trial_labels(head: Head, outputs: Tensor) -> Tensor:
    shape = (*outputs.shape[: outputs.shape.rank - len(head.shape)], *head.target.shape)
    return tf.ones(shape, tf.int64 if head.target.kind == "classes" else tf.float32)
