"""A plain Keras model, a user's or a built-in one, behind the calls that the tasks make."""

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
from gputui.engine.io.user_code import Code, summary
from gputui.engine.training import user_modules
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.hooks import MAX_METRICS, check_metric_name
from gputui.engine.training.tf.objectives import Figure

_TINY = 1e-12


class Contract(NamedTuple):
    """What a task needs of a model."""

    offers: Mapping[str, Any]
    """The arguments that a building function may ask for, by name."""
    example: list[Any]
    """Inputs for a trial call."""
    output: tuple[int, ...]
    """The shape that the trial must give."""
    axes: str
    """That shape, in words."""
    classifies: bool = True
    carries: bool = True
    """Rows continue from step to step, so a model may carry state."""
    causal: bool = False
    """The last input holds the answers to its earlier places."""


class KerasAdapter(keras.Layer):
    """Called as a built-in language model is, but for any inputs."""

    def __init__(self, build: Callable[..., Any], title: str, contract: Contract) -> None:
        super().__init__(name="model", autocast=False)
        self._title = title
        self._generator = keras.random.SeedGenerator(0)
        reset_uids()  # so that unnamed layers, and their weights, are named alike in every build
        self.network, self.own_loss, self.own_metrics = self._parts(
            self._make(build, contract), contract
        )
        self.state_shapes = self._state_shapes(contract)
        self.built = True
        self._probabilities = self._try(contract)

    def call(
        self, inputs: Any, state: Sequence[tf.Tensor] = (), training: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        # Draws with no seed come from a generator that Keras keeps for each thread.
        set_global_attribute(GLOBAL_SEED_GENERATOR, self._generator)
        given = [*tf.nest.flatten(inputs), *state]
        results = self.network(given if len(given) > 1 else given[0], training=training)
        outputs, *carried = (tf.cast(part, tf.float32) for part in tf.nest.flatten(results))
        return outputs, carried

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """A model may end in a softmax or a sigmoid, or in neither."""
        return tf.math.log(outputs + _TINY) if self._probabilities else outputs

    def figures(self, loss: Figure, **metrics: Figure) -> dict[str, Figure]:
        """The task's loss and metrics, which take logits, and the model's own in their place."""

        def on_logits(figure: Figure) -> Figure:
            return lambda labels, outputs: figure(labels, self.logits(outputs))

        usual = {name: on_logits(figure) for name, figure in {"loss": loss, **metrics}.items()}
        return usual | ({"loss": self.own_loss} if self.own_loss else {}) | self.own_metrics()

    def penalty(self, training: bool) -> tf.Tensor | None:
        """What its regularisers add, after a call."""
        terms = self.network.losses if training else []
        return tf.add_n([tf.cast(term, tf.float32) for term in terms]) if terms else None

    def _make(self, build: Callable[..., Any], contract: Contract) -> Any:
        if not callable(build):
            raise GputuiError(f"{self._title} is not a function")
        asked: dict[str, Any] = {}
        for name, parameter in inspect.signature(build).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                asked |= dict(contract.offers)
            elif name in contract.offers:
                asked[name] = contract.offers[name]
            elif parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL:
                raise GputuiError(
                    f"{self._title} takes {name!r}, but its arguments are given by name, "
                    f"from these: {', '.join(contract.offers)}"
                )
        return build(**asked)

    def _parts(
        self, made: Any, contract: Contract
    ) -> tuple[Any, Figure | None, Callable[[], dict[str, Figure]]]:
        parts = dict(made) if isinstance(made, Mapping) else {"model": made}
        network, loss = parts.pop("model", None), parts.pop("loss", None)
        metrics = parts.pop("metrics", {})
        if parts or not isinstance(network, keras.Layer) or not isinstance(metrics, Mapping):
            raise GputuiError(
                f"{self._title} returned {type(made).__name__}, and must return a Keras model, or "
                'a dict of "model" and perhaps "loss" and "metrics" (a dict of functions by name)'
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
        # Behind a function, so that Keras does not take them for parts of this layer.
        return network, loss, lambda: dict(metrics)

    def _state_shapes(self, contract: Contract) -> tuple[tuple[int, ...], ...]:
        shapes = getattr(self.network, "state_shapes", None)
        if shapes is None:
            inputs = getattr(self.network, "inputs", None) or ()
            shapes = [given.shape[1:] for given in inputs[len(contract.example) :]]
        if shapes and not contract.carries:
            raise GputuiError(
                f"{self._title} has {len(contract.example) + len(shapes)} inputs, and "
                f"{len(contract.example)} are expected: only a language model or the sequence "
                "buffer carries state"
            )
        if any(None in shape for shape in shapes):
            raise GputuiError(f"{self._title}: each state needs a fixed shape, not {shapes}")
        return tuple(map(tuple, shapes))

    def _try(self, contract: Contract) -> bool:
        """Call the model, which also builds it. Returns whether it gives probabilities."""
        state = [tf.zeros((contract.output[0], *shape)) for shape in self.state_shapes]
        given = " and ".join(str(example.shape) for example in contract.example)
        try:
            outputs, carried = self(list(map(tf.constant, contract.example)), state)
        except (ValueError, TypeError, tf.errors.OpError) as error:
            error.add_note(f"{self._title} fails on an input of shape {given}: {summary(error)}")
            raise
        if outputs.shape != contract.output:
            raise GputuiError(
                f"{self._title} turns an input of shape {given} into {outputs.shape}, and "
                f"{contract.output} was expected: {contract.axes}"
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
        if contract.causal and self._looks_ahead(contract.example, state, outputs):
            raise GputuiError(
                f"{self._title} looks ahead: its outputs change with later inputs, which hold the "
                "answers. Use causal padding or masks, and no backward layers over the target"
            )
        last = getattr(self.network, "layers", [None])[-1:]
        squashed = any(getattr(x, "activation", None) is keras.activations.sigmoid for x in last)
        shares = np.min(outputs) >= 0 and np.allclose(np.sum(outputs, axis=-1), 1, 0.02)
        return contract.classifies and bool(shares or squashed)

    def _looks_ahead(self, example: list[Any], state: list[tf.Tensor], outputs: tf.Tensor) -> bool:
        def earlier_outputs_differ(last: Any) -> bool:
            again, _ = self(list(map(tf.constant, [*example[:-1], last])), state)
            return not np.allclose(again[:, :-1], outputs[:, :-1], 1e-4, 1e-5, equal_nan=True)

        changed = example[-1].copy()
        changed[:, -1] ^= 1
        return earlier_outputs_differ(changed) and not earlier_outputs_differ(example[-1])


def _wants_one_hot(loss: Any) -> bool:
    name = getattr(loss, "__name__", type(loss).__name__).lower()
    return loss.__module__.startswith("keras.") and name.startswith(("categorical", "binary"))


def _one_hot(loss: Figure, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    return loss(tf.one_hot(labels, outputs.shape[-1]), outputs)


def own(config: TrainingConfig, code: Code, contract: Contract) -> KerasAdapter:
    """The model that `model.name` names as `file.py:function`."""
    assert config.model.own
    file, function = config.model.own
    title = f"{text_to_path(file).name}:{function}"
    offers = {**contract.offers, "config": config}
    build: Any = getattr(user_modules.load(file, code), function, None)
    return KerasAdapter(build, title, contract._replace(offers=offers))


class Replay:
    """Decodes with a plain translation model, which reads each hypothesis afresh for each token.

    Nothing is known of its attention, so every source token counts as attended.
    """

    def __init__(self, model: KerasAdapter) -> None:
        self._model = model
        self.logits = model.logits

    def encode(self, source: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        return [source], [tf.zeros([tf.shape(source)[0], 0], source.dtype)]

    def step(
        self, tokens: tf.Tensor, place: tf.Tensor, memory: Sequence[tf.Tensor], state: Any
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        so_far = tf.concat([state[0], tf.reshape(tokens, [-1, 1])], axis=1)
        outputs, _ = self._model([tf.repeat(memory[0], tf.shape(tokens)[1], axis=0), so_far])
        attention = tf.ones(tf.concat([tf.shape(tokens), tf.shape(memory[0])[1:]], axis=0))
        return outputs[:, -1], attention, [so_far]
