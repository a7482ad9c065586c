"""Writes and loads the state of a Keras `fit` at the end of an epoch.

`arrays.npz` has the variables by owner and position. `state.json` has the rest: how to build the
model and its optimisers, the histories, the global random generators, and what callbacks such as
`EarlyStopping` remember.
"""

from __future__ import annotations

import contextlib
import json
import numbers
import random
import sys
import zipfile
from pathlib import Path
from typing import Any

from .keras_state import copy_all, optimizers_of, to_host, variables_of
from .session import session

_CALLBACK_STATE = ("best", "best_epoch", "wait", "cooldown_counter", "stopped_epoch")


class EpochState:
    """The state of a training now. It refers to the live variables until `copy` is called."""

    def __init__(self, keras: Any, model: Any, callbacks: Any, histories: list[Any]) -> None:
        self._keras = keras
        self._arrays = variables_of(keras, model)
        positions = {id(variable): index for index, variable in enumerate(self._arrays["model"])}
        self._state = {
            "build": model.get_build_config(),
            "optimizers": {
                name: [positions.get(id(v)) for v in getattr(one, "_trainable_variables", ())]
                for name, one in optimizers_of(keras, model).items()
                if one.built
            },
            "counts": {owner: len(variables) for owner, variables in self._arrays.items()},
            "histories": histories,
            "random": _random_state() if session.ranks == 1 else None,
            "callbacks": {
                key: {
                    name: value
                    for name in _CALLBACK_STATE
                    if isinstance(value := getattr(one, name, None), numbers.Real)
                }
                for key, one in _keyed(callbacks).items()
            },
        }
        self._best_weights = {
            key: one.best_weights
            for key, one in _keyed(callbacks).items()
            if isinstance(one, keras.callbacks.EarlyStopping) and one.best_weights
        }

    def copy(self) -> None:
        """Copy the variables to host memory. Raises MemoryError if they will not fit."""
        copies = iter(copy_all(self._keras, [v for group in self._arrays.values() for v in group]))
        self._arrays = {
            owner: [next(copies) for _ in group] for owner, group in self._arrays.items()
        }

    def write(self, folder: Path) -> None:
        """Write one variable at a time, which needs little memory."""
        numpy = sys.modules["numpy"]
        (folder / "state.json").write_text(json.dumps(self._state, default=_to_json))
        with zipfile.ZipFile(folder / "arrays.npz", "w") as archive:
            for owner, group in {**self._arrays, **self._best_weights}.items():
                for index, array in enumerate(group):
                    if not isinstance(array, numpy.ndarray):
                        array = to_host(self._keras, array)
                    with archive.open(f"{owner}/{index}.npy", "w", force_zip64=True) as file:
                        numpy.lib.format.write_array(file, array, allow_pickle=False)


def read_state(folder: Path) -> dict[str, Any]:
    """Return what a checkpoint holds beside its arrays."""
    state: dict[str, Any] = json.loads((folder / "state.json").read_text())
    return state


def load(keras: Any, folder: Path, model: Any, callbacks: Any, *, optimizers: bool) -> None:
    """Load the model's variables, and perhaps its optimisers' and the state of `callbacks`."""
    state = read_state(folder)
    strategy = getattr(model, "distribute_strategy", None)
    with strategy.scope() if strategy else contextlib.nullcontext():
        if not model.built:
            model.build_from_config(state["build"])
        _check_count("model", model.variables, state)
        for name, optimizer in optimizers_of(keras, model).items():
            if optimizers and name in state["optimizers"] and not optimizer.built:
                variables = model.variables
                optimizer.build([variables[index] for index in state["optimizers"][name]])
    with sys.modules["numpy"].load(folder / "arrays.npz") as arrays:
        for owner, variables in variables_of(keras, model).items():
            if owner == "model" or optimizers:
                _check_count(owner, variables, state)
                for index, variable in enumerate(variables):
                    variable.assign(_typed(arrays[f"{owner}/{index}"], variable))
        for key, callback in _keyed(callbacks).items():
            vars(callback).update(state["callbacks"].get(key, {}))
            if f"{key}/0" in arrays:
                callback.best_weights = [
                    _typed(arrays[f"{key}/{index}"], weight)
                    for index, weight in enumerate(model.weights)
                ]
    if optimizers and state["random"]:
        _set_random_state(state["random"])


def _random_state() -> dict[str, Any]:
    """Shuffling draws on these generators, and so does dropout with PyTorch."""
    state = {"python": random.getstate(), "numpy": sys.modules["numpy"].random.get_state()}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state().tolist()
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state().tolist()
    return state


def _set_random_state(state: dict[str, Any]) -> None:
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words), gauss))
    sys.modules["numpy"].random.set_state(tuple(state["numpy"]))
    if (torch := sys.modules.get("torch")) and "torch" in state:
        torch.set_rng_state(torch.ByteTensor(state["torch"]))
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(torch.ByteTensor(state["cuda"]))


def _check_count(owner: str, variables: list[Any], state: dict[str, Any]) -> None:
    if len(variables) != (saved := state["counts"].get(owner, 0)):
        raise ValueError(f"the {owner} has {len(variables)} variables, and had {saved}")


def _typed(array: Any, variable: Any) -> Any:
    """NumPy's files hold types such as bfloat16 as plain bytes."""
    if array.shape != tuple(variable.shape):
        raise ValueError(f"{variable.path} has the shape {variable.shape}, and had {array.shape}")
    return array.view(variable.dtype) if array.dtype.kind == "V" else array


def _keyed(callbacks: Any) -> dict[str, Any]:
    every = callbacks.callbacks if callbacks else ()
    return {f"{type(one).__name__}-{index}": one for index, one in enumerate(every)}


def _to_json(value: Any) -> Any:
    """Convert the arrays, tensors and shapes that a history or a build config may hold."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        plain = sys.modules["numpy"].asarray(value).tolist()
        if plain is not value:
            return plain
    return None
