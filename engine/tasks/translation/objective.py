"""Translation: predict each target token from the source and from the target so far."""

from collections.abc import Generator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from gputui.engine.events import Example, Translations
from gputui.engine.jobs import WEIGHTS, Phase, Record
from gputui.engine.tasks.translation import metrics, models
from gputui.engine.tasks.translation.data import (
    START,
    UNK,
    EvalSentences,
    PairBatch,
    TranslationRun,
    Vocabulary,
)
from gputui.engine.tasks.translation.ensemble import Ensemble
from gputui.engine.tasks.translation.models.uncached import UncachedDecoder
from gputui.engine.tasks.translation.pipeline import TranslationPipeline
from gputui.engine.training.protocols import Batches, EvalSet, Tensor
from gputui.engine.training.tf import keras_adapter, objectives
from gputui.engine.training.tf.runtime import prepare_keras

_SHOWN_CHARACTERS = 500


class TranslationModel:
    """An `Objective`."""

    padded = True
    dynamic_axes = 2

    def __init__(self, spec: TranslationRun) -> None:
        config, bitext = spec.config, spec.data
        self._smoothing = config.train.label_smoothing
        self._figures: dict[str, objectives.MetricFunction] = {}
        if config.model.own:
            contract = keras_adapter.ModelContract(
                {"shape": (None,), "inputs": bitext.source_size, "outputs": bitext.target_size},
                [np.full((2, 5), UNK), np.full((2, 3), START)],
                (2, 3, bitext.target_size),
                "rows, places of the target, and a number for each token that may come next",
                allows_state=False,
                causal=True,
            )
            prepare_keras(config)
            self.model = keras_adapter.load_user_model(config, spec.code, contract)
            self.decoder: Any = UncachedDecoder(self.model)
            self._figures = self.model.loss_and_metrics(self._smoothed)
        else:
            sizes = (bitext.source_size, bitext.target_size)
            self.model = self.decoder = models.build_translator(config, sizes)
        self.metrics = tuple(self._figures)[1:]

    def blank_state(self, rows: int) -> list[Any]:
        return []

    def loss(
        self, batch: PairBatch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        if self._figures:
            outputs, _ = self.model([batch.source, batch.inputs], training=training)
            penalty = self.model.penalty(training)
            return objectives.sum_by_row(
                self._figures, batch.targets, outputs, batch.weights, penalty
            ), []
        features = self.model(batch.source, batch.inputs, training=training)
        features = tf.reshape(features, [-1, features.shape[-1]])
        targets = tf.reshape(batch.targets, [-1])
        lead = self.model.logit_margin(features, targets) if self._smoothing else None
        losses = self._smoothed(targets, self.model.logits(features), lead)
        return tf.reduce_sum(
            tf.reshape(losses, tf.shape(batch.weights)) * batch.weights, axis=1
        ), []

    def _smoothed(self, targets: Tensor, logits: Tensor, lead: Tensor | None = None) -> Tensor:
        """Smoothing adds a share of how far the target's logit `lead`s the mean.

        Only its gradient is kept, so that training and validation report the same measure.
        """
        losses = objectives.cross_entropy(targets, logits)
        if not self._smoothing:
            return losses
        if lead is None:
            lead = tf.gather(logits, targets, batch_dims=1) - tf.reduce_mean(logits, axis=-1)
        return losses + self._smoothing * (lead - tf.stop_gradient(lead))


class TranslationTask:
    """A `Task`."""

    def __init__(self, objective: TranslationModel, spec: TranslationRun, data: Path) -> None:
        self._model = objective.decoder
        self._data = data
        self._spec = spec
        self._vocabularies = spec.data.vocabularies(data)
        self._open(spec)
        self.configure(spec)

    def configure(self, spec: TranslationRun) -> None:
        if spec.data != self._spec.data:
            self._open(spec)
        self._spec, config, bitext = spec, spec.config, spec.data
        self._plans: dict[int, Batches] = {}
        self.examples = bitext.pairs
        self.validation = self._eval_set(self._held) if self._held else None
        self.sets = {name: self._eval_set(held) for name, held in self._sets.items()}
        self.training_key = bitext.training_key(config)
        self.validation_key = bitext.validation_key
        if config.gate.metric != "loss":
            search = msgspec.structs.replace(config.beam, width=config.valid.beam)
            self.validation_key += f" {config.valid.sentences} {search}"

    def _open(self, spec: TranslationRun) -> None:
        bitext = spec.data
        self._training = bitext.training(self._data)
        self._held = bitext.validation(self._data)
        self._sets = bitext.named_sets(self._data)

    def plan(self, epoch: int) -> Batches:
        if epoch not in self._plans:
            self._plans = {epoch: self._training.plan(self._spec.config, epoch)}
        return self._plans[epoch]

    def sample(self, step: int) -> Translations | None:
        held, count = self._held, self._spec.config.sample.sentences
        if not (held and count):
            return None
        chosen = _spread(held, count)
        sources = [held.sources[i] for i in chosen]
        translated = dict(self._translate(sources))
        examples = [
            Example(*(text[:_SHOWN_CHARACTERS] for text in texts))
            for at, i in enumerate(chosen)
            for texts in [(sources[at], held.references[i][0], translated[at])]
        ]
        return Translations(step=step, examples=examples)

    def warm_up_sampler(self) -> None:
        if self._held and self._spec.config.sample.sentences:
            list(self._translate([min(self._held.sources, key=len)]))

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        source, target = self._vocabularies
        tables: dict[str, Vocabulary] = {"target_tokens": target}
        if self._spec.config.model.tie != "all":
            tables["source_tokens"] = source
        return {WEIGHTS + name: vocabulary.tokens for name, vocabulary in tables.items()}

    @cached_property
    def _pipeline(self) -> TranslationPipeline:
        return TranslationPipeline(Ensemble([self._model]), *self._vocabularies)

    def _eval_set(self, held: EvalSentences) -> EvalSet:
        config = self._spec.config
        scores = partial(self._scores, held) if config.valid.sentences else None
        return EvalSet(held.batches(config), scores)

    def _scores(self, held: EvalSentences) -> Generator[Record, None, dict[str, float]]:
        config = self._spec.config
        chosen, translated = _spread(held, config.valid.sentences), {}
        yield Phase("translating", 0.0)
        for at, text in self._translate([held.sources[i] for i in chosen]):
            translated[at] = text
            if len(translated) % 100 == 0:
                yield Phase("translating", len(translated) / len(chosen))
        # TER takes far longer than the other two.
        return metrics.measure(
            [translated[at] for at in range(len(chosen))],
            [held.references[i] for i in chosen],
            {"bleu", "chrf", config.gate.metric},
        )[0]

    def _translate(self, lines: Sequence[str]) -> Generator[tuple[int, str], None, None]:
        config = self._spec.config
        beam = msgspec.structs.replace(config.beam, width=config.valid.beam)
        for at, best in self._pipeline.translate(lines, beam, longest=config.data.max_length):
            yield at, best[0].text


def _spread(held: EvalSentences, count: int) -> list[int]:
    """Up to `count` sentences from all over a set, which may be sorted by length or by topic."""
    size = len(held.sources)
    count = min(count, size)
    chosen: list[int] = ((2 * np.arange(count) + 1) * size // (2 * count)).tolist()
    return chosen
