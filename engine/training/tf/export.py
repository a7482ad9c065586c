"""Exports a checkpoint's model for `export --model`. Each task chooses how its model is written."""

from pathlib import Path
from typing import Any

import keras

from gputui.engine.io import user_code
from gputui.engine.jobs import Arrays
from gputui.engine.runs import export_files
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.export_folder import KerasSaveError
from gputui.engine.training.tf.keras_adapter import KerasAdapter
from gputui.engine.training.tf.task_spec import keras_task_of


def export_checkpoint(checkpoint: LoadedCheckpoint, target: Path, notices: list[str]) -> None:
    """Write the export, and replace the folder `target` with it once it is complete."""
    spec = checkpoint.spec
    with export_files.atomic_folder(target) as folder:
        try:
            write_model(spec, checkpoint.arrays, checkpoint.folder.data, folder)
        except KerasSaveError:
            notices.append(
                "there is only a SavedModel: for model.keras, each class of yours needs a "
                "get_config() of plain values, or else only such values as its arguments"
            )
        if spec.config.model.own:  # Keras needs the user's own layers to load the model
            user_code.write(spec.code, folder / "source")


def write_model(spec: TrainingRun, arrays: Arrays, data_folder: Path, target: Path) -> None:
    """Build the model in float32 with these weights, and write it into the empty `target`."""
    spec = spec.revise({"train.precision": "float32", "train.compile": False})
    task = keras_task_of(spec)
    objective = task.build_objective(spec, data_folder)
    for name, weight in weights.named(objective.model).items():
        weight.assign(arrays[name])
    task.write_model(objective, spec, data_folder, target)


def as_functional(model: KerasAdapter, given: list[Any]) -> keras.Model:
    """Wrap any network in a functional model, which takes its state after the `given` inputs."""
    inputs = [*given, *state_inputs(model)]
    arranged = inputs if inputs[1:] else inputs[0]
    outputs, *carried = keras.tree.flatten(model.network(arranged))
    return keras.Model(arranged, [outputs, *carried] if carried else outputs)


def state_inputs(model: KerasAdapter) -> list[Any]:
    return [keras.Input(shape, name=f"state_{i}") for i, shape in enumerate(model.state_shapes)]
