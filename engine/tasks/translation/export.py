"""The export of a translation model. Its SavedModel is a trace of the trained model itself."""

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
    """Export a built-in model or a user's, with its vocabularies, into the empty `target`."""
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
    """`model` is a built-in one, in float32. `target` is an empty folder."""
    twin = build_stock_translator(config.model, model)
    sizes = len(vocabularies[0]), len(vocabularies[1])
    if isinstance(model, AttentionRNN):  # a trace with cuDNN in it would load only beside a GPU
        weights, model = model.get_weights(), AttentionRNN(config.model, sizes, use_cudnn=False)
        model.set_weights(weights)

    source, so_far = (tf.TensorSpec([None, None], tf.int32, name) for name in ("source", "target"))
    signatures = {
        "serve": Signature(partial(_score, model), [source, so_far]),
        "translate": Signature(partial(_translate, model, config.beam), [source]),
    }
    about = {
        "task": "translation",
        "model": config.model.name,
        "usage": _UNROLLED if isinstance(model, AttentionRNN) else _ANY_LENGTH,
        "vocabulary": write_vocabularies(vocabularies, target),
    }
    write_folder(twin, ["logits"], model, signatures, target, about)


def _score(model: Translator, source: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
    features = model(source, target, training=False)
    logits = model.logits(tf.reshape(features, [-1, features.shape[-1]]))
    return {"logits": tf.reshape(logits, [*tf.unstack(tf.shape(target)), logits.shape[-1]])}


def _translate(model: Translator, beam: BeamConfig, source: tf.Tensor) -> dict[str, tf.Tensor]:
    """What the search finds with a beam of one, without marks and padded on the right."""
    lengths = tf.reduce_sum(tf.cast(source != PAD, tf.float64), axis=1) - 1
    most = tf.maximum(tf.cast(beam.longest * lengths, tf.int32) + beam.slack, 1)
    least = tf.minimum(tf.cast(beam.shortest * lengths, tf.int32), most)
    memory, state = model.encode(source)
    every = tf.range(model.output_bias.shape[0])

    def extend(written: tf.Tensor, state: Tensors) -> tuple[tf.Tensor, Tensors]:
        place, last = tf.shape(written)[1] - 1, written[:, -1:]
        features, _, state = model.step(last, place, memory, state)
        banned = (every == PAD) | (every == START) | ((every == END) & (place < least)[:, None])
        best = tf.argmax(tf.where(banned, tf.float32.min, model.logits(features)), -1, tf.int32)
        tokens = tf.where((last[:, 0] == END) | (place >= most), END, best)
        return tf.concat([written, tokens[:, None]], axis=1), state

    # The Transformer's state, [rows, heads, time, width], grows with the target.
    loose = [
        tf.TensorShape([None, x.shape[1], None, x.shape[3]]) if x.shape.rank == 4 else x.shape
        for x in state
    ]
    written, _ = tf.while_loop(
        lambda written, _: tf.reduce_any(written[:, -1] != END),
        extend,
        (tf.fill([tf.shape(source)[0], 1], START), state),
        shape_invariants=(tf.TensorShape([None, None]), loose),
    )
    return {"target": tf.where(written == END, PAD, written)[:, 1:-1]}


def write_vocabularies(vocabularies: tuple[Vocabulary, Vocabulary], target: Path) -> dict[str, Any]:
    """Returns what about.json should say of them."""
    about: dict[str, Any] = {"pad": PAD, "unknown": UNK, "start": START, "end": END}
    for side, vocabulary in zip(("source", "target"), vocabularies, strict=True):
        about[side] = {"kind": vocabulary.kind, "size": len(vocabulary), "tokens": f"{side}.txt"}
        lines = "".join(f"{token}\n" for token in vocabulary.tokens)
        (target / f"{side}.txt").write_bytes(lines.encode())
        if vocabulary.kind == "sentencepiece":
            about[side]["model"] = f"{side}.model"
            (target / f"{side}.model").write_bytes(vocabulary.dump())
    return about
