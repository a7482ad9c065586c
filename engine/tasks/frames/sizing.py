"""Sizes a frames run's defaults to its data and its device."""

import math
from functools import partial

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.errors import InputError
from gputui.engine.io.tables.config import NEW_RUN_DEFAULTS
from gputui.engine.tasks.frames import cnn_layout, memory, quantiles
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.text import listing
from gputui.engine.training import sizing
from gputui.engine.training.config import BUILT_IN_MODELS
from gputui.engine.training.sizing import GpuLimits

_STEPS = 3000
"""Small data gets enough epochs for about this many steps."""
_TABLE_STEPS = 1500
"""The same with `frames.quantiles`, whose batches are larger."""
_MAX_QUANTILE_COLUMNS = 100
"""A wider table tends to hold pixels or an embedding, and would make a huge first layer."""
_MIN_EPOCHS, _MAX_EPOCHS = 5, 200
_MIN_ROUND_STEPS = 300
"""After fewer steps than this, a small validation set shows more noise than gain."""
_CURVE_ROUNDS = 20
"""Even so, a short run has about this many rounds, so that there is a curve to see."""
_MIN_GATED_STEPS = 40
"""Rounds that are shorter only draw the curve: a gate would take every plateau for the end."""
_ROUND_KEYS = {"valid.every", "valid.epochs", "valid.rounds", "gate.patience"}
"""A user who sets one of these has chosen the rounds or counts on the gate, so it stays on."""
_CPU_FRAMES, _GPU_FRAMES = 2e7, 2e9
"""The most frames to train on by default."""


def size_config(user_values: Values, data: FrameSet, gpu: GpuLimits | None) -> FramesRunConfig:
    """Make a run's config from the user's values, with sized defaults for the other keys."""
    schema = data.schema
    decided = {
        "valid.fraction": data.fraction,
        "frames.kind": data.kind if len(schema.targets) == 1 else "auto",
        "frames.autoencoder": schema.autoencoder,
    }
    values = keys.merge(NEW_RUN_DEFAULTS, user_values, decided | {"frames.buffer": data.buffer})
    default, large = values.setdefault, data.frames > 100_000
    if data.buffer == "sequences":
        name = default("model.name", "gru")
        default("train.seq_length", max(min(data.longest, 64), 1))
        default("train.batch_size", min(max(data.sequences // 8, 4), 128 if gpu else 32))
    else:
        are_images = schema.images or cnn_layout.looks_like_image(data.shape)
        is_single = len(schema.inputs) == len(schema.targets) == 1
        name = default("model.name", "cnn" if are_images and is_single else "mlp")
        if name == "cnn":
            _size_cnn(values, data, gpu)
        if default("frames.quantiles", name == "mlp" and _suits_quantiles(data)) and not large:
            default("train.batch_size", 2 ** min(max(int(math.log2(data.frames or 1)) - 4, 5), 8))
        default("train.batch_size", (1024 if gpu else 256) if large else 32)
    # A user's model may scale its inputs itself.
    default("frames.standardise", name in BUILT_IN_MODELS)
    _check_named_arrays(values, data)
    by_quantiles = values.get("frames.quantiles")
    if by_quantiles and not (name == "mlp" and data.buffer == "shuffled" and _numbers(data)):
        raise InputError("frames.quantiles is for the mlp, on a table of single rows with numbers")
    if by_quantiles and not large:
        _regularise(values, data)
    default("model.width", (512 if large and gpu else 256) // (1 if name == "mlp" else 2))
    default("model.layers", 2 if name == "mlp" else 1)
    default("model.dropout", 0.2 if data.kind == "classes" and not large else 0.0)
    default("optimizer.lr", 0.05 if values.get("optimizer.name") == "sgd" else 3e-3)
    if gpu:
        sizing.fit_to_gpu(values, gpu, FramesRunConfig, partial(memory.workload, data=data))

    updates = max(data.updates(keys.build(FramesRunConfig, values)), 1)
    per_update = max(data.frames, 1) / updates
    scored = [part.frames for part in (data.valid, *data.sets.values()) if part]
    scored.append(data.train.frames - data.frames)
    # A batch holds one chunk of a sequence, so even a few sequences take many batches.
    chunks = data.longest / values.get("train.seq_length", math.inf)
    batches = [max(frames / per_update, chunks, 1) for frames in scored if frames]
    wanted = _TABLE_STEPS if by_quantiles and not large else _STEPS
    epochs = min(max(math.ceil(wanted / updates), _MIN_EPOCHS), _MAX_EPOCHS)
    max_steps = int((_GPU_FRAMES if gpu else _CPU_FRAMES) / per_update)
    steps = values.get("train.steps") or (values.get("train.epochs") or epochs) * updates
    round_steps = min(_MIN_ROUND_STEPS, steps // _CURVE_ROUNDS)
    if max(round_steps, updates) < _MIN_GATED_STEPS and _ROUND_KEYS.isdisjoint(values):
        default("gate.policy", "off")
    sizing.set_limit_and_rounds(
        values,
        updates,
        epochs=epochs,
        max_steps=max_steps,
        round_steps=5000,
        scored_batches=sizing.count_scored(values, batches),
        warmup=100,
        min_round_steps=round_steps if updates < _MIN_ROUND_STEPS // 2 else 0,
    )
    return keys.build(FramesRunConfig, values)


def _numbers(data: FrameSet) -> int:
    return len(quantiles.find_numbers(data.schema.table_encoding))


def _suits_quantiles(data: FrameSet) -> bool:
    """A regression is left as it is, since quantiles cannot follow a trend past the data's ends."""
    return data.kind != "regression" and 0 < _numbers(data) <= _MAX_QUANTILE_COLUMNS


def _regularise(values: Values, data: FrameSet) -> None:
    """A table's labels are noisy, and most of its columns say little about them."""
    values.setdefault("model.dropout", 0.3 if data.kind != "regression" else 0.0)
    if values.get("optimizer.name", "adamw") == "adamw" and "optimizer.lr" not in values:
        values["optimizer.lr"] = 6e-3
        values.setdefault("optimizer.weight_decay", 1.0)


def _size_cnn(values: Values, data: FrameSet, gpu: GpuLimits | None) -> None:
    if image := cnn_layout.as_image(data.shape):
        outputs = next(iter(data.schema.targets.values())).output_shape
        per_pixel = cnn_layout.is_per_pixel(image, outputs, data.schema.autoencoder)
        values.setdefault("model.layers", 4 if per_pixel else cnn_layout.default_layers(image))
    values.setdefault("model.width", 32 if gpu else 16)
    values.setdefault("train.batch_size", 128 if gpu and data.frames > 10_000 else 32)


def _check_named_arrays(values: Values, data: FrameSet) -> None:
    """The convolutional model is for one input and one target."""
    for what, named in (("inputs", data.schema.inputs), ("targets", data.schema.targets)):
        if len(named) > 1 and values["model.name"] == "cnn":
            key = "frames.inputs" if what == "inputs" else "frames.target"
            raise InputError(
                f"the data has the {what} {listing([*named])}, and the cnn has one: choose it "
                f"with {key}, or set model.name to mlp or to a model of your own"
            )
