"""The loss of a model that overrides `compute_loss`, which gives one number for a tower's rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.io.user_code import summarise_error
from gputui.engine.tasks.frames import head_losses
from gputui.engine.tasks.frames.data import FrameBatch
from gputui.engine.tasks.frames.head_losses import LABEL_FORMS, LabelForm
from gputui.engine.tasks.frames.heads import Head
from gputui.engine.tasks.frames.network import by_name
from gputui.engine.tasks.frames.standardised import Standardised
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import keras_losses
from gputui.engine.training.tf.keras_adapter import TRIAL_ERRORS
from gputui.engine.training.tf.keras_losses import RowSums


class OverriddenLoss:
    """Calls the model's `compute_loss`, with labels in the first form that it accepts."""

    def __init__(self, model: Standardised, heads: Sequence[Head], example: Any) -> None:
        self._model, self._heads = model, heads
        title, errors = model.inner.title, []
        if model.inner.state_shapes:
            raise GputuiError(f"{title} has a compute_loss of its own, so it cannot carry state")
        for form in LABEL_FORMS:
            self.label_form: LabelForm = form
            try:
                once, repeated = (self._try(example, n) for n in (1, keras_losses.COPIES))
            except TRIAL_ERRORS as error:
                errors.append(error)
            else:
                self.is_sum = keras_losses.grows_with_rows(once, repeated)
                return
        errors[0].add_note(f"{title}: its compute_loss fails: {summarise_error(errors[0])}")
        raise errors[0]

    def row_sums(self, batch: FrameBatch, outputs: Any, training: bool) -> RowSums:
        real = tf.convert_to_tensor(batch.weights)
        return keras_losses.spread(self._value(batch, outputs, training), real, is_sum=self.is_sum)

    def _value(self, batch: FrameBatch, outputs: Any, training: bool) -> Tensor:
        network, labels, weights = self._model.inner, by_name(batch.labels), batch.sample_weights
        targets = {
            head.output: head_losses.keras_labels(head, self.label_form, labels[head.target_name])
            for head in self._heads
        }
        if isinstance(weights, Mapping):
            weights = network.as_returned({h.output: weights[h.target_name] for h in self._heads})
        loss = network.network._compute_loss(
            x=network.arrange(self._model.standardise(batch.features), []),
            y=network.as_returned(targets) if targets else batch.labels,
            y_pred=network.as_returned(network.named(outputs)),
            sample_weight=weights,
            training=training,
        )
        return tf.reduce_sum(tf.cast(loss, tf.float32))

    def _try(self, example: Any, copies: int) -> Tensor:
        shapes = [size for head in self._heads for size in head.shape]
        chosen = head_losses.trial_indices(shapes, copies)
        features = tf.nest.map_structure(lambda x: tf.constant(x[chosen]), example)
        with keras.StatelessScope([(w, w) for w in self._model.weights], collect_losses=True):
            outputs, _ = self._model(features, [])
            named = self._model.inner.named(outputs)
            labels = {
                head.target_name: head_losses.trial_labels(head, named[head.output])
                for head in self._heads
            }
            real = np.ones(len(chosen), np.float32)
            batch = FrameBatch(features, labels.get("", labels or features), real, real > 0)
            return self._value(batch, outputs, training=False)
