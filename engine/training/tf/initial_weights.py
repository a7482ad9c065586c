"""Loads the weights that `model.init_from` names into a new model."""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy

from gputui.engine.errors import GputuiError
from gputui.engine.events import Notice
from gputui.engine.io import cache
from gputui.engine.io.user_code import summarise_error
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.init_from import KERAS_FILES
from gputui.engine.training.tf import weights


def start_from(model: keras.Layer, spec: TrainingRun, data: Path) -> Iterator[Notice]:
    """Loads the run's initial weights, if it has any. Nothing happens until this is iterated."""
    if spec.initial is None:
        return
    source, allow_partial = spec.config.model.init_from, spec.config.model.init_partial
    path = cache.locate(spec.initial, data)
    if suffix := next((end for end in KERAS_FILES if source.lower().endswith(end)), None):
        yield Notice(
            text=_from_keras_file(model.network, path, suffix, source, allow_partial=allow_partial)
        )
        return

    stored, variables = safetensors.numpy.load_file(path), weights.named(model)
    # A user's file has no scaling weights, so those computed from the training data stay.
    variables = {
        name: w for name, w in variables.items() if name in stored or "/scaling/" not in name
    }
    fitting = [
        name for name, w in variables.items() if name in stored and stored[name].shape == w.shape
    ]
    problems = weights.mismatches(variables, stored)
    any_fit = any("/scaling/" not in name for name in fitting)
    notice = _check_and_describe(
        source, len(fitting), problems, allow_partial=allow_partial, any_fit=any_fit
    )
    for name in fitting:
        variables[name].assign(stored[name])
    yield Notice(text=notice)


def _check_and_describe(
    source: str, loaded: int, problems: str, *, allow_partial: bool, any_fit: bool
) -> str:
    """Returns the user's notice. Raises if nothing fits, or a partial fit is not allowed."""
    if problems and not (allow_partial and any_fit):
        advice = "; model.init_partial=true takes those that fit" if any_fit else ""
        raise GputuiError(f"the weights of {source} do not fit the model ({problems}){advice}")
    left = f", and left the rest ({problems})" if problems else ""
    return f"started from {loaded} weights of {source}{left}"


def _from_keras_file(
    network: keras.Model, path: Path, suffix: str, source: str, *, allow_partial: bool
) -> str:
    """Loads a Keras file. Keras does not say what it skips, so the weights are first set to NaN."""
    variables = {name: w for name, w in weights.named(network).items() if "float" in w.dtype}
    initial = {name: weight.numpy() for name, weight in variables.items()}
    for weight in variables.values():
        weight.assign(np.full(weight.shape, np.nan))

    def unread() -> list[str]:
        return [name for name, weight in variables.items() if np.isnan(weight.numpy()).any()]

    with tempfile.TemporaryDirectory() as folder:
        named = Path(folder, f"given{suffix}")  # Keras picks the format by suffix
        named.symlink_to(path)
        try:
            network.load_weights(named, skip_mismatch=True)
            if len(unread()) == len(variables) and (inputs := getattr(network, "inputs", None)):
                # `export --model` writes the network inside another model.
                wrapped = keras.Model(inputs, network(inputs if inputs[1:] else inputs[0]))
                wrapped.load_weights(named, skip_mismatch=True)
        except (ValueError, OSError, KeyError, zipfile.BadZipFile) as error:
            raise GputuiError(f"cannot read {source}: {summarise_error(error)}") from error
    left = unread()
    for name in left:
        variables[name].assign(initial[name])
    problems = f"missing or of another shape: {weights.list_names(left)}" if left else ""
    loaded = len(variables) - len(left)
    return _check_and_describe(
        source, loaded, problems, allow_partial=allow_partial, any_fit=loaded > 0
    )
