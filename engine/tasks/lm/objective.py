"""The language model task's loss, batches and text generation."""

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


class LanguageObjective:
    """The `Objective` that predicts each byte from those before it. It also generates text."""

    padded = False
    dynamic_axes = 0

    def __init__(self, spec: LMRun) -> None:
        config = spec.config
        self._window, self._is_user_model = config.train.seq_length, config.model.own
        self._functions: dict[str, objectives.MetricFunction] = {"loss": objectives.cross_entropy}
        if config.model.own:
            example = np.random.default_rng(0).integers(models.BYTES, size=(2, self._window))
            contract = keras_adapter.ModelContract(
                arguments={"shape": (None,), "inputs": models.BYTES, "outputs": models.BYTES},
                example_inputs=[example],
                output_shape=(2, self._window, models.BYTES),
                output_axes="rows, time, and a number for each value of the next byte",
            )
            prepare_keras(config)
            self.model = keras_adapter.load_user_model(config, spec.code, contract)
            self._functions = self.model.loss_and_metrics(objectives.cross_entropy)
        else:
            self.model = models.build(config)
        # A built-in model computes its state in this type, so a wider one would only take memory.
        self._state_type = tf.as_dtype("float32" if config.model.own else config.train.precision)
        self.metrics = tuple(self._functions)[1:]
        vector, scalar = tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.float32)
        seed = tf.TensorSpec([2], tf.int64)
        self._generate = tf.function(self._generate_graph, [vector, scalar, seed], autograph=False)

    def blank_state(self, rows: int) -> list[Any]:
        dtype = self._state_type.as_numpy_dtype
        return [np.zeros((rows, *shape), dtype) for shape in self.model.state_shapes]

    def loss(
        self, batch: ByteBatch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        outputs, state = self._predict(
            batch.inputs, objectives.reset_rows(batch.reset, state), training
        )
        penalty = self.model.penalty(training) if self._is_user_model else None
        weights = tf.convert_to_tensor(batch.weights)
        return objectives.sum_by_row(
            self._functions, batch.targets, outputs, weights, penalty
        ), state

    def generate(
        self, prompt: bytes, length: int, temperature: float, seed: tuple[int, int]
    ) -> bytes:
        """Generates `length` bytes after `prompt`. An empty prompt stands for a newline."""
        prefix = np.frombuffer(prompt or b"\n", np.uint8)
        template = np.concatenate([prefix, np.full(length, -1)]).astype(np.int64)
        text = self._generate(template, np.float32(temperature), np.array(seed, np.int64)).numpy()
        return bytes(text[len(prefix) :].astype(np.uint8))

    def _predict(
        self, inputs: Tensor, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        logits, state = self.model(inputs, state, training=training)
        return tf.cast(logits, tf.float32), [tf.cast(part, self._state_type) for part in state]

    def _generate_graph(self, template: Tensor, temperature: Tensor, seed: Tensor) -> Tensor:
        """Replaces each -1 in `template` with a sampled byte.

        Its randomness is stateless, so sampling does not disturb training.
        """

        def next_byte(position: Tensor, logits: Tensor, state: list[Tensor], text: Any) -> Any:
            step_seed = seed + tf.cast(position, tf.int64) * [0, 2**32]
            uniform = tf.random.stateless_uniform([models.BYTES], step_seed, minval=1e-20)
            # The Gumbel-max trick. At temperature 0 it takes the likeliest byte.
            drawn = tf.argmax(logits - temperature * tf.math.log(-tf.math.log(uniform)))
            byte = tf.where(template[position] < 0, drawn, template[position])
            logits, state = self._next_logits(tf.reshape(byte, [1, 1]), state)
            return position + 1, logits, state, text.write(position, byte)

        blank = [tf.constant(part) for part in self.blank_state(1)]
        blank = blank or [tf.constant(ord("\n"), tf.int64, [1, self._window])]
        start = (0, tf.zeros([models.BYTES]), blank, tf.TensorArray(tf.int64, tf.size(template)))
        *_, text = tf.while_loop(
            lambda position, *_: position < tf.size(template), next_byte, start
        )
        return text.stack()

    def _next_logits(self, byte: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Returns the logits after one more byte, and the new state.

        For a model that carries no state, the state here is the last window of bytes.
        """
        if self.model.state_shapes:
            outputs, state = self._predict(byte, state, False)
        else:
            state = [tf.concat([state[0][:, 1:], byte], axis=1)]
            outputs, _ = self._predict(state[0], [], False)
        last = outputs[0, -1]
        return self.model.logits(last) if self._is_user_model else last, state


class LanguageTask:
    """The `TrainingTask` for text. Every epoch has the same plan: the corpus as persistent rows."""

    examples = None

    def __init__(self, objective: LanguageObjective, spec: LMRun, data_folder: Path) -> None:
        self._objective = objective
        self._folder = data_folder
        self._spec = spec
        self._open(spec)

    def configure(self, spec: LMRun) -> None:
        if spec.data != self._spec.data:
            self._open(spec)
        self._spec = spec

    def _open(self, spec: LMRun) -> None:
        train, texts = spec.config.train, spec.data
        self._rows, text = texts.open(spec.config, self._folder)
        scored = None if text is None else ScoringRows(text, train.batch_size, train.seq_length)
        self.validation = None if scored is None else EvalSet(scored)
        self.sets = {
            name: EvalSet(ScoringRows(set_text, train.batch_size, train.seq_length))
            for name, set_text in texts.open_sets(self._folder).items()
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
        text = self._objective.generate(
            b"", config.sample.length, config.sample.temperature, (config.seed, step)
        )
        return Sample(step=step, text=text.decode(errors="backslashreplace"))

    def warm_up_sampler(self) -> None:
        if self._spec.config.sample.length:
            self._objective.generate(b"", 0, 0.0, (0, 0))

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        names = [printable(bytes([byte])) for byte in range(models.BYTES)]
        return {WEIGHTS + "embedding/embeddings": names}
