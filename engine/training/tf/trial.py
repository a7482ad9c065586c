"""One step of a model that has no run, and what that shows of it."""

import resource
import time
from collections.abc import Callable, Iterator, Sequence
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
from gputui.engine.training.protocols import Batch, Objective, StepRequest
from gputui.engine.training.tf import assembly, initial_weights, runtime
from gputui.engine.training.tf.task_spec import keras_task_of

_DRAWING = ("Random", "Multinomial", "TruncatedNormal", "ParameterizedTruncatedNormal")
"""How the names start of operations that draw from a stream of their own."""


def take_trial_step(
    spec: TrainingRun, devices: Sequence[Device], data: Path, tell: Callable[[str], None]
) -> Tried:
    names = runtime.open_devices(devices, spec.config)
    task = keras_task_of(spec)
    objective, mode = assembly.build_mirrored(task.build_objective, names, spec, devices)
    plan, model = task.open_batches(objective, spec, data).plan(0), objective.model
    for notice in initial_weights.start_from(model, spec, data):
        tell(notice.text)
    request = StepRequest(plan=plan, position=0, step=0, learning_rate=0.0, clip_norm=0.0)
    first = mode.train(request)
    if first.error and spec.config.train.precision != "float16":
        raise GputuiError(f"the first step has a {first.error}")
    began = time.perf_counter()  # the first was mostly tracing
    mode.train(request)
    seconds = time.perf_counter() - began

    if devices[0].kind == "gpu":
        memory = max(tf.config.experimental.get_memory_info(name[1:])["peak"] for name in names)
    else:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    operations = list(_operations(mode.traced))
    layers = model._flatten_layers()
    unseeded = sorted({_place(o, spec.code) for o in operations if o.type.startswith(_DRAWING)})
    if spec.config.model.own and not unseeded and not _repeats(objective, plan[0]):
        unseeded = ["NumPy's or Python's, whose draws tracing turns into constants"]
    return Tried(
        parameters=sum(int(tf.size(weight.value)) for weight in model.trainable_weights),
        weight_bytes=sum(array.nbytes for array in mode.save().values()),
        peak_memory=memory,
        device=devices[0].label,
        loss=first.loss,
        step_seconds=seconds,
        dropout=any(operation.type.startswith("StatelessRandom") for operation in operations),
        batch_norm=any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers),
        unseeded=unseeded,
    )


def _repeats(objective: Objective, batch: Batch) -> bool:
    """Whether two calls outside any graph agree, under the same seeds."""
    batch = batch._make(tf.constant(array[:4]) for array in batch)
    state = [tf.constant(part) for part in objective.blank_state(len(batch.weights))]
    variables = objective.model.variables
    before = [variable.numpy() for variable in variables]
    losses = []
    for _ in range(2):
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        losses.append(objective.loss(batch, state, True)[0])
    return bool(np.allclose(losses[0], losses[1], 1e-6, 0, equal_nan=True))


def _operations(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Those inside loops and branches too."""
    yield from graph.get_operations()
    for function in graph._functions.values():
        if inner := getattr(function, "graph", None):
            yield from inner.get_operations()


def _place(operation: Any, code: Code) -> str:
    files = {str(text_to_path(file)) for file in code}
    own = [frame for frame in operation.traceback or () if frame.filename in files]
    where = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
    return f"{operation.type}{where}"
