"""Counts what a built-in model of frames holds in memory, without TensorFlow."""

import math

from gputui.engine.tasks.frames import cnn_layout, quantiles
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.training import layer_sizes
from gputui.engine.training.config import ModelConfig
from gputui.engine.training.footprint import Workload


def count_parameters(model: ModelConfig, features: int, outputs: int) -> int:
    """Count the parameters of a built-in model, for frames of `features` numbers."""
    return layer_sizes.stack(model, features, model.width) + layer_sizes.dense(model.width, outputs)


def workload(config: FramesRunConfig, data: FrameSet) -> Workload:
    """Count the numbers that a step holds."""
    if config.model.name == "cnn":
        return cnn_workload(config, data.shape, data.schema.targets[""].output_shape)
    model = config.model
    features = sum(math.prod(each.shape) for each in data.schema.inputs.values())
    numbers = len(quantiles.find_numbers(data.schema.table_encoding)) * config.frames.quantiles
    features += numbers * (quantiles.CHANNELS - 1)
    time = config.train.seq_length if data.buffer == "sequences" else 1
    outputs = sum(math.prod(each.output_shape) for each in data.schema.targets.values())
    per_layer = layer_sizes.ACTIVATIONS[model.name] + (model.dropout > 0)
    # The features are there as they came, standardised, and in the order that a layer wants.
    per_frame = model.layers * model.width * per_layer + 3 * features
    per_frame += 3 * numbers * quantiles.PIECES
    in_a_loop = config.train.compile and model.name != "mlp"
    return Workload(
        parameters=count_parameters(model, features, outputs),
        rows=config.train.batch_size,
        activations=time * per_frame,
        logits=time * outputs,
        carried=model.layers * model.width * {"lstm": 2, "gru": 1}.get(model.name, 0),
        # The features get no gradient, so the weights that read them are not kept.
        loop_copies=time * layer_sizes.stack(model, 0, model.width) * in_a_loop,
    )


def cnn_workload(
    config: FramesRunConfig, frame: tuple[int, ...], outputs: tuple[int, ...]
) -> Workload:
    """Count the numbers that a step of the convolutional model holds."""
    _, layout = cnn_layout.for_run(config, frame, outputs)
    parameters, activations = 0, 3 * math.prod(frame) + 4 * layout.hidden
    for each in layout.convolutions:
        parameters += layer_sizes.dense(cnn_layout.KERNEL**2 * each.takes.channels, each.filters)
        # A layer's outputs are there before and after the activation, and so is their gradient.
        activations += 3 * each.takes.height * each.takes.width * each.filters
    if layout.hidden:
        parameters += layer_sizes.dense(math.prod(layout.result[:3]), layout.hidden)
        parameters += layer_sizes.dense(layout.hidden, math.prod(outputs))
    else:
        parameters += layer_sizes.dense(layout.result.channels, math.prod(outputs[2:]))
    return Workload(
        parameters=parameters,
        rows=config.train.batch_size,
        activations=activations,
        logits=math.prod(outputs),
    )
