"""Takes a training step with a model that has no run, to measure it and find its randomness."""

import resource
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError
from gputui.engine.files import text_to_path
from gputui.engine.io.user_code import Code
from gputui.engine.queries import Tried
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.gate_metric import Directions
from gputui.engine.training.nested import map_arrays
from gputui.engine.training.protocols import Batch, Objective, ScoredObjective, StepRequest
from gputui.engine.training.tf import assembly, initial_weights, runtime
from gputui.engine.training.tf.task_spec import keras_task_of

_UNSEEDED_OP_PREFIXES = ("Random", "Multinomial", "TruncatedNormal", "ParameterizedTruncatedNormal")
"""The names of operations that draw from their own random stream start with one of these."""


def take_trial_step(
    spec: TrainingRun,
    devices: Sequence[Device],
    data_folder: Path,
    on_notice: Callable[[str], None],
) -> Tried:
    """Train twice on the first batch at a learning rate of 0, and time the second step."""
    device_names = runtime.open_devices(devices, spec.config)
    task = keras_task_of(spec)
    build = partial(task.build_objective, data_folder=data_folder)
    objective, mode = assembly.build_mirrored(build, device_names, spec, devices)
    plan, model = task.open_batches(objective, spec, data_folder).plan(0), objective.model
    for notice in initial_weights.start_from(model, spec, data_folder):
        on_notice(notice.text)
    request = StepRequest(plan=plan, position=0, step=0, learning_rate=0.0, clip_norm=0.0)
    first = mode.train(request)
    if first.error and spec.config.train.precision != "float16":
        raise GputuiError(f"the first step has a {first.error}")
    start_time = time.perf_counter()  # the first step was mostly tracing
    mode.train(request)
    seconds = time.perf_counter() - start_time

    if devices[0].kind == "gpu":
        memory = max(
            tf.config.experimental.get_memory_info(name[1:])["peak"] for name in device_names
        )
    else:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    operations = list(_operations(mode.traced))
    layers = model._flatten_layers()
    unseeded = sorted(
        {
            _describe_operation(o, spec.code)
            for o in operations
            if o.type.startswith(_UNSEEDED_OP_PREFIXES)
        }
    )
    if spec.config.model.own and not unseeded and not _is_repeatable(objective, plan[0]):
        unseeded = ["NumPy's or Python's, whose draws tracing turns into constants"]
    return Tried(
        parameters=sum(int(tf.size(weight.value)) for weight in model.trainable_weights),
        weight_bytes=sum(array.nbytes for array in mode.save().values()),
        peak_memory=memory,
        device=devices[0].label,
        loss=first.loss,
        step_seconds=seconds,
        dropout=any(operation.type.startswith("StatelessRandom") for operation in operations),
        batch_norm=any(
            isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
            for layer in layers
        ),
        unseeded=unseeded,
    )


def trace_loss(objective: Objective, spec: TrainingRun, data_folder: Path) -> Directions:
    """Load any first weights and trace the loss. A real step, sized for GPUs, may be too much.

    Returns the metrics that the objective reports.
    """
    task = keras_task_of(spec)
    batch = task.open_batches(objective, spec, data_folder).plan(0)[0]
    list(initial_weights.start_from(objective.model, spec, data_folder))
    batch = map_arrays(tf.constant, batch)
    state = [tf.constant(part) for part in objective.blank_state(len(batch.weights))]
    loss = tf.function(objective.loss, autograph=False)
    loss.get_concrete_function(batch, state, spec.config.model.training)
    return {**dict.fromkeys(objective.metrics), **_scored_metrics(objective, batch)}


def _scored_metrics(objective: Objective, batch: Batch) -> Directions:
    """Score a few rows, since only the results tell the names of some of Keras's metrics."""
    if not isinstance(objective, ScoredObjective):
        return {}
    rows = map_arrays(lambda array: array[:4], batch)
    rows = rows._replace(weights=tf.ones_like(rows.weights))  # sequences may have no label yet
    state = [tf.constant(part) for part in objective.blank_state(len(rows.weights))]
    *_, predictions = objective.loss_and_predictions(rows, state, False, True)
    objective.scorer.add([np.asarray(part) for part in predictions])
    objective.scorer.scores()
    return objective.scorer.directions


def _is_repeatable(objective: Objective, batch: Batch) -> bool:
    """Whether two eager calls of the loss agree, when they start from the same seeds."""
    batch = map_arrays(lambda array: tf.constant(array[:4]), batch)
    state = [tf.constant(part) for part in objective.blank_state(len(batch.weights))]
    variables = objective.model.variables
    before = [variable.numpy() for variable in variables]
    losses = []
    for _ in range(2):
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        losses.append(objective.loss(batch, state, True)[0])
    return bool(np.allclose(losses[0], losses[1], rtol=1e-6, atol=0, equal_nan=True))


def _operations(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Yield a graph's operations, including those inside loops and branches."""
    yield from graph.get_operations()
    for function in graph._functions.values():
        if inner := getattr(function, "graph", None):
            yield from inner.get_operations()


def _describe_operation(operation: Any, code: Code) -> str:
    """Name an operation's type, with the line of the user's code that made it, if any."""
    files = {str(text_to_path(file)) for file in code}
    user_frames = [frame for frame in operation.traceback or () if frame.filename in files]
    location = (
        f" at {Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno}"
        if user_frames
        else ""
    )
    return f"{operation.type}{location}"
