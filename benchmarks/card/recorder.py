"""Records a language model's run on one tower, through gputui's own sizing, batches and step."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from dry_calls import dry_calls
from lowering import lower
from recording import SCORE, TRAIN, WEIGHTS, Argument, Program, Recording, Variable

from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.io import cache
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.lm import memory, sizing
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import LMRun, Texts
from gputui.engine.tasks.tokens import base, hf_config
from gputui.engine.tasks.tokens.architecture import Architecture
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.training import footprint
from gputui.engine.training.config import TrainingConfig, TrainingRun
from gputui.engine.training.progress import TrainingProgress
from gputui.engine.training.protocols import Mode, StepRequest, TrainingTask
from gputui.engine.training.sizing import GpuLimits
from gputui.engine.training.text_config import TextDataConfig
from gputui.engine.training.tf import assembly, step, weights

H100 = GpuLimits(memory=80 * 2**30, capability=(9, 0))
_LOSS_COLUMNS = {TRAIN: step.LOSS, SCORE: 0}
_SETTINGS = (
    *("model.width", "model.layers", "model.heads", "model.context", "model.dropout"),
    *("train.batch_size", "train.seq_length", "train.precision", "optimizer.clip_norm"),
    *("optimizer.beta1", "optimizer.beta2", "optimizer.weight_decay"),
    *("lora.rank", "lora.alpha", "train.recompute"),
)


def gpu_defaults(text: Path, settings: Mapping[str, Any], size: int | None = None) -> LMRun:
    """Makes a run on `text`, with an H100's defaults for it or for a corpus of `size` bytes."""
    values = keys.check({"data.train": text, **settings})
    texts = Texts.prepare(TextDataConfig(train=values["data.train"]))
    spec = RunSpec(sizing.size_config(values, size or texts.train.size, H100), texts)
    texts.check(spec.config)
    return spec


def record(
    spec: TrainingRun, *, steps: int | None = None, run_tensorflow: bool = False
) -> Recording:
    """Records the whole run with its validations, or only its first `steps` steps."""
    config = spec.config
    decoder = spec.data.architecture(config) if isinstance(config, TokenConfig) else None
    build = partial(spec.task.build_objective, data_folder=cache.folder())
    # Only a weight's distribution is recorded, so a base gets random weights too.
    with mock.patch.object(base, "read_weights", lambda *_: None):
        objective, mode = assembly.build_mirrored(build, ["/CPU:0"], spec, cpus(1))
    task = spec.task.open_batches(objective, spec, cache.folder())
    named = weights.named(objective.model)
    if decoder:  # a checkpoint's names leave out the frozen weights
        named = {WEIGHTS + weight.name: weight for weight in objective.model.weights}
    variables = {id(w.value.values[0].handle): _describe(name, w) for name, w in named.items()}

    logs: dict[Any, _CallLog] = {}
    calls: list[tuple[str, float]] = []

    def log_call(function: Any, arguments: list[tf.Tensor], results: list[tf.Tensor]) -> None:
        if function not in logs:
            logs[function] = _CallLog(TRAIN if not logs else SCORE, function)
        calls.append((logs[function].name, logs[function].add(arguments, results)))

    # A tower's clock is a call to Python, which cannot be compiled.
    no_clock = mock.patch.object(tf, "numpy_function", lambda *_, **__: tf.zeros([], tf.float64))
    with no_clock, dry_calls(log_call):
        rates = [rate for rate, _, _ in _train(config, task, mode, steps)]

    all_values, estimate = (
        keys.flatten(config),
        footprint.estimate(config, spec.task.workload(spec), 1),
    )
    recording = Recording(
        settings={key: all_values[key] for key in _SETTINGS if key in all_values},
        operations=_decoder_operations(config, decoder) if decoder else _operations(config),
        estimated_bytes=estimate.total - (estimate.validation if steps else 0),
        variables=[],
        programs={},
        calls=calls,
        learning_rates=rates,
        transformers_config=decoder and hf_config.from_architecture(decoder),
    )
    for log in logs.values():
        log.write(recording, variables)
    recording.variables = list(variables.values())
    if run_tensorflow:
        for variable in recording.variables[: len(named)]:
            named[variable.name].assign(variable.first_value())
        _, losses, validations = zip(*_train(config, task, mode, steps), strict=True)
        validations = [loss for loss in validations if loss is not None]
        recording.expected = {"losses": list(losses), "validations": validations}
    return recording


def _train(
    config: TrainingConfig, task: TrainingTask, mode: Mode, steps: int | None
) -> Iterator[tuple[float, float, float | None]]:
    """Trains with no gate. Yields each step's learning rate, loss, and any validation's loss."""
    progress = TrainingProgress(config, task)
    state = progress.state
    while state.step < (steps or progress.total_steps):
        plan, rate, validation = task.plan(state.epoch), progress.learning_rate, None
        request = StepRequest(
            plan=plan,
            position=state.position,
            step=state.step,
            learning_rate=rate,
            clip_norm=config.optimizer.clip_norm,
        )
        result = mode.train(request)
        ended_epoch = state.count_step(result, len(plan))
        if not steps and (progress.round_over(ended_epoch) or progress.at_limit):
            loss, tokens, *_ = np.sum(list(mode.score(task.validation.batches)), axis=0)
            validation = float(loss / tokens)
        yield rate, result.loss, validation


class _CallLog:
    """Collects the arguments of every call to one traced function."""

    def __init__(self, name: str, function: Any) -> None:
        self.name, self._function = name, function
        paths = tf.__internal__.nest.yield_flat_paths(function.structured_input_signature[0])
        self._names = [".".join(map(str, path)) for path in paths]
        self._sources: dict[int, int] = {}
        """For each carried argument, the result that it comes from."""
        self._calls: list[list[tf.Tensor | None]] = []

    def add(self, arguments: list[tf.Tensor], results: list[tf.Tensor]) -> float:
        """Logs a call, and returns the real tokens in its batch."""
        index_of = {id(result): index for index, result in enumerate(results)}
        self._sources |= {i: index_of[id(x)] for i, x in enumerate(arguments) if id(x) in index_of}
        self._calls.append([None if id(x) in index_of else x for x in arguments])
        return float(np.sum(arguments[self._names.index("0.0.weights")]))

    def write(self, recording: Recording, variables: dict[int, Variable]) -> None:
        """Adds the program to `recording`, and its variables other than weights to `variables`."""
        column, sources = _LOSS_COLUMNS[self.name], sorted(self._sources.items())
        lowered = lower(
            self._function,
            lambda results: [
                tf.cast(results[0][0, column], tf.float32),
                *(results[source] for _, source in sources),
            ],
        )
        for handle in lowered.variables:
            if id(handle) not in variables:  # the optimiser's slots, and dropout's seeds
                (data,) = handle._handle_data.shape_and_type
                shape, dtype = tf.TensorShape(data.shape).as_list(), tf.as_dtype(data.dtype).name
                variables[id(handle)] = Variable(f"variable{len(variables)}", shape, dtype)

        arguments = []
        for index, given in enumerate(zip(*self._calls, strict=True)):
            name, carried = self._names[index], index in self._sources
            arguments.append(Argument(name, given[0].shape.as_list(), given[0].dtype.name, carried))
            values, order = _distinct([np.asarray(x is not None if carried else x) for x in given])
            recording.arrays[f"{self.name}/{name}/values"] = values
            recording.arrays[f"{self.name}/{name}/order"] = order
        recording.modules[self.name] = lowered.module
        recording.programs[self.name] = Program(
            arguments,
            variables=[variables[id(handle)].name for handle in lowered.variables],
            updated=[variables[id(handle)].name for handle in lowered.updated],
        )


def _distinct(arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct arrays in a stack, and the index there of each of `arrays`."""
    seen: dict[bytes, tuple[int, np.ndarray]] = {}
    order = [seen.setdefault(array.tobytes(), (len(seen), array))[0] for array in arrays]
    return np.stack([array for _, array in seen.values()]), np.array(order)


def _describe(name: str, weight: Any) -> Variable:
    """Recognises a weight's initialiser by its values, since Keras does not keep it."""
    value = weight.numpy().astype(np.float32)
    deviation, largest = float(value.std()), float(np.abs(value).max())
    if value.min() == value.max():
        distribution, scale = "constant", float(value.flat[0])
    elif largest < 2 * deviation:  # a uniform distribution ends at 1.73 deviations
        distribution, scale = "uniform", largest
    else:
        distribution, scale = "normal", deviation
    return Variable(name, list(value.shape), weight.dtype, distribution, scale)


def _operations(config: LMConfig) -> float:
    """Counts a multiplication and an addition for each weight or attended place, three times."""
    model, train = config.model, config.train
    multiplied = memory.count_parameters(model) - 256 * model.width  # the embedding is looked up
    attended = 2 * model.layers * model.width * (model.context + 1)
    return 6.0 * (multiplied + attended) * train.batch_size * train.seq_length


def _decoder_operations(config: TokenConfig, architecture: Architecture) -> float:
    """Counts as `_operations` does. A frozen weight has no gradient, so it is used only twice."""
    train, linears = config.train, architecture.adapted_layers(()).values()
    multiplied = architecture.vocabulary * architecture.width
    multiplied += sum(linear.inputs * linear.outputs for linear in linears)
    # A token attends to half of its row on average, once for scores and once for values.
    attended = architecture.layers * architecture.heads * architecture.head_size * train.seq_length
    uses = (2 if config.lora.rank else 3) * multiplied + 3 * attended
    return 2.0 * uses * train.batch_size * train.seq_length
