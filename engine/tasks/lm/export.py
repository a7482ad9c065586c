"""Exports a language model for Keras and as a SavedModel."""

from pathlib import Path

import keras
import tensorflow as tf

from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import LMRun
from gputui.engine.tasks.lm.models import BYTES
from gputui.engine.tasks.lm.models.stock import build_stock_language_model
from gputui.engine.training.tf.export import as_functional
from gputui.engine.training.tf.export_folder import Signature, export_keras, write_folder
from gputui.engine.training.tf.stock_layers import UNROLLED_STEPS

_STEP = "Its layer 'step' takes [bytes, state] and returns [logits, state]; state starts as zeros."
_ANY_LENGTH = f"model.keras takes any number of bytes. {_STEP}"
_UNROLLED = (
    f"Keras has no mLSTM cell, so model.keras takes exactly {UNROLLED_STEPS} bytes: pad on the "
    f"right. {_STEP} It reads one byte a call. The SavedModel takes any number."
)


def write_model(model: keras.Layer, spec: LMRun, target: Path) -> None:
    """Exports a built-in model or a user's into the empty folder `target`."""
    if not spec.config.model.own:
        export_language_model(spec.config, model, target)
        return
    length = (getattr(model.network, "inputs", None) or [keras.Input((None,))])[0].shape[1]
    inputs = [keras.Input((length,), dtype="int32", name="bytes")]
    about = {"task": "lm", "tokens": "the 256 values of a byte"}
    export_keras(as_functional(model, inputs), target, about)


def export_language_model(config: LMConfig, model: keras.Layer, target: Path) -> None:
    """Exports a built-in float32 model into the empty folder `target`."""
    stock_model = build_stock_language_model(config.model, model)
    step_model = stock_model.get_layer("step")
    bytewise, size = step_model.inputs[0].shape[1] == 1, step_model.inputs[1].shape[1]

    def step(text: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        logits, state = (
            _byte_by_byte(step_model, text, state) if bytewise else step_model([text, state])
        )
        return {"logits": logits, "state": state}

    def serve(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": step(text, tf.zeros([tf.shape(text)[0], size]))["logits"]}

    text = tf.TensorSpec([None, None], tf.int32, "bytes")
    signatures = {
        "serve": Signature(serve, [text]),
        "step": Signature(step, [text, tf.TensorSpec([None, size], tf.float32, "state")]),
    }
    about = {
        "task": "lm",
        "model": config.model.name,
        "usage": _UNROLLED if bytewise else _ANY_LENGTH,
        "vocabulary": {"kind": "bytes", "size": BYTES, "note": "A token's id is its byte's value."},
        "state_size": size,
    }
    write_folder(stock_model, ["logits"], stock_model, signatures, target, about)


def _byte_by_byte(
    step: keras.Model, text: tf.Tensor, state: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    def read(position: tf.Tensor, state: tf.Tensor, outputs: tf.TensorArray) -> tuple[object, ...]:
        logits, state = step([text[:, position, None], state])
        return position + 1, state, outputs.write(position, logits[:, 0])

    length = tf.shape(text)[1]
    start = (0, state, tf.TensorArray(tf.float32, length, element_shape=(None, BYTES)))
    _, state, outputs = tf.while_loop(lambda position, *_: position < length, read, start)
    return tf.transpose(outputs.stack(), [1, 0, 2]), state
