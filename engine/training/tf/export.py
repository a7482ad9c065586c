"""`export --model`: choosing how a checkpoint's model is written."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from gputui.engine.jobs import Arrays, RunSpec
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.lm.export import export_language_model
from gputui.engine.tasks.translation.data import Bitext
from gputui.engine.tasks.translation.export import export_translator, write_vocabularies
from gputui.engine.training.tf import assembly, weights
from gputui.engine.training.tf.export_folder import export_keras
from gputui.engine.training.tf.keras_adapter import KerasAdapter


def export(spec: RunSpec, arrays: Arrays, data: Path, target: Path) -> None:
    """Fill the empty folder `target`."""
    spec = spec.revise({"train.precision": "float32", "train.compile": False})
    config, model = spec.config, assembly.TASKS[spec.task][0](spec).model
    for name, weight in weights.named(model).items():
        weight.assign(arrays[name])
    about: dict[str, Any] = {"task": spec.task}
    if isinstance(spec.data, FrameSet):
        frames = spec.data
        about |= {"kind": frames.kind, "classes": frames.classes, "columns": frames.columns}
        shape = (None,) * (frames.buffer == "sequences") + frames.shape
        given = [keras.Input(shape, name="features")]
        export_keras(_whole(model.inner, given, model.moments), target, about)
    elif isinstance(spec.data, Bitext):
        vocabularies = spec.data.vocabularies(data)
        if config.model.own:
            about["vocabulary"] = write_vocabularies(vocabularies, target)
            given = [
                keras.Input((None,), dtype="int32", name=name) for name in ("source", "target")
            ]
            export_keras(_whole(model, given), target, about)
        else:
            export_translator(config, model, vocabularies, target)
    elif config.model.own:
        about["tokens"] = "the 256 values of a byte"
        length = (getattr(model.network, "inputs", None) or [keras.Input((None,))])[0].shape[1]
        given = [keras.Input((length,), dtype="int32", name="bytes")]
        export_keras(_whole(model, given), target, about)
    else:
        export_language_model(config, model, target)


def _whole(model: KerasAdapter, given: list[Any], moments: Sequence[Any] = ()) -> keras.Model:
    """A functional model, whatever kind the network is, with the scalings built in."""
    state = [keras.Input(shape, name=f"state_{i}") for i, shape in enumerate(model.state_shapes)]
    inputs = [*given, *state]
    mean, scale, target_mean, target_scale = map(np.array, moments or (0, 1, 0, 1))
    first = inputs[0]
    if np.any(mean) or np.any(scale != 1):
        first = keras.layers.Rescaling((1 / scale).tolist(), (-mean / scale).tolist())(first)
    results = model.network([first, *inputs[1:]] if inputs[1:] else first)
    outputs, *carried = keras.tree.flatten(results)
    if np.any(target_mean) or np.any(target_scale != 1):
        outputs = keras.layers.Rescaling(target_scale.tolist(), target_mean.tolist())(outputs)
    return keras.Model(
        inputs if inputs[1:] else inputs[0], [outputs, *carried] if carried else outputs
    )
