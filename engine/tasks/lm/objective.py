"""The byte-level language model: predict each byte from those before it in its row."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gputui.engine.events import Sample
from gputui.engine.jobs import WEIGHTS
from gputui.engine.tasks.lm import models
from gputui.engine.tasks.lm.batches import ByteBatch, ScoringRows
from gputui.engine.tasks.lm.data import LMRun
from gputui.engine.text import printable
from gputui.engine.training.protocols import Batches, EvalSet, Tensor
from gputui.engine.training.tf import keras_adapter, objectives
from gputui.engine.training.tf.runtime import prepare_keras


class LanguageModel:
    """An `Objective`, which can also write."""

    padded = False
    dynamic_axes = 0

    def __init__(self, spec: LMRun) -> None:
        config = spec.config
        self._window = config.train.seq_length
        self._figures: dict[str, objectives.MetricFunction] = {"loss": objectives.cross_entropy}
        if config.model.own:
            contract = keras_adapter.ModelContract(
                {"shape": (None,), "inputs": models.BYTES, "outputs": models.BYTES},
                [np.random.default_rng(0).integers(models.BYTES, size=(2, self._window))],
                (2, self._window, models.BYTES),
                "rows, time, and a number for each value of the next byte",
                causal=True,
            )
            prepare_keras(config)
            self.model = keras_adapter.load_user_model(config, spec.code, contract)
            self._figures = self.model.loss_and_metrics(objectives.cross_entropy)
        else:
            self.model = models.build(config)
        self.metrics = tuple(self._figures)[1:]
        vector, scalar = tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.float32)
        seed = tf.TensorSpec([2], tf.int64)
        self._write = tf.function(self._write_graph, [vector, scalar, seed], autograph=False)

    def blank_state(self, rows: int) -> list[Any]:
        return [np.zeros((rows, *shape), np.float32) for shape in self.model.state_shapes]

    def loss(
        self, batch: ByteBatch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        outputs, state = self._predict(
            batch.inputs, objectives.reset_rows(batch.reset, state), training
        )
        penalty = (
            self.model.penalty(training)
            if isinstance(self.model, keras_adapter.KerasAdapter)
            else None
        )
        weights = tf.convert_to_tensor(batch.weights)
        return objectives.sum_by_row(self._figures, batch.targets, outputs, weights, penalty), state

    def write(self, prompt: bytes, length: int, temperature: float, seed: tuple[int, int]) -> bytes:
        """`length` bytes that follow `prompt`, or that follow a line's end if there is none."""
        given = np.frombuffer(prompt or b"\n", np.uint8)
        script = np.concatenate([given, np.full(length, -1)]).astype(np.int64)
        written = self._write(script, np.float32(temperature), np.array(seed, np.int64)).numpy()
        return bytes(written[len(given) :].astype(np.uint8))

    def _predict(
        self, inputs: Tensor, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        logits, state = self.model(inputs, state, training=training)
        return tf.cast(logits, tf.float32), [tf.cast(part, tf.float32) for part in state]

    def _write_graph(self, script: Tensor, temperature: Tensor, seed: Tensor) -> Tensor:
        """Fill in each -1 of `script`, with stateless randomness that leaves training alone."""

        def next_byte(place: Tensor, logits: Tensor, state: list[Tensor], written: Any) -> Any:
            own_seed = seed + tf.cast(place, tf.int64) * [0, 2**32]
            uniform = tf.random.stateless_uniform([models.BYTES], own_seed, minval=1e-20)
            # The Gumbel-max trick. At temperature 0 it takes the likeliest byte.
            drawn = tf.argmax(logits - temperature * tf.math.log(-tf.math.log(uniform)))
            byte = tf.where(script[place] < 0, drawn, script[place])
            return (
                place + 1,
                *self._read(tf.reshape(byte, [1, 1]), state),
                written.write(place, byte),
            )

        blank = [tf.constant(part) for part in self.blank_state(1)]
        blank = blank or [tf.constant(ord("\n"), tf.int64, [1, self._window])]
        start = (0, tf.zeros([models.BYTES]), blank, tf.TensorArray(tf.int64, tf.size(script)))
        return tf.while_loop(lambda place, *_: place < tf.size(script), next_byte, start)[
            -1
        ].stack()

    def _read(self, byte: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The logits after one more byte. For a model with no state, that is the last window."""
        if self.model.state_shapes:
            outputs, state = self._predict(byte, state, False)
        else:
            state = [tf.concat([state[0][:, 1:], byte], axis=1)]
            outputs, _ = self._predict(state[0], [], False)
        own = isinstance(self.model, keras_adapter.KerasAdapter)
        return self.model.logits(outputs[0, -1]) if own else outputs[0, -1], state


class LanguageTask:
    """A `Task`. Every epoch has the same plan: the corpus, as persistent rows."""

    examples = None

    def __init__(self, language: LanguageModel, spec: LMRun, data: Path) -> None:
        self._language = language
        self._data = data
        self._spec = spec
        self._open(spec)

    def configure(self, spec: LMRun) -> None:
        if spec.data != self._spec.data:
            self._open(spec)
        self._spec = spec

    def _open(self, spec: LMRun) -> None:
        train, texts = spec.config.train, spec.data
        self._rows, text = texts.open(spec.config, self._data)
        scored = None if text is None else ScoringRows(text, train.batch_size, train.seq_length)
        self.validation = None if scored is None else EvalSet(scored)
        self.sets = {
            name: EvalSet(ScoringRows(own, train.batch_size, train.seq_length))
            for name, own in texts.open_sets(self._data).items()
        }
        self.training_key = texts.training_key(spec.config)
        # Each scored row starts without context, so the number of rows shows in the loss.
        source = texts.valid or texts.train
        self.validation_key = f"{source.digest} {scored.row_length if scored else 'none'}"

    def plan(self, epoch: int) -> Batches:
        return self._rows

    def sample(self, step: int) -> Sample | None:
        config = self._spec.config
        if not config.sample.length:
            return None
        text = self._language.write(
            b"", config.sample.length, config.sample.temperature, (config.seed, step)
        )
        return Sample(step=step, text=text.decode(errors="backslashreplace"))

    def warm_up_sampler(self) -> None:
        if self._spec.config.sample.length:
            self._language.write(b"", 0, 0.0, (0, 0))

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        names = [printable(bytes([byte])) for byte in range(models.BYTES)]
        return {WEIGHTS + "embedding/embeddings": names}
