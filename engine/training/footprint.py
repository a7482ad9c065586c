"""Works out the size of built-in layers from their settings, without TensorFlow."""

from collections.abc import Sequence

import psutil

from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.text import format_bytes
from gputui.engine.training.config import ModelConfig, TrainingConfig


def dense(inputs: int, units: int) -> int:
    """Count the parameters of a dense layer with a bias."""
    return (inputs + 1) * units


def layer(model: ModelConfig, inputs: int) -> int:
    """Count the parameters of one layer of the kind that `model.name` names."""
    width = model.width
    return {
        "mlp": dense(inputs, width),
        "lstm": 4 * width * (inputs + width + 1),
        "gru": 3 * width * (inputs + width + 2),
        "mlstm": 5 * width * (inputs + width + 2) + 4 * width,
    }[model.name]


def stack(model: ModelConfig, first_inputs: int, later_inputs: int) -> int:
    """Count the parameters of `model.layers` such layers."""
    return layer(model, first_inputs) + (model.layers - 1) * layer(model, later_inputs)


def bytes_on_a_tower(config: TrainingConfig, parameters: int) -> int:
    """Return the least memory that a tower needs for float32 weights, gradients and slots."""
    optimizer = config.optimizer
    # Muon has two slots for its embeddings and its output layer, but this is a lower bound.
    slots = {"sgd": int(optimizer.momentum > 0), "muon": 1}.get(optimizer.name, 2)
    if config.train.mode == "downpour":  # only the master has the optimiser's slots
        slots = 0
    return 4 * parameters * (2 + slots)


def check_fits(config: TrainingConfig, parameters: int, devices: Sequence[Device]) -> None:
    """Raise InputError if the model would not fit in memory even with the smallest batch."""
    per_tower = bytes_on_a_tower(config, parameters)
    needs = [(device.label, per_tower, device.memory) for device in devices if device.kind == "gpu"]
    if cpu_towers := sum(device.kind == "cpu" and not device.host for device in devices):
        memory = psutil.virtual_memory().total + psutil.swap_memory().total
        needs.append(("this machine", per_tower * cpu_towers, memory))
    for where, needed, available in needs:
        if available and needed > available:
            raise InputError(
                f"the model cannot fit: its {parameters:,} parameters need {format_bytes(needed)} "
                f"to train, whatever the batch, and {where} has {format_bytes(available)}. "
                "Lower model.width or model.layers"
            )
