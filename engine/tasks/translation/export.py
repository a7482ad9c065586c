"""Exports a translation model. Its SavedModel is a trace of the trained model itself."""

from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gputui.engine.tasks.translation.config import BeamConfig, TranslationConfig
from gputui.engine.tasks.translation.data import END, PAD, START, UNK, TranslationRun, Vocabulary
from gputui.engine.tasks.translation.models.attention_rnn import AttentionRNN
from gputui.engine.tasks.translation.models.stock import build_stock_translator
from gputui.engine.tasks.translation.models.translator import Tensors, Translator
from gputui.engine.training.tf.export import as_functional
from gputui.engine.training.tf.export_folder import Signature, export_keras, write_folder
from gputui.engine.training.tf.stock_layers import UNROLLED_STEPS

_LAYOUT = "A source ends with the end mark, a target begins with the start mark; pad on the right."
_ANY_LENGTH = f"{_LAYOUT} model.keras takes both at any length."
_UNROLLED = (
    f"{_LAYOUT} Keras has no attention decoder, so model.keras takes a target of exactly "
    f"{UNROLLED_STEPS} tokens. Its layer 'encoder' takes the source and returns [state, *memory]; "
    "its layer 'step' takes [one token, state, *memory] and returns [logits, state]. The "
    "SavedModel takes any length."
)


def write_model(model: keras.Layer, spec: TranslationRun, data_folder: Path, target: Path) -> None:
    """Exports a built-in model or a user's, with its vocabularies, into the empty `target`."""
    vocabularies = spec.data.vocabularies(data_folder)
    if not spec.config.model.own:
        export_translator(spec.config, model, vocabularies, target)
        return
    about = {"task": "translation", "vocabulary": write_vocabularies(vocabularies, target)}
    inputs = [keras.Input((None,), dtype="int32", name=name) for name in ("source", "target")]
    export_keras(as_functional(model, inputs), target, about)


def export_translator(
    config: TranslationConfig,
    model: Translator,
    vocabularies: tuple[Vocabulary, Vocabulary],
    target: Path,
) -> None:
    """Exports a built-in float32 model into the empty folder `target`."""
    stock_model = build_stock_translator(config.model, model)
    sizes = len(vocabularies[0]), len(vocabularies[1])
    if isinstance(model, AttentionRNN):  # a trace with cuDNN in it would load only beside a GPU
        weights, model = model.get_weights(), AttentionRNN(config.model, sizes, use_cudnn=False)
        model.set_weights(weights)

    source, so_far = (tf.TensorSpec([None, None], tf.int32, name) for name in ("source", "target"))
    signatures = {
        "serve": Signature(partial(_logits, model), [source, so_far]),
        "translate": Signature(partial(_translate, model, config.beam), [source]),
    }
    about = {
        "task": "translation",
        "model": config.model.name,
        "usage": _UNROLLED if isinstance(model, AttentionRNN) else _ANY_LENGTH,
        "vocabulary": write_vocabularies(vocabularies, target),
    }
    write_folder(stock_model, ["logits"], model, signatures, target, about)


def _logits(model: Translator, source: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
    features = model(source, target, training=False)
    logits = model.logits(tf.reshape(features, [-1, features.shape[-1]]))
    return {"logits": tf.reshape(logits, [*tf.unstack(tf.shape(target)), logits.shape[-1]])}


def _translate(model: Translator, beam: BeamConfig, source: tf.Tensor) -> dict[str, tf.Tensor]:
    """Decodes greedily, as a beam of one does. Targets lack START and END, and are right-padded."""
    lengths = tf.reduce_sum(tf.cast(source != PAD, tf.float64), axis=1) - 1
    max_lengths = tf.maximum(tf.cast(beam.longest * lengths, tf.int32) + beam.slack, 1)
    min_lengths = tf.minimum(tf.cast(beam.shortest * lengths, tf.int32), max_lengths)
    memory, state = model.encode(source)
    ids = tf.range(model.output_bias.shape[0])

    def extend(decoded: tf.Tensor, state: Tensors) -> tuple[tf.Tensor, Tensors]:
        position, last = tf.shape(decoded)[1] - 1, decoded[:, -1:]
        features, _, state = model.step(last, position, memory, state)
        too_short = (position < min_lengths)[:, None]
        banned = (ids == PAD) | (ids == START) | ((ids == END) & too_short)
        best = tf.argmax(tf.where(banned, tf.float32.min, model.logits(features)), -1, tf.int32)
        tokens = tf.where((last[:, 0] == END) | (position >= max_lengths), END, best)
        return tf.concat([decoded, tokens[:, None]], axis=1), state

    # The Transformer's state, [rows, heads, time, width], grows with the target.
    state_shapes = [
        tf.TensorShape([None, x.shape[1], None, x.shape[3]]) if x.shape.rank == 4 else x.shape
        for x in state
    ]
    decoded, _ = tf.while_loop(
        lambda decoded, _: tf.reduce_any(decoded[:, -1] != END),
        extend,
        (tf.fill([tf.shape(source)[0], 1], START), state),
        shape_invariants=(tf.TensorShape([None, None]), state_shapes),
    )
    return {"target": tf.where(decoded == END, PAD, decoded)[:, 1:-1]}


def write_vocabularies(vocabularies: tuple[Vocabulary, Vocabulary], target: Path) -> dict[str, Any]:
    """Writes the vocabularies' files into `target`, and returns their entry for about.json."""
    about: dict[str, Any] = {"pad": PAD, "unknown": UNK, "start": START, "end": END}
    for side, vocabulary in zip(("source", "target"), vocabularies, strict=True):
        about[side] = {"kind": vocabulary.kind, "size": len(vocabulary), "tokens": f"{side}.txt"}
        lines = "".join(f"{token}\n" for token in vocabulary.tokens)
        (target / f"{side}.txt").write_bytes(lines.encode())
        if vocabulary.kind == "sentencepiece":
            about[side]["model"] = f"{side}.model"
            (target / f"{side}.model").write_bytes(vocabulary.dump())
    return about
