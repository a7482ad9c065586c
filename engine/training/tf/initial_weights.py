"""`model.init_from`: putting given weights into a new model."""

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
    if spec.initial is None:
        return
    source, partly = spec.config.model.init_from, spec.config.model.init_partial
    path = cache.locate(spec.initial, data)
    if suffix := next((end for end in KERAS_FILES if source.lower().endswith(end)), None):
        yield Notice(text=_from_keras_file(model.network, path, suffix, source, partly=partly))
        return

    given, own = safetensors.numpy.load_file(path), weights.named(model)
    # A user's own file of weights has no scalings, and then the training data's stay.
    own = {name: w for name, w in own.items() if name in given or "/scaling/" not in name}
    fitting = [name for name, w in own.items() if name in given and given[name].shape == w.shape]
    problems = weights.mismatches(own, given)
    some = any("/scaling/" not in name for name in fitting)
    notice = _account(source, len(fitting), problems, partly=partly, some=some)
    for name in fitting:
        own[name].assign(given[name])
    yield Notice(text=notice)


def _account(source: str, taken: int, problems: str, *, partly: bool, some: bool) -> str:
    """What to tell the user. Raises, unless all fit, or `some` do and that is allowed."""
    if problems and not (partly and some):
        advice = "; model.init_partial=true takes those that fit" if some else ""
        raise GputuiError(f"the weights of {source} do not fit the model ({problems}){advice}")
    left = f", and left the rest ({problems})" if problems else ""
    return f"started from {taken} weights of {source}{left}"


def _from_keras_file(
    network: keras.Model, path: Path, suffix: str, source: str, *, partly: bool
) -> str:
    """Keras does not say what it skipped. So the weights are marked, to see which stay so."""
    own = {name: w for name, w in weights.named(network).items() if "float" in w.dtype}
    fresh = {name: weight.numpy() for name, weight in own.items()}
    for weight in own.values():
        weight.assign(np.full(weight.shape, np.nan))

    def unread() -> list[str]:
        return [name for name, weight in own.items() if np.isnan(weight.numpy()).any()]

    with tempfile.TemporaryDirectory() as folder:
        named = Path(folder, f"given{suffix}")  # Keras goes by the name
        named.symlink_to(path)
        try:
            network.load_weights(named, skip_mismatch=True)
            if len(unread()) == len(own) and (given := getattr(network, "inputs", None)):
                # `export --model` writes the network inside another model.
                wrapped = keras.Model(given, network(given if given[1:] else given[0]))
                wrapped.load_weights(named, skip_mismatch=True)
        except (ValueError, OSError, KeyError, zipfile.BadZipFile) as error:
            raise GputuiError(f"cannot read {source}: {summarise_error(error)}") from error
    left = unread()
    for name in left:
        own[name].assign(fresh[name])
    problems = f"missing or of another shape: {weights.listed(left)}" if left else ""
    taken = len(own) - len(left)
    return _account(source, taken, problems, partly=partly, some=taken > 0)
