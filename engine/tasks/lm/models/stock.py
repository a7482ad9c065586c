"""Rebuilds a trained language model from stock Keras layers, so its export needs no gputui."""

import math

import keras
from keras import KerasTensor as Node
from keras import ops

from gputui.engine.tasks.lm.config import LMModelConfig
from gputui.engine.tasks.lm.models.mlstm import MLSTM
from gputui.engine.tasks.lm.models.recurrent import Recurrent
from gputui.engine.tasks.lm.models.transformer import Transformer
from gputui.engine.training.tf import stock_layers
from gputui.engine.training.tf.stock_layers import (
    apply_copy,
    apply_rotary,
    linear,
    rms_norm,
    split_heads,
)


def build_stock_language_model(settings: LMModelConfig, model: keras.Layer) -> keras.Model:
    """Returns a model from bytes to logits.

    Its layer `step` takes [bytes, state] and returns [logits, state].
    """
    unrolls = settings.name == "mlstm"
    step = _step(settings, model, 1 if unrolls else None)
    text = stock_layers.token_input("bytes", stock_layers.UNROLLED_STEPS if unrolls else None)
    blank = ops.tile(ops.zeros_like(text[:, :1], dtype="float32"), (1, step.inputs[1].shape[1]))
    logits = stock_layers.unrolled(step, text, blank) if unrolls else step([text, blank])[0]
    return keras.Model(text, logits, name=settings.name)


def _step(settings: LMModelConfig, model: keras.Layer, length: int | None) -> keras.Model:
    shapes = model.state_shapes
    text = stock_layers.token_input("bytes", length)
    state = keras.Input((sum(map(math.prod, shapes)),), name="state")
    body = _transformer if settings.name == "transformer" else _recurrent
    x, carried = body(
        settings, model, apply_copy(model.embedding, text), stock_layers.unpack_state(state, shapes)
    )
    outputs = [apply_copy(model.head, x), stock_layers.pack_state(carried, shapes)]
    return keras.Model([text, state], outputs, name="step")


def _recurrent(
    settings: LMModelConfig, model: Recurrent, x: Node, state: list[Node]
) -> tuple[Node, list[Node]]:
    parts, carried = len(state) // settings.layers, []
    for depth, layer in enumerate(model.stack):
        layer_state = state[depth * parts : (depth + 1) * parts]
        if settings.name == "mlstm":
            x, layer_state = _mlstm(layer, x, *layer_state)
        else:
            x, layer_state = stock_layers.apply_rnn(settings.name, layer, x, layer_state)
        carried += layer_state
    return x, carried


def _mlstm(layer: MLSTM, x: Node, h: Node, c: Node) -> tuple[Node, list[Node]]:
    """Applies the cell to one byte, with the weight normalisation folded into the matrices."""
    wx, wh, wmx, wmh = (matrix.numpy() for matrix in layer.matrices())
    x = x[:, 0]
    gates = linear(x, wx, layer.bias.numpy()) + linear(linear(x, wmx) * linear(h, wmh), wh)
    i, f, o, u = ops.split(gates, 4, axis=-1)
    c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(u)
    h = ops.sigmoid(o) * ops.tanh(c)
    return ops.expand_dims(h, 1), [h, c]


def _transformer(
    settings: LMModelConfig, model: Transformer, x: Node, state: list[Node]
) -> tuple[Node, list[Node]]:
    width, heads, context = settings.width, settings.heads, settings.context
    filled = ops.concatenate([state[0], ops.ones_like(x[:, :, 0])], axis=1)
    positions = stock_layers.positions(filled)
    distance = ops.expand_dims(positions[:, context:], 2) - ops.expand_dims(positions, 1)
    outside = ops.logical_or(distance < 0, distance > context)
    bias = stock_layers.mask_bias(ops.logical_or(outside, ops.expand_dims(filled, 1) <= 0))
    cos, sin = stock_layers.sinusoids(positions, width // heads)
    newest = cos[:, context:], sin[:, context:]

    carried = [filled[:, -context:]]
    for block, memory in zip(model.blocks, state[1:], strict=True):
        projected = apply_copy(block.query_key_value, rms_norm(x))
        memory = ops.concatenate([memory, projected[:, :, width:]], axis=1)
        key, value = (split_heads(part, heads) for part in ops.split(memory, 2, axis=-1))
        query = apply_rotary(rms_norm(split_heads(projected[:, :, :width], heads)), newest)
        mixed = stock_layers.attention(query, apply_rotary(rms_norm(key), (cos, sin)), value, bias)
        x = x + apply_copy(block.attention_out, mixed)
        x = x + apply_copy(
            block.mlp_out, ops.square(ops.relu(apply_copy(block.mlp_in, rms_norm(x))))
        )
        carried.append(memory[:, -context:])
    return rms_norm(x), carried
