"""Builds and checks a plain Keras model, such as a user's, and adapts it to the tasks' calls."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common.global_state import set_global_attribute
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils.naming import reset_uids

from gputui.engine.errors import GputuiError
from gputui.engine.files import text_to_path
from gputui.engine.io.user_code import Code, summarise_error
from gputui.engine.training import user_modules
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.hooks import MAX_METRICS, check_metric_name
from gputui.engine.training.tf.objectives import MetricFunction

_EPSILON = 1e-12


class ModelContract(NamedTuple):
    """Describes the inputs and outputs that a task requires of a model."""

    arguments: Mapping[str, Any]
    """The arguments that the model's builder function may ask for, by name."""
    example_inputs: list[Any]
    """Inputs for a trial call."""
    output_shape: tuple[int, ...]
    """The shape that the trial call must return."""
    output_axes: str
    """That shape in words, for error messages."""
    classifies: bool = True
    allows_state: bool = True
    """Whether rows continue from step to step, so that a model may carry state."""
    causal: bool = False
    """Whether the last input holds the labels of earlier positions, which must not see it."""


class KerasAdapter(keras.Layer):
    """Wraps a Keras model so that `adapter(inputs, state)` returns `(outputs, new_state)`."""

    def __init__(self, build: Callable[..., Any], title: str, contract: ModelContract) -> None:
        """Calls `build` and checks its model. `title` names the model in error messages."""
        super().__init__(name="model", autocast=False)
        self._title = title
        self._generator = keras.random.SeedGenerator(0)
        reset_uids()  # so that unnamed layers, and their weights, are named alike in every build
        self.network, self.user_loss, self.user_metrics = self._unpack(
            self._call_builder(build, contract), contract
        )
        self.state_shapes = self._state_shapes(contract)
        self.built = True
        self._gives_probabilities = self._check(contract)

    def call(
        self, inputs: Any, state: Sequence[tf.Tensor] = (), training: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        # Draws with no seed come from a generator that Keras keeps for each thread.
        set_global_attribute(GLOBAL_SEED_GENERATOR, self._generator)
        flat = [*tf.nest.flatten(inputs), *state]
        results = self.network(flat if len(flat) > 1 else flat[0], training=training)
        outputs, *carried = (tf.cast(part, tf.float32) for part in tf.nest.flatten(results))
        return outputs, carried

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Converts outputs to logits, if the model ends in a softmax or a sigmoid."""
        return tf.math.log(outputs + _EPSILON) if self._gives_probabilities else outputs

    def loss_and_metrics(
        self, loss: MetricFunction, **metrics: MetricFunction
    ) -> dict[str, MetricFunction]:
        """Returns the task's loss and metrics, which take logits, overridden by the model's own."""

        def on_logits(function: MetricFunction) -> MetricFunction:
            return lambda labels, outputs: function(labels, self.logits(outputs))

        defaults = {
            name: on_logits(function) for name, function in {"loss": loss, **metrics}.items()
        }
        return defaults | ({"loss": self.user_loss} if self.user_loss else {}) | self.user_metrics()

    def penalty(self, training: bool) -> tf.Tensor | None:
        """Returns the sum of the model's regularisation losses from its last call, if any."""
        terms = self.network.losses if training else []
        return tf.add_n([tf.cast(term, tf.float32) for term in terms]) if terms else None

    def _call_builder(self, build: Callable[..., Any], contract: ModelContract) -> Any:
        if not callable(build):
            raise GputuiError(f"{self._title} is not a function")
        requested: dict[str, Any] = {}
        for name, parameter in inspect.signature(build).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                requested |= dict(contract.arguments)
            elif name in contract.arguments:
                requested[name] = contract.arguments[name]
            elif parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL:
                raise GputuiError(
                    f"{self._title} takes {name!r}, but its arguments are given by name, "
                    f"from these: {', '.join(contract.arguments)}"
                )
        return build(**requested)

    def _unpack(
        self, returned: Any, contract: ModelContract
    ) -> tuple[Any, MetricFunction | None, Callable[[], dict[str, MetricFunction]]]:
        """Checks what the builder returned, and splits it into network, loss and metrics."""
        parts = dict(returned) if isinstance(returned, Mapping) else {"model": returned}
        network, loss = parts.pop("model", None), parts.pop("loss", None)
        metrics = parts.pop("metrics", {})
        if parts or not isinstance(network, keras.Layer) or not isinstance(metrics, Mapping):
            raise GputuiError(
                f"{self._title} returned {type(returned).__name__}, and must return a Keras "
                'model, or a dict of "model" and perhaps "loss" and "metrics" (a dict of functions '
                "by name)"
            )
        if len(metrics) > MAX_METRICS:
            raise GputuiError(f"{self._title} has over {MAX_METRICS} metrics, the limit")
        for name, metric in metrics.items():
            if (
                check_metric_name(name) == "loss"
                or isinstance(metric, keras.Metric)
                or not callable(metric)
            ):
                raise GputuiError(
                    f"{self._title}: the metric {name!r} must be a function of labels and outputs "
                    "that keeps no state, under a name other than loss"
                )
        if loss is None and getattr(network, "compiled", False):
            loss = network.loss
        loss = loss and keras.losses.get(loss)
        if loss and contract.classifies and _wants_one_hot(loss):
            loss = partial(_one_hot, getattr(loss, "call", loss))
        for method in ("train_step", "compute_loss"):
            if getattr(type(network), method, None) not in (None, getattr(keras.Model, method)):
                raise GputuiError(
                    f"{self._title} has a {method} of its own, and gputui takes the steps. "
                    'Return {"model": model, "loss": function}, or use add_loss'
                )
        if any(getattr(layer, "stateful", False) for layer in network._flatten_layers()):
            raise GputuiError(
                f"{self._title} has a layer with stateful=True, whose state no other tower could "
                "take over. Take the state as further inputs, and return it as further outputs"
            )
        # The metrics are behind a function, so that Keras does not track them as sublayers.
        return network, loss, lambda: dict(metrics)

    def _state_shapes(self, contract: ModelContract) -> tuple[tuple[int, ...], ...]:
        shapes = getattr(self.network, "state_shapes", None)
        if shapes is None:
            inputs = getattr(self.network, "inputs", None) or ()
            shapes = [tensor.shape[1:] for tensor in inputs[len(contract.example_inputs) :]]
        if shapes and not contract.allows_state:
            raise GputuiError(
                f"{self._title} has {len(contract.example_inputs) + len(shapes)} inputs, and "
                f"{len(contract.example_inputs)} are expected: only a language model or the "
                "sequence buffer carries state"
            )
        if any(None in shape for shape in shapes):
            raise GputuiError(f"{self._title}: each state needs a fixed shape, not {shapes}")
        return tuple(map(tuple, shapes))

    def _check(self, contract: ModelContract) -> bool:
        """Builds and checks the model with a trial call. Returns whether it gives probabilities."""
        state = [tf.zeros((contract.output_shape[0], *shape)) for shape in self.state_shapes]
        shapes = " and ".join(str(array.shape) for array in contract.example_inputs)
        try:
            outputs, carried = self(list(map(tf.constant, contract.example_inputs)), state)
        except (ValueError, TypeError, tf.errors.OpError) as error:
            error.add_note(
                f"{self._title} fails on an input of shape {shapes}: {summarise_error(error)}"
            )
            raise
        if outputs.shape != contract.output_shape:
            raise GputuiError(
                f"{self._title} turns an input of shape {shapes} into {outputs.shape}, and "
                f"{contract.output_shape} was expected: {contract.output_axes}"
            )
        if [part.shape for part in carried] != [part.shape for part in state]:
            raise GputuiError(
                f"{self._title} returns state of shapes {[tuple(x.shape) for x in carried]} after "
                f"its outputs, and {[tuple(x.shape) for x in state]} was expected, as it takes"
            )
        if not self.trainable_weights:
            raise GputuiError(f"{self._title} has no weights to train")
        for weight in self.trainable_weights:
            if weight.dtype != "float32":
                raise GputuiError(
                    f"{self._title}: {weight.path} is {weight.dtype}, and weights must be float32. "
                    "Set train.precision to compute in less"
                )
        if contract.causal and self._sees_future(contract.example_inputs, state, outputs):
            raise GputuiError(
                f"{self._title} looks ahead: its outputs change with later inputs, which hold the "
                "answers. Use causal padding or masks, and no backward layers over the target"
            )
        last = getattr(self.network, "layers", [None])[-1:]
        ends_in_sigmoid = any(
            getattr(x, "activation", None) is keras.activations.sigmoid for x in last
        )
        sums_to_one = np.min(outputs) >= 0 and np.allclose(np.sum(outputs, axis=-1), 1, 0.02)
        return contract.classifies and bool(sums_to_one or ends_in_sigmoid)

    def _sees_future(
        self, example_inputs: list[Any], state: list[tf.Tensor], outputs: tf.Tensor
    ) -> bool:
        """Tests whether changing the last token changes the outputs at earlier positions."""

        def earlier_outputs_differ(last: Any) -> bool:
            new_outputs, _ = self(list(map(tf.constant, [*example_inputs[:-1], last])), state)
            return not np.allclose(new_outputs[:, :-1], outputs[:, :-1], 1e-4, 1e-5, equal_nan=True)

        changed = example_inputs[-1].copy()
        changed[:, -1] ^= 1
        return earlier_outputs_differ(changed) and not earlier_outputs_differ(example_inputs[-1])


def _wants_one_hot(loss: Any) -> bool:
    name = getattr(loss, "__name__", type(loss).__name__).lower()
    return loss.__module__.startswith("keras.") and name.startswith(("categorical", "binary"))


def _one_hot(loss: MetricFunction, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    return loss(tf.one_hot(labels, outputs.shape[-1]), outputs)


def load_user_model(config: TrainingConfig, code: Code, contract: ModelContract) -> KerasAdapter:
    """Builds the user's model, which `model.name` gives as `file.py:function`."""
    assert config.model.own
    file, function = config.model.own
    title = f"{text_to_path(file).name}:{function}"
    arguments = {**contract.arguments, "config": config}
    build: Any = getattr(user_modules.load(file, code), function, None)
    return KerasAdapter(build, title, contract._replace(arguments=arguments))
