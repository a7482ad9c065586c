"""Adapts a plain Keras model, such as a user's, to the tasks' calls, and checks it by a trial."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common.global_state import set_global_attribute
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils.naming import reset_uids

from gputui.engine.errors import GputuiError
from gputui.engine.io.user_code import Code, summarise_error
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import keras_outputs, token_metrics
from gputui.engine.training.tf.objectives import MetricFunction
from gputui.engine.training.tf.user_model import (
    Builder,
    load_builder,
    overrides_compute_loss,
    refuse_own_method,
)

TRIAL_ERRORS = (ValueError, TypeError, LookupError, AttributeError, tf.errors.OpError)
"""What Keras, TensorFlow and users' code raise when an input does not suit them."""


class OutputShapeError(GputuiError):
    """A model's outputs do not fit the labels, as those were read."""


class KerasAdapter(keras.Layer):
    """Wraps a Keras model so that `adapter(inputs, state)` returns `(outputs, new_state)`.

    A subclass defines `call`, sets `state_shapes`, and then calls `try_on`.
    """

    state_shapes: tuple[tuple[int, ...], ...]
    gives_probabilities = False

    def __init__(self, builder: Builder) -> None:
        super().__init__(name="model", autocast=False)
        self.title = builder.title
        self._generator = keras.random.SeedGenerator(0)
        reset_uids()  # so that unnamed layers, and their weights, are named alike in every build
        self.parts = builder.build()
        self.network = self.parts.network
        self.built = True

    def run_network(self, inputs: Any, training: bool) -> Any:
        """Calls the network, and returns its results in float32."""
        # Draws with no seed come from a generator that Keras keeps for each thread.
        set_global_attribute(GLOBAL_SEED_GENERATOR, self._generator)
        to_float32 = partial(keras_outputs.convert, partial(tf.cast, dtype=tf.float32))
        return keras.tree.map_structure(to_float32, self.network(inputs, training=training))

    def logits(self, outputs: Tensor) -> Tensor:
        """Converts outputs to logits, if they are probabilities."""
        return keras_outputs.log(outputs) if self.gives_probabilities else outputs

    def loss_and_metrics(
        self, loss: MetricFunction, *, classifies: bool = True, **metrics: MetricFunction
    ) -> dict[str, MetricFunction]:
        """Returns the task's loss and metrics, which take logits, overridden by the model's own."""

        def on_logits(function: MetricFunction) -> MetricFunction:
            return lambda labels, outputs: function(labels, self.logits(outputs))

        functions = {name: on_logits(each) for name, each in {"loss": loss, **metrics}.items()}
        if own := self.parts.loss or getattr(self.network, "loss", None):
            functions["loss"] = plain_loss(own, classifies)
        return functions | dict(self.parts.metrics)

    def penalty(self, training: bool) -> Tensor | None:
        """Returns the sum of the model's regularisation losses from its last call, if any."""
        terms = self.network.losses if training else []
        return tf.add_n([tf.cast(term, tf.float32) for term in terms]) if terms else None

    def find_state(self, other_inputs: Sequence[Any]) -> None:
        """Takes the state's shapes from the model's own list, or else from these inputs."""
        shapes = getattr(self.network, "state_shapes", None)
        if shapes is None:
            shapes = [tensor.shape[1:] for tensor in other_inputs]
        if any(None in shape for shape in shapes):
            raise GputuiError(f"{self.title}: each state needs a fixed shape, not {shapes}")
        self.state_shapes = tuple(map(tuple, shapes))

    def zero_state(self, rows: Any) -> list[Tensor]:
        return [tf.zeros((rows, *shape)) for shape in self.state_shapes]

    def try_on(self, example: Any) -> Any:
        """Builds the model by calling it on the `example` inputs, and returns the outputs."""
        state = self.zero_state(len(tf.nest.flatten(example)[0]))
        try:
            outputs, carried = self(tf.nest.map_structure(tf.constant, example), state)
        except TRIAL_ERRORS as error:
            error.add_note(
                f"{self.title} fails on an input of shape {describe_shapes(example)}: "
                f"{summarise_error(error)}"
            )
            raise
        if [part.shape for part in carried] != [part.shape for part in state]:
            raise GputuiError(
                f"{self.title} returns state of shapes {[tuple(x.shape) for x in carried]} after "
                f"its outputs, and {[tuple(x.shape) for x in state]} was expected, as it takes"
            )
        if not self.trainable_weights:
            raise GputuiError(f"{self.title} has no weights to train")
        for weight in self.trainable_weights:
            if weight.dtype != "float32":
                raise GputuiError(
                    f"{self.title}: {weight.path} is {weight.dtype}, and weights must be float32. "
                    "Set train.precision to compute in less"
                )
        return outputs


def describe_shapes(arrays: Any) -> str:
    return " and ".join(str(array.shape) for array in tf.nest.flatten(arrays))


def plain_loss(identifier: Any, classifies: bool) -> MetricFunction:
    """Returns a loss as a function of labels, which for classes are indices, and outputs."""
    loss = keras.losses.get(identifier)
    unreduced: MetricFunction = getattr(loss, "call", loss)
    name = getattr(loss, "__name__", type(loss).__name__).lower()
    one_hot = loss.__module__.startswith("keras.") and name.startswith(("categorical", "binary"))
    if not (classifies and one_hot):
        return unreduced

    def on_one_hot(labels: Tensor, outputs: Tensor) -> Tensor:
        units = outputs.shape[-1]
        return unreduced(tf.one_hot(labels, max(units, 2))[..., -units:], outputs)

    return on_one_hot


class ModelContract(NamedTuple):
    """Describes the inputs and outputs that a task requires of a model of tokens."""

    arguments: Mapping[str, Any]
    """The arguments that the model's builder function may ask for, by name."""
    example_inputs: list[Any]
    """Inputs for a trial call. The last holds the labels of earlier positions."""
    output_shape: tuple[int, ...]
    """The shape that the trial call must return."""
    output_axes: str
    """That shape in words, for error messages."""
    allows_state: bool = True
    """Whether rows continue from step to step, so that a model may carry state."""


class TokenAdapter(KerasAdapter):
    """Wraps a model that predicts each next token, and has no other output."""

    def __init__(self, builder: Builder, contract: ModelContract) -> None:
        super().__init__(builder)
        if overrides_compute_loss(self.network):
            refuse_own_method(self.title, "compute_loss")
        examples = contract.example_inputs
        self.find_state((getattr(self.network, "inputs", None) or ())[len(examples) :])
        if self.state_shapes and not contract.allows_state:
            raise GputuiError(
                f"{self.title} has {len(examples) + len(self.state_shapes)} inputs, and "
                f"{len(examples)} are expected: only a language model or the sequence buffer "
                "carries state"
            )
        outputs = self.try_on(examples)
        if outputs.shape != contract.output_shape:
            raise GputuiError(
                f"{self.title} turns an input of shape {describe_shapes(examples)} into "
                f"{outputs.shape}, and {contract.output_shape} was expected: {contract.output_axes}"
            )
        if self._sees_future(examples, outputs):
            raise GputuiError(
                f"{self.title} looks ahead: its outputs change with later inputs, which hold the "
                "answers. Use causal padding or masks, and no backward layers over the target"
            )
        self.gives_probabilities = keras_outputs.are_probabilities(outputs)
        self.compiled_metrics = token_metrics.from_compile(self.network, outputs)

    def loss_and_metrics(
        self, loss: MetricFunction, *, classifies: bool = True, **metrics: MetricFunction
    ) -> dict[str, MetricFunction]:
        functions = super().loss_and_metrics(loss, classifies=classifies, **metrics)
        compiled = self.compiled_metrics.functions
        return functions | {name: compiled[name] for name in compiled if name not in functions}

    def call(
        self, inputs: Any, state: Sequence[Tensor] = (), training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        flat = [*tf.nest.flatten(inputs), *state]
        results = self.run_network(flat if len(flat) > 1 else flat[0], training)
        outputs, *carried = tf.nest.flatten(results)
        return outputs, carried

    def _sees_future(self, examples: list[Any], outputs: Tensor) -> bool:
        """Tests whether changing the last token changes the outputs at earlier positions."""

        def earlier_outputs_differ(last: Any) -> bool:
            inputs = list(map(tf.constant, [*examples[:-1], last]))
            new_outputs, _ = self(inputs, self.zero_state(len(last)))
            return not np.allclose(new_outputs[:, :-1], outputs[:, :-1], 1e-4, 1e-5, equal_nan=True)

        changed = examples[-1].copy()
        changed[:, -1] ^= 1
        return earlier_outputs_differ(changed) and not earlier_outputs_differ(examples[-1])


def load_user_model(config: TrainingConfig, code: Code, contract: ModelContract) -> TokenAdapter:
    """Builds the user's model of tokens, which `model.name` gives as `file.py:function`."""
    adapter = TokenAdapter(load_builder(config, code, contract.arguments), contract)
    if names := list(adapter.parts.metric_objects):
        raise GputuiError(
            f"{adapter.title}: in a model of text, the metric {names[0]!r} must be a function of "
            "labels and outputs that keeps no state"
        )
    return adapter
