"""Calls the function that builds a Keras model, and refuses models that towers cannot train."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import keras
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.files import text_to_path
from gputui.engine.io.user_code import Code
from gputui.engine.training import user_modules
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.hooks import MAX_METRICS, check_metric_name
from gputui.engine.training.tf.objectives import MetricFunction

_AS_A_SCRIPT = "run your script as it is, with `gputui run -- python SCRIPT`"
_NO_KERAS_2 = f"gputui trains Keras 3 models. To keep Keras 2, {_AS_A_SCRIPT}"


@dataclass(frozen=True)
class ModelParts:
    """What a builder returned: a network, and any functions that it gave beside that."""

    network: Any
    loss: Any
    metrics: Mapping[str, MetricFunction]
    metric_objects: Mapping[str, keras.Metric]
    """The metrics that keep state, which only an objective with a `Scorer` can use."""


@dataclass(frozen=True)
class Builder:
    """A function that builds a model, and the arguments that it may ask for by name."""

    function: Callable[..., Any]
    title: str
    """Names the model in error messages."""
    arguments: Mapping[str, Any]

    def build(self) -> ModelParts:
        with explain_legacy_keras(self.title):
            returned = self.function(**self._requested())
        parts = _unpack(returned, self.title)
        _check_network(parts.network, self.title)
        return parts

    def _requested(self) -> dict[str, Any]:
        requested: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                requested |= dict(self.arguments)
            elif name in self.arguments:
                requested[name] = self.arguments[name]
            elif parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL:
                raise GputuiError(
                    f"{self.title} takes {name!r}, but its arguments are given by name, "
                    f"from these: {', '.join(self.arguments)}"
                )
        return requested


def load_builder(config: TrainingConfig, code: Code, arguments: Mapping[str, Any]) -> Builder:
    """Imports the user's function, which `model.name` gives as `file.py:function`."""
    assert config.model.own
    file, name = config.model.own
    title = f"{text_to_path(file).name}:{name}"
    with explain_legacy_keras(title):
        function = getattr(user_modules.load(file, code), name, None)
    if not callable(function):
        raise GputuiError(f"{title} is not a function")
    return Builder(function, title, {**arguments, "config": config})


@contextmanager
def explain_legacy_keras(title: str) -> Iterator[None]:
    """Names TF_USE_LEGACY_KERAS as the cause, if that makes an import of Keras 2 fail."""
    try:
        yield
    except ImportError as error:
        legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
        if not legacy or "keras" not in str(error).lower():
            raise
        raise GputuiError(
            f"TF_USE_LEGACY_KERAS is set, so {title} asks TensorFlow for Keras 2. Unset it: "
            f"{_NO_KERAS_2}"
        ) from None


def _unpack(returned: Any, title: str) -> ModelParts:
    parts = dict(returned) if isinstance(returned, Mapping) else {"model": returned}
    given = returned if isinstance(returned, list | tuple) else parts.values()
    if any(isinstance(each, tf.data.Dataset | keras.utils.PyDataset) for each in given):
        raise GputuiError(
            f"{title} returned a tf.data pipeline or a PyDataset, and gputui makes the batches "
            f"itself, from files. Return only the model, or {_AS_A_SCRIPT}"
        )
    network, loss = parts.pop("model", None), parts.pop("loss", None)
    metrics = parts.pop("metrics", {})
    if any(base.__module__.startswith("tf_keras.") for base in type(network).__mro__):
        raise GputuiError(
            f"{title} returned a model of Keras 2, which tf_keras and TF_USE_LEGACY_KERAS give. "
            f"{_NO_KERAS_2}"
        )
    if parts or not isinstance(network, keras.Layer) or not isinstance(metrics, Mapping):
        raise GputuiError(
            f"{title} returned {type(returned).__name__}, and must return a Keras model, or a "
            'dict of "model" and perhaps "loss" and "metrics" (a dict of functions by name)'
        )
    if len(metrics) > MAX_METRICS:
        raise GputuiError(f"{title} has over {MAX_METRICS} metrics, the limit")
    for name, metric in metrics.items():
        if check_metric_name(name) == "loss" or not callable(metric):
            raise GputuiError(
                f"{title}: the metric {name!r} must be a function of labels and outputs, "
                "or a keras.Metric, under a name other than loss"
            )
    objects = {name: each for name, each in metrics.items() if isinstance(each, keras.Metric)}
    functions = {name: each for name, each in metrics.items() if name not in objects}
    return ModelParts(network, loss, functions, objects)


def overrides_compute_loss(network: Any) -> bool:
    return _overrides(network, "compute_loss")


def refuse_own_method(title: str, method: str) -> NoReturn:
    raise GputuiError(
        f"{title} has a {method} of its own, and gputui takes the steps. Give the loss to "
        f"compile or add_loss, or {_AS_A_SCRIPT}"
    )


def _overrides(network: Any, method: str) -> bool:
    return getattr(type(network), method, None) not in (None, getattr(keras.Model, method))


def _check_network(network: Any, title: str) -> None:
    if _overrides(network, "train_step"):
        refuse_own_method(title, "train_step")
    layers = network._flatten_layers()
    if any(getattr(layer, "stateful", False) for layer in layers):
        raise GputuiError(
            f"{title} has a layer with stateful=True, whose state no other tower could "
            "take over. Take the state as further inputs, and return it as further outputs"
        )
    of_text = keras.layers.TextVectorization | keras.layers.StringLookup
    strings = [each for each in getattr(network, "inputs", None) or () if each.dtype == "string"]
    if found := strings or [layer for layer in layers if isinstance(layer, of_text)]:
        raise GputuiError(
            f"{title} takes strings ({found[0].name}), and gputui gives a model only numbers. "
            f"Turn the text into numbers beforehand, or {_AS_A_SCRIPT}"
        )
