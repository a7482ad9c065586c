"""The loss of a language model on tokens."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from gputui.engine.tasks.tokens import base
from gputui.engine.tasks.tokens.cross_entropy import summed_cross_entropy
from gputui.engine.tasks.tokens.data.batch import TokenBatch
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.tasks.tokens.decoder import Decoder
from gputui.engine.tasks.tokens.memory import MAX_LOGITS
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf.runtime import prepare_keras


class TokenObjective:
    """The `Objective` that predicts each trained token from those before it in its example."""

    padded = True
    dynamic_axes = 0
    metrics: tuple[str, ...] = ("bits_per_byte",)

    def __init__(self, spec: TokenRun, data_folder: Path) -> None:
        config, data = spec.config, spec.data
        prepare_keras(config)
        pretrained = base.read_weights(data.base, data_folder) if data.base else None
        self.model = Decoder(data.architecture(config), config, pretrained)
        self._chunk = max(MAX_LOGITS // self.model.architecture.vocabulary, 1)

    def blank_state(self, rows: int) -> list[Any]:
        return []

    def loss(
        self, batch: TokenBatch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        features = self.model.features(batch.inputs, batch.positions, batch.shared, training)
        table = self.model.output_table
        loss = summed_cross_entropy(
            tf.reshape(features, [-1, features.shape[-1]]),
            tf.convert_to_tensor(table.value),
            tf.reshape(batch.targets, [-1]),
            tf.reshape(batch.weights, [-1]),
            chunk=self._chunk,
            table_is_trained=table.trainable,
        )
        bits = tf.stop_gradient(loss) * batch.tokens_per_byte[0] / math.log(2)
        return tf.stack([loss, bits]), []
