"""A checkpoint's model, as `predict` calls it."""

from typing import Any

import tensorflow as tf

from gputui.engine.tasks.frames.data import FramesRun
from gputui.engine.tasks.frames.network import by_name
from gputui.engine.tasks.frames.objective import FramesObjective
from gputui.engine.tasks.frames.predict_sequences import Arrays
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.training.tf import runtime, saved


class SavedModel:
    """Gives the model's own outputs, or `for_table` each target's probabilities or values."""

    def __init__(self, checkpoint: LoadedCheckpoint, for_table: bool) -> None:
        spec: FramesRun = checkpoint.spec
        devices = checkpoint.devices
        names = runtime.open_devices(devices, spec.config)
        objective, _ = saved.restore(FramesObjective, spec, checkpoint.arrays, names, devices)
        self.blank_state = objective.blank_state

        def answer(features: Any, state: list[Any]) -> tuple[dict[str, Any], list[Any]]:
            with tf.device(names[0]):
                outputs, state = objective.predict(features, state)
                if not for_table:
                    return by_name(outputs), state
                answers = {}
                for name, target in spec.data.schema.targets.items():
                    read = (
                        objective.values if target.kind == "regression" else objective.probabilities
                    )
                    answers[name] = read(outputs, name)
                return answers, state

        self._answer = tf.function(answer, reduce_retracing=True)

    def __call__(self, features: Any, state: list[Any]) -> tuple[Arrays, list[Any]]:
        answers, state = self._answer(
            *tf.nest.map_structure(tf.convert_to_tensor, (features, state))
        )
        return {name: each.numpy() for name, each in answers.items()}, state
