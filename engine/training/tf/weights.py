"""A model's weights by name, and how given arrays fail to fit them."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras

from gputui.engine.jobs import WEIGHTS, Arrays

_LISTED = 12


def named(model: keras.Layer) -> dict[str, keras.Variable]:
    paths = (WEIGHTS + weight.path.removeprefix("model/") for weight in model.weights)
    return dict(zip(distinct(paths), model.weights, strict=True))


def distinct(names: Iterable[str]) -> list[str]:
    """Two layers of a user's model may have one name."""
    seen: dict[str, None] = {}
    for name in names:
        unique, number = name, 1
        while unique in seen:
            number += 1
            unique = f"{name}_{number}"
        seen[unique] = None
    return list(seen)


def statistics(model: keras.Layer) -> list[keras.Variable]:
    """Weights that a forward pass may change, such as batch normalisation's running means."""
    frozen = {
        id(w) for layer in model._flatten_layers() if not layer.trainable for w in layer.weights
    }
    others = model.non_trainable_weights
    return [w for w in others if id(w) not in frozen and "float" in w.dtype]


def mismatches(weights: Mapping[str, Any], arrays: Arrays) -> str:
    """In words, or empty if they fit."""
    given = {name: array for name, array in arrays.items() if name.startswith(WEIGHTS)}
    kinds = {
        "of another shape": [
            f"{name} ({_shape(given[name])} given, {_shape(weight)} needed)"
            for name, weight in weights.items()
            if name in given and given[name].shape != tuple(weight.shape)
        ],
        "missing": [name for name in weights if name not in given],
        "not in the model": [name for name in given if name not in weights],
    }
    return "; ".join(f"{kind}: {listed(names)}" for kind, names in kinds.items() if names)


def _shape(array: Any) -> str:
    return "×".join(map(str, array.shape)) or "1"


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(name.removeprefix(WEIGHTS) for name in names[:_LISTED]) + more
