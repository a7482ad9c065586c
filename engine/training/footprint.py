"""The size of a built-in model, worked out from its settings and without TensorFlow."""

from gputui.engine.training.config import ModelConfig, TrainingConfig

_BYTES = 256


def language_model(model: ModelConfig) -> int:
    """Its parameters."""
    width = model.width
    if model.name == "transformer":
        return 2 * _BYTES * width + model.layers * 12 * width**2
    return _BYTES * model.embedding + _stack(model, model.embedding, width) + _dense(width, _BYTES)


def translator(model: ModelConfig, source_size: int, target_size: int) -> int:
    """Its parameters, for vocabularies of these sizes."""
    width, layers, embedding = model.width, model.layers, model.embedding
    tokens = target_size * (1 + (model.tie == "none")) + source_size * (model.tie != "all")
    if model.name == "transformer":
        return tokens * width + target_size + layers * 28 * width**2
    encoder = 2 * _stack(model, embedding, 2 * width)
    first_state = _dense(2 * width, width * layers * (2 if model.name == "lstm" else 1))
    attention = _dense(2 * width, width) + width**2 + width * (model.attention == "additive")
    if model.conditional:
        decoder = _layer(model, embedding) + _stack(model, 2 * width, width)
    else:
        decoder = _stack(model, 2 * width + embedding, width)
    readout = _dense(3 * width + embedding, embedding) + target_size
    norms = 2 * (2 * width * layers + embedding) * model.layer_norm
    return tokens * embedding + encoder + first_state + attention + decoder + readout + norms


def frames_model(model: ModelConfig, features: int, outputs: int) -> int:
    """Its parameters, for this many numbers in a frame."""
    return _stack(model, features, model.width) + _dense(model.width, outputs)


def on_a_tower(config: TrainingConfig, parameters: int) -> int:
    """The fewest bytes that a tower needs, whatever the batch: all of them are float32."""
    optimizer = config.optimizer
    # Muon has two for its tables and its output layer, but this is a floor.
    slots = {"sgd": int(optimizer.momentum > 0), "muon": 1}.get(optimizer.name, 2)
    # A learner has weights and gradients, and only its master has the slots.
    return 4 * parameters * (2 + slots * (config.train.mode == "mirrored"))


def _stack(model: ModelConfig, first_inputs: int, later_inputs: int) -> int:
    return _layer(model, first_inputs) + (model.layers - 1) * _layer(model, later_inputs)


def _layer(model: ModelConfig, inputs: int) -> int:
    width = model.width
    return {
        "mlp": _dense(inputs, width),
        "lstm": 4 * width * (inputs + width + 1),
        "gru": 3 * width * (inputs + width + 2),
        "mlstm": 5 * width * (inputs + width + 2) + 4 * width,
    }[model.name]


def _dense(inputs: int, units: int) -> int:
    return (inputs + 1) * units
