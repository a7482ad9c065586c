"""`model.init_from`: putting given weights into a new model."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import safetensors.numpy

from gputui.engine.data import cache
from gputui.engine.data.code import summary
from gputui.engine.errors import GputuiError
from gputui.engine.events import Notice
from gputui.engine.jobs import KERAS_FILES, Setup
from gputui.engine.training import weights


def start_from(model: keras.Layer, setup: Setup, data: Path) -> Iterator[Notice]:
    if setup.initial is None:
        return
    source, partly = setup.config.model.init_from, setup.config.model.init_partial
    path = cache.locate(setup.initial, data)
    if suffix := next((end for end in KERAS_FILES if source.lower().endswith(end)), None):
        with tempfile.TemporaryDirectory() as folder:
            named = Path(folder, f"given{suffix}")  # Keras goes by the name
            named.symlink_to(path)
            try:
                model.network.load_weights(named, skip_mismatch=partly)
            except (ValueError, OSError) as error:
                raise GputuiError(f"{source} does not fit the model: {summary(error)}") from error
        yield Notice(text=f"started from the weights of {source}")
        return

    given, own = safetensors.numpy.load_file(path), weights.named(model)
    # A user's own file of weights has no scalings, and then the training data's stay.
    own = {name: w for name, w in own.items() if name in given or "/scaling/" not in name}
    fitting = [name for name, w in own.items() if name in given and given[name].shape == w.shape]
    problems = weights.mismatches(own, given)
    if problems and not (partly and fitting):
        advice = "; model.init_partial=true takes those that fit" if fitting else ""
        raise GputuiError(f"the weights of {source} do not fit the model ({problems}){advice}")
    for name in fitting:
        own[name].assign(given[name])
    left = f", and left the rest ({problems})" if problems else ""
    yield Notice(text=f"started from {len(fitting)} weights of {source}{left}")
