"""Names a model's weights as checkpoints do, and compares them with stored arrays."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.training.progress import ParameterCount

UNAVERAGED = "unaveraged/"
"""If a checkpoint's weights are a running average, the trained ones have this prefix."""

_MAX_LISTED = 12


class ExternalWeights(keras.Layer):
    """Holds frozen weights that the task loads by itself, and that checkpoints leave out."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, trainable=False)
        self.built = True


def named(model: keras.Layer) -> dict[str, keras.Variable]:
    """Returns the weights that a checkpoint holds, by their names in it."""
    holders = (layer for layer in model._flatten_layers() if isinstance(layer, ExternalWeights))
    external = {id(weight) for holder in holders for weight in holder.weights}
    saved = [weight for weight in model.weights if id(weight) not in external]
    paths = (WEIGHTS + weight.path.removeprefix("model/") for weight in saved)
    return dict(zip(distinct(paths), saved, strict=True))


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers repeated names, since two layers of a user's model may have the same one."""
    seen: dict[str, None] = {}
    for name in names:
        unique, number = name, 1
        while unique in seen:
            number += 1
            unique = f"{name}_{number}"
        seen[unique] = None
    return list(seen)


def statistics(model: keras.Layer) -> list[keras.Variable]:
    """Lists the weights that a forward pass may change, such as batch normalisation's means."""
    frozen = {
        id(w) for layer in model._flatten_layers() if not layer.trainable for w in layer.weights
    }
    others = model.non_trainable_weights
    return [w for w in others if id(w) not in frozen and "float" in w.dtype]


def frozen_names(model: keras.Layer) -> frozenset[str]:
    """Names the arrays of a checkpoint that belong to frozen layers, or are the base of a LoRA."""
    frozen = {
        id(weight)
        for layer in model._flatten_layers()
        if not layer.trainable or getattr(layer, "lora_enabled", False)
        for weight in layer.weights
        if not weight.trainable
    }
    paths = [name.removeprefix(WEIGHTS) for name, w in named(model).items() if id(w) in frozen]
    return frozenset(prefix + path for path in paths for prefix in (WEIGHTS, UNAVERAGED))


def count_parameters(model: keras.Layer) -> ParameterCount:
    """Counts all the weights, and also the trained ones if a layer or a LoRA's base is frozen."""
    total, trained = (
        sum(math.prod(weight.shape) for weight in each)
        for each in (model.weights, model.trainable_weights)
    )
    has_frozen = frozen_names(model) or len(named(model)) < len(model.weights)
    return ParameterCount(total, trained if has_frozen else None)


def mismatches(weights: Mapping[str, Any], arrays: Arrays) -> str:
    """Describes how `arrays` fail to fit `weights`. The result is empty if they fit."""
    stored = {name: array for name, array in arrays.items() if name.startswith(WEIGHTS)}
    kinds = {
        "of another shape": [
            f"{name} ({_shape(stored[name])} given, {_shape(weight)} needed)"
            for name, weight in weights.items()
            if name in stored and stored[name].shape != tuple(weight.shape)
        ],
        "missing": [name for name in weights if name not in stored],
        "not in the model": [name for name in stored if name not in weights],
    }
    return "; ".join(f"{kind}: {list_names(names)}" for kind, names in kinds.items() if names)


def _shape(array: Any) -> str:
    return "×".join(map(str, array.shape)) or "1"


def list_names(names: list[str]) -> str:
    """Joins the first few weight names for a message, and counts the rest."""
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(name.removeprefix(WEIGHTS) for name in names[:_MAX_LISTED]) + more
