"""Computes the parts of Keras's `compute_loss` so that they add up over towers and passes.

Keras divides a loss's sum by a count that depends on the whole batch. Here each part of a batch
gives only its sums, and the divisor is computed once, before the batch is split.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras.src.losses import loss as keras_loss_module

from gputui.engine.errors import GputuiError
from gputui.engine.text import listing
from gputui.engine.training.protocols import Tensor

COPIES = 4
"""A trial repeats its rows this many times, to tell a sum over the rows from a mean."""
OF_AMOUNTS = ("mean_", "huber", "log_cosh")
"""The names of Keras's regression losses start with one of these."""

# A Loss that a user's code calls would divide by the number of towers, as each tower's share
# of the batch already does here.
keras_loss_module.scale_loss_for_distribution = lambda value: value


class RowSums(NamedTuple):
    """A loss or a metric of some rows."""

    sums: Tensor
    """[rows]: the weighted values, summed."""
    divisor: Tensor | None = None
    """What Keras divides by, if the rows are a whole batch. None means the real frames."""


def reduce_rows(
    values: Tensor,
    real: Tensor,
    masks: Sequence[Tensor] = (),
    sample_weights: Tensor | None = None,
    reduction: str | None = "mean",
) -> RowSums:
    """Weights and sums `values`. `real` is 0 for padding, and all share their leading axes."""
    size = values.shape[real.shape.rank :].num_elements()
    counted = _align(real, values)
    for mask in masks:
        counted = counted * _align(mask, values)
    weights = counted if sample_weights is None else counted * _align(sample_weights, values)
    # The value of padding may well be NaN, which no weight of 0 would undo.
    weighted = tf.where(counted > 0, values * weights, 0.0)
    sums = tf.reduce_sum(weighted, axis=list(range(1, weighted.shape.rank)))
    if reduction in ("sum", "none", None):
        return RowSums(sums, tf.constant(1.0))
    by_weight = reduction == "mean_with_sample_weight" and sample_weights is not None
    if not masks and not by_weight:
        return RowSums(sums / size if size > 1 else sums)
    # Only static sizes are read, so that the divisor needs no forward pass.
    divisor = weights if by_weight else counted
    repeats = size // divisor.shape[real.shape.rank :].num_elements()
    return RowSums(sums, tf.reduce_sum(divisor) * repeats)


def _align(weights: Tensor, values: Tensor) -> Tensor:
    """Gives the weights as many axes as the values have."""
    weights, rank = tf.cast(weights, tf.float32), values.shape.rank
    while weights.shape.rank > rank and weights.shape[-1] == 1:
        weights = weights[..., 0]
    sizes = zip(weights.shape[1:], values.shape[1:], strict=False)
    if weights.shape.rank > rank or any(own not in (1, None, other) for own, other in sizes):
        raise GputuiError(
            f"a row's weights or mask have shape {weights.shape[1:]}, which does not fit the "
            f"shape {values.shape[1:]} of its losses"
        )
    return weights[(..., *[None] * (rank - weights.shape.rank))]


def grows_with_rows(once: Tensor, repeated: Tensor) -> bool:
    """Tells a sum from a mean, given its value for some rows and for `COPIES` of them."""
    return bool(abs(tf.reduce_sum(repeated)) > COPIES**0.5 * abs(tf.reduce_sum(once)) > 0)


def spread(value: Tensor, real: Tensor, *, is_sum: bool) -> RowSums:
    """Shares one number, which is a sum or else a mean over all the frames, among the rows."""
    frames = tf.reduce_sum(real, axis=list(range(1, real.shape.rank)))
    if not is_sum:
        return RowSums(frames * value)
    used = tf.cast(frames > 0, tf.float32)
    return RowSums(used * value / tf.cast(tf.size(used), tf.float32), tf.constant(1.0))


class AddedLosses:
    """The terms of `add_loss` and of regularisers. Keras sums each, and adds it to the loss."""

    def __init__(self, network: Any, call: Callable[[int, bool], object]) -> None:
        """`call(copies, training)` runs the network on that many copies of some example rows."""

        def terms(copies: int, training: bool) -> list[Tensor]:
            with keras.StatelessScope([(w, w) for w in network.weights], collect_losses=True):
                call(copies, training)
                return list(network.losses)

        self._network = network
        self._is_sum: dict[bool, list[bool]] = {}
        for training in (True, False):
            once = terms(1, training)
            repeated = terms(COPIES, training) if once else []
            self._is_sum[training] = list(map(grows_with_rows, once, repeated))
        regularised = [weight for weight in network.trainable_weights if weight.regularizer]
        self.from_outputs = len(self._is_sum[True]) > len(regularised)
        """Whether any term comes from the forward pass, and not from the weights alone."""
        self.has_sums = any(self._is_sum[True] + self._is_sum[False])

    def row_sums(self, real: Tensor, training: bool) -> list[RowSums]:
        """Returns the terms of the network's last call."""
        return [
            spread(tf.reduce_sum(tf.cast(term, tf.float32)), real, is_sum=is_sum)
            for term, is_sum in zip(self._network.losses, self._is_sum[training], strict=True)
        ]


def compiled_losses(network: Any, outputs: Sequence[str], title: str) -> dict[str, Any]:
    """Returns `compile`'s loss and its weight for each output that has one, by name."""
    compiled = getattr(network, "_compile_loss", None)
    if compiled is None:
        return {}
    losses = _by_output(compiled._user_loss, outputs, f"{title}: compile's loss")
    weights = _by_output(compiled._user_loss_weights, outputs, f"{title}: compile's loss_weights")
    return {
        name: (losses[name], 1.0 if weights.get(name) is None else weights[name])
        for name in outputs
        if losses.get(name) is not None
    }


def _by_output(given: Any, outputs: Sequence[str], what: str) -> dict[str, Any]:
    if not keras.tree.is_nested(given):
        return dict.fromkeys(outputs, given)
    if isinstance(given, Mapping) and not len(given) == len(outputs) == 1:
        if unknown := [name for name in given if name not in outputs]:
            raise GputuiError(
                f"{what} names {listing(unknown)}, and the outputs are {listing(list(outputs))}"
            )
        return dict(given)
    entries = keras.tree.flatten(given)
    if len(entries) != len(outputs):
        raise GputuiError(
            f"{what} has {len(entries)} entries, and the outputs are {listing(list(outputs))}"
        )
    return dict(zip(outputs, entries, strict=True))


def builtin_name(loss: Any) -> str:
    """Returns the name of the function of Keras's own that a loss uses, or "" for a user's."""
    function = getattr(loss, "fn", loss)
    is_builtin = getattr(function, "__module__", "").startswith("keras.")
    return str(getattr(function, "__name__", "")) if is_builtin else ""


def misread_outputs(loss: Any, are_probabilities: bool, title: str) -> str:
    """Says so if a cross-entropy would take logits for probabilities, or the reverse."""
    name, from_logits = builtin_name(loss), bool(option(loss, "from_logits"))
    if "crossentropy" not in name or from_logits != are_probabilities:
        return ""
    if from_logits:
        return (
            f"{title} returns probabilities, and its {name} has from_logits=True. Remove that, "
            "or the last softmax or sigmoid"
        )
    return (
        f"{title} returns logits, and its {name} expects probabilities. Give the loss "
        f"from_logits=True, or end in a {'sigmoid' if name.startswith('binary') else 'softmax'}"
    )


def label_kind(losses: Any) -> str | None:
    """Returns "classes" or "regression", if all these losses take only labels of that kind."""
    given = [loss for loss in tf.nest.flatten(losses) if loss not in (None, "ce", "crossentropy")]
    names = [builtin_name(keras.losses.get(loss)) for loss in given]
    for kind, prefixes in (("classes", ("sparse_",)), ("regression", OF_AMOUNTS)):
        if names and all(name.startswith(prefixes) for name in names):
            return kind
    return None


def option(loss: Any, name: str) -> Any:
    """Returns an argument that one of Keras's losses was given, such as `from_logits`."""
    return getattr(loss, "_fn_kwargs", {}).get(name)
