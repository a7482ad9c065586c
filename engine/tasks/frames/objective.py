"""The frames task's loss and batches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gputui.engine.errors import GputuiError
from gputui.engine.tasks.frames import head_losses, models, quantiles
from gputui.engine.tasks.frames.data import FrameBatch, FramesRun
from gputui.engine.tasks.frames.heads import Head
from gputui.engine.tasks.frames.losses import FramesLoss
from gputui.engine.tasks.frames.network import FramesNetwork, by_name, example_features
from gputui.engine.tasks.frames.older_loss import OlderLoss
from gputui.engine.tasks.frames.scorer import FramesScorer
from gputui.engine.tasks.frames.standardised import Standardised
from gputui.engine.training.protocols import Batches, EvalSet, Tensor
from gputui.engine.training.tf import objectives, user_model
from gputui.engine.training.tf.runtime import prepare_keras


class FramesObjective:
    """The `Objective` that predicts classes, or regression targets, from each frame."""

    def __init__(self, spec: FramesRun) -> None:
        config, schema = spec.config, spec.data.schema
        self.padded = schema.buffer == "sequences"
        self.dynamic_axes = 0 if self.padded else 1  # an epoch's last batch is short
        example = example_features(schema, [2, config.train.seq_length] if self.padded else [2])
        prepare_keras(config)
        network = FramesNetwork(_builder(spec), schema, example)
        self.model = Standardised(network, schema, keeps_integers=bool(config.model.own))
        loss_type = FramesLoss if spec.data.keras_loss else OlderLoss
        self._loss = loss_type(self.model, spec, example)
        self.heads = self._loss.heads
        """The outputs that predict targets."""
        self.metrics = self._loss.metrics
        self.loss_parts = self._loss.describe()
        self.prepare_batch = self._loss.add_divisors
        self.scorer = FramesScorer(self, spec)

    def blank_state(self, rows: int) -> list[Any]:
        return [np.zeros((rows, *shape), np.float32) for shape in self.model.inner.state_shapes]

    def loss(
        self, batch: FrameBatch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        return self.loss_and_predictions(batch, state, training, scoring=False)[:2]

    def loss_and_predictions(
        self, batch: FrameBatch, state: Sequence[Tensor], training: bool, scoring: bool
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        outputs, state = self.model(
            batch.features, objectives.reset_rows(batch.reset, state), training=training
        )
        sums = self._loss.row_sums(batch, outputs, training)
        return sums, list(state), self.scorer.collect(batch, outputs, scoring)

    def predict(self, features: Any, state: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
        """Returns the outputs in the targets' units: one tensor, or a dict by output's name."""
        outputs, state = self.model(features, state, training=False)
        return outputs, list(state)

    def head(self, name: str = "") -> Head:
        """Returns the first head of the target with this name, or else that output's head."""
        found = [head for head in self.heads if head.target_name == name]
        found += [head for head in self.heads if name in (head.output, "")]
        if not found:
            raise GputuiError(f"{self.model.inner.title} has no output that predicts the labels")
        return found[0]

    def values(self, outputs: Any, name: str = "") -> Tensor:
        """Returns the output for a regression target, in that target's shape and units."""
        head = self.head(name)
        return head.as_target(head.amounts(self.model.inner.named(outputs)[head.output]))

    def probabilities(self, outputs: Any, name: str = "") -> Tensor:
        """Returns a target's [..., classes] probabilities, whatever the form of its output."""
        head = self.head(name)
        return head.probabilities(self.model.inner.named(outputs)[head.output])

    def keras_targets(self, batch: FrameBatch) -> Any:
        """Returns the labels as the compiled loss takes them, arranged as the outputs are."""
        labels, forms = by_name(batch.labels), self._loss.label_forms
        targets = {
            head.output: head_losses.keras_labels(
                head, forms.get(head.output, "integers"), labels[head.target_name]
            )
            for head in self.heads
        }
        return self.model.inner.as_returned(targets)


def _builder(spec: FramesRun) -> user_model.Builder:
    """Returns the model's builder. With named arrays, its arguments are dicts by name."""
    config, schema = spec.config, spec.data.schema
    if not config.model.own:
        return user_model.Builder(partial(models.build, config, schema), config.model.name, {})
    time = (None,) * (schema.buffer == "sequences")
    shapes = {name: (*time, *each.shape) for name, each in schema.inputs.items()}
    outputs = {name: each.outputs for name, each in schema.targets.items()}
    arguments = {"shape": shapes.get("", shapes), "outputs": outputs.get("", outputs)}
    return user_model.load_builder(config, spec.code, arguments)


class FramesTask:
    """The `TrainingTask` for frames: it plans epochs, and sets the model's scaling."""

    def __init__(self, objective: FramesObjective, spec: FramesRun, data_folder: Path) -> None:
        self._folder = data_folder
        self._spec = spec
        self._splits = spec.data.open(data_folder)
        self._scorer = objective.scorer
        self._scorer.guess_from(self._splits.train)
        if spec.config.frames.standardise:  # on a resume, the checkpoint's moments replace these
            for weight, moment in zip(objective.model.moments, self._splits.moments(), strict=True):
                weight.assign(np.broadcast_to(np.squeeze(moment), weight.shape))
        if spec.config.frames.quantiles:
            self._fit_quantiles(objective.model)
        self.configure(spec)

    def _fit_quantiles(self, model: Standardised) -> None:
        """The quantiles take the place of standardising, which would hide the missing cells."""
        for weight, value in zip(model.moments_of("feature", ""), (0, 1), strict=True):
            weight.assign(np.full(weight.shape, value))
        encoding = self._spec.data.schema.table_encoding
        for name, arrays in quantiles.fit(encoding, self._splits.sample_features()).items():
            model.network.get_layer(name).set_weights(arrays)

    def configure(self, spec: FramesRun) -> None:
        config, frames = spec.config, spec.data
        if frames != self._spec.data:
            self._splits = frames.open(self._folder)
            self._scorer.guess_from(self._splits.train)
        self._spec = spec
        self._plan = lru_cache(maxsize=1)(partial(self._splits.plan, config))
        valid = self._splits.validation(config)
        self.examples = frames.frames
        self.validation = None if valid is None else EvalSet(valid)
        self.sets = {name: EvalSet(plan) for name, plan in self._splits.sets(config).items()}
        self.training_key = frames.training_key(config)
        self.validation_key = frames.validation_key

    def plan(self, epoch: int) -> Batches:
        return self._plan(epoch)

    def sample(self, step: int) -> None:
        return None

    def warm_up_sampler(self) -> None:
        """Does nothing, since frames have no samples."""

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        return {}
