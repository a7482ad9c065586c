"""Exports a frames model, with the scaling of its features and targets built in."""

from pathlib import Path

import keras

from gputui.engine.tasks.frames.data import FramesRun
from gputui.engine.training.tf.export import as_functional
from gputui.engine.training.tf.export_folder import export_keras


def write_model(model: keras.Layer, spec: FramesRun, target: Path) -> None:
    """Exports the model into the empty folder `target`."""
    frames = spec.data
    about = {
        "task": "frames",
        "kind": frames.kind,
        "classes": frames.classes,
        "columns": frames.columns,
    }
    shape = (None, *frames.shape) if frames.buffer == "sequences" else frames.shape
    inputs = [keras.Input(shape, name="features")]
    export_keras(as_functional(model.inner, inputs, model.moments), target, about)
