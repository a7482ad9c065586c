"""Rebuilds a trained translation model from stock Keras layers, so its export needs no gputui."""

import math

import keras
from keras import KerasTensor as Node
from keras import ops

from gputui.engine.tasks.translation.config import TranslationModelConfig
from gputui.engine.tasks.translation.data import PAD
from gputui.engine.tasks.translation.models.attention_rnn import AttentionRNN
from gputui.engine.tasks.translation.models.encoder_decoder import (
    EncoderDecoder,
    EncoderDecoderBlock,
)
from gputui.engine.tasks.translation.models.translator import Translator
from gputui.engine.training.tf import stock_layers
from gputui.engine.training.tf.stock_layers import (
    Sinusoids,
    apply_copy,
    apply_rotary,
    rms_norm,
    split_heads,
)


def build_stock_translator(settings: TranslationModelConfig, model: Translator) -> keras.Model:
    """Returns a model from [source, target so far] to the logits of each next target token."""
    source = stock_layers.token_input("source")
    if isinstance(model, EncoderDecoder):
        target = stock_layers.token_input("target")
        logits = _transformer(settings, model, source, target)
    else:
        target = stock_layers.token_input("target", stock_layers.UNROLLED_STEPS)
        encoder = _encoder(settings, model)
        logits = stock_layers.unrolled(_step(settings, model, encoder), target, *encoder(source))
    return keras.Model([source, target], logits, name=settings.name)


def _embedded(
    settings: TranslationModelConfig, model: Translator, tokens: Node, *, source: bool
) -> Node:
    table = model.source_tokens if source and settings.tie != "all" else model.target_tokens
    scaled = table.numpy() * math.sqrt(table.shape[1])
    return stock_layers.apply_with_weights(keras.layers.Embedding(*scaled.shape), [scaled], tokens)


def _logits(settings: TranslationModelConfig, model: Translator, features: Node) -> Node:
    table = model.output_tokens if settings.tie == "none" else model.target_tokens
    return stock_layers.linear(features, table.numpy().T, model.output_bias.numpy())


def _encoder(settings: TranslationModelConfig, model: AttentionRNN) -> keras.Model:
    """Builds the model from a source to the decoder's initial state and the attention's memory."""
    source = stock_layers.token_input("source")
    real = ops.cast(ops.expand_dims(ops.not_equal(source, PAD), -1), "float32")
    lengths, positions = ops.sum(real, axis=1), stock_layers.positions(source)
    # A product with this reverses each sentence within its length, so padding is read last.
    opposite = ops.expand_dims(lengths - 1.0 - positions, 2)
    mirror = ops.cast(ops.equal(opposite, ops.expand_dims(positions, 1)), "float32")
    x = _embedded(settings, model, source, source=True)
    layers = zip(model.forward, model.backward, model.annotation_norms, strict=True)
    for forward, backward, norm in layers:
        ahead, _ = stock_layers.apply_rnn(settings.name, forward, x)
        back, _ = stock_layers.apply_rnn(settings.name, backward, ops.matmul(mirror, x))
        x = apply_copy(norm, ops.concatenate([ahead, ops.matmul(mirror, back)], axis=-1))
    initial_state = ops.tanh(apply_copy(model.first_state, ops.sum(x * real, axis=1) / lengths))
    outputs = [
        initial_state,
        x,
        apply_copy(model.keys, x),
        stock_layers.mask_bias(ops.equal(source, PAD)),
    ]
    return keras.Model(source, outputs, name="encoder")


def _step(
    settings: TranslationModelConfig, model: AttentionRNN, encoder: keras.Model
) -> keras.Model:
    """Builds the model from [one token, state, *memory] to [logits, state]."""
    token = stock_layers.token_input("target", 1)
    names = ("state", "annotations", "keys", "bias")
    step_inputs = [
        keras.Input(x.shape[1:], name=n) for n, x in zip(names, encoder.outputs, strict=True)
    ]
    state, annotations, keys, bias = step_inputs
    shapes = [(settings.width,)] * (state.shape[1] // settings.width)
    flat, parts = stock_layers.unpack_state(state, shapes), len(shapes) // settings.layers
    states = [flat[i : i + parts] for i in range(0, len(flat), parts)]

    vectors = _embedded(settings, model, token, source=False)
    if model.token_cell:
        query_state, states[0] = stock_layers.apply_rnn(
            settings.name, model.token_cell, vectors, states[0]
        )
    else:
        query_state = ops.expand_dims(states[-1][0], 1)
    query = apply_copy(model.query, query_state)
    if model.energy:
        scores = apply_copy(model.energy, ops.tanh(query + keys))[:, :, 0]
    else:
        scores = ops.sum(query * keys, axis=-1) / math.sqrt(settings.width)
    context = ops.matmul(ops.expand_dims(ops.softmax(scores + bias), 1), annotations)

    x = context if settings.conditional else ops.concatenate([vectors, context], axis=-1)
    for depth, cell in enumerate(model.cells):
        x, states[depth] = stock_layers.apply_rnn(settings.name, cell, x, states[depth])
    readout = apply_copy(model.readout, ops.concatenate([x, context, vectors], axis=-1))
    logits = _logits(settings, model, apply_copy(model.readout_norm, ops.tanh(readout)))
    new_state = stock_layers.pack_state(keras.tree.flatten(states), shapes)
    return keras.Model([token, *step_inputs], [logits, new_state], name="step")


def _transformer(
    settings: TranslationModelConfig, model: EncoderDecoder, source: Node, target: Node
) -> Node:
    width, heads = settings.width, settings.heads

    def add_positions(vectors: Node, positions: Node) -> tuple[Node, Sinusoids]:
        absolute = ops.concatenate(list(stock_layers.sinusoids(positions, width)), axis=-1)
        return vectors + absolute / 2, stock_layers.sinusoids(positions, width // heads)

    def projected(layer: keras.Layer, x: Node, parts: int) -> list[Node]:
        return [
            split_heads(part, heads) for part in ops.split(apply_copy(layer, x), parts, axis=-1)
        ]

    def self_attention(block: EncoderDecoderBlock, x: Node, rotary: Sinusoids, bias: Node) -> Node:
        query, key, value = projected(block.query_key_value, rms_norm(x), 3)
        mixed = stock_layers.attention(
            apply_rotary(query, rotary), apply_rotary(key, rotary), value, bias
        )
        return x + apply_copy(block.within_out, mixed)

    def feed_forward(block: EncoderDecoderBlock, x: Node) -> Node:
        return x + apply_copy(block.mlp_out, ops.relu(apply_copy(block.mlp_in, rms_norm(x))))

    padding = ops.expand_dims(stock_layers.mask_bias(ops.equal(source, PAD)), 1)
    x, rotary = add_positions(
        _embedded(settings, model, source, source=True), stock_layers.positions(source)
    )
    for block in model.encoder:
        x = feed_forward(block, self_attention(block, x, rotary, padding))
    encoded = rms_norm(x)

    positions = stock_layers.positions(target)
    causal = stock_layers.mask_bias(ops.expand_dims(positions, 2) < ops.expand_dims(positions, 1))
    x, rotary = add_positions(_embedded(settings, model, target, source=False), positions)
    for block in model.decoder:
        x = self_attention(block, x, rotary, causal)
        query = split_heads(apply_copy(block.query, rms_norm(x)), heads)
        key, value = projected(block.key_value, encoded, 2)
        mixed = stock_layers.attention(query, key, value, padding)
        x = feed_forward(block, x + apply_copy(block.across_out, mixed))
    return _logits(settings, model, rms_norm(x))
