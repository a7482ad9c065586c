"""The translation task's loss, batches, samples and validation scores."""

from collections.abc import Generator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from gputui.engine.events import Example, Translations
from gputui.engine.jobs import WEIGHTS, JobRecord, Phase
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


class TranslationObjective:
    """The `Objective` that predicts each target token from the source and the target so far."""

    padded = True
    dynamic_axes = 2

    def __init__(self, spec: TranslationRun) -> None:
        config, source_size, target_size = spec.config, spec.data.source_size, spec.data.target_size
        self._smoothing = config.train.label_smoothing
        self._functions: dict[str, objectives.MetricFunction] = {}
        if config.model.own:
            contract = keras_adapter.ModelContract(
                arguments={"shape": (None,), "inputs": source_size, "outputs": target_size},
                example_inputs=[np.full((2, 5), UNK), np.full((2, 3), START)],
                output_shape=(2, 3, target_size),
                output_axes=(
                    "rows, places of the target, and a number for each token that may come next"
                ),
                allows_state=False,
            )
            prepare_keras(config)
            self.model = keras_adapter.load_user_model(config, spec.code, contract)
            self.decoder: Any = UncachedDecoder(self.model)
            self._functions = self.model.loss_and_metrics(self._smoothed_loss)
        else:
            self.model = self.decoder = models.build_translator(config, (source_size, target_size))
        self.metrics = tuple(self._functions)[1:]

    def blank_state(self, rows: int) -> list[Any]:
        return []

    def loss(
        self, batch: PairBatch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        if self._functions:
            outputs, _ = self.model([batch.source, batch.inputs], training=training)
            penalty = self.model.penalty(training)
            sums = objectives.sum_by_row(
                self._functions, batch.targets, outputs, batch.weights, penalty
            )
            return sums, []
        features = self.model(batch.source, batch.inputs, training=training)
        features = tf.reshape(features, [-1, features.shape[-1]])
        targets = tf.reshape(batch.targets, [-1])
        margin = self.model.logit_margin(features, targets) if self._smoothing else None
        losses = self._smoothed_loss(targets, self.model.logits(features), margin)
        weighted = tf.reshape(losses, tf.shape(batch.weights)) * batch.weights
        return tf.reduce_sum(weighted, axis=1), []

    def _smoothed_loss(
        self, targets: Tensor, logits: Tensor, margin: Tensor | None = None
    ) -> Tensor:
        """Returns each token's cross-entropy, with the gradient of label smoothing.

        Smoothing adds a share of the `margin` of the target's logit over the mean logit. Only that
        term's gradient is kept, so that training and validation report the same measure.
        """
        losses = objectives.cross_entropy(targets, logits)
        if not self._smoothing:
            return losses
        if margin is None:
            margin = tf.gather(logits, targets, batch_dims=1) - tf.reduce_mean(logits, axis=-1)
        return losses + self._smoothing * (margin - tf.stop_gradient(margin))


class TranslationTask:
    """The `TrainingTask` for sentence pairs: it plans epochs, and translates to validate."""

    def __init__(
        self, objective: TranslationObjective, spec: TranslationRun, data_folder: Path
    ) -> None:
        self._model = objective.decoder
        self._folder = data_folder
        self._spec = spec
        self._vocabularies = spec.data.vocabularies(data_folder)
        self._open(spec)
        self.configure(spec)

    def configure(self, spec: TranslationRun) -> None:
        if spec.data != self._spec.data:
            self._open(spec)
        self._spec, config, bitext = spec, spec.config, spec.data
        self._plan = lru_cache(maxsize=1)(partial(self._training.plan, config))
        self._beam = msgspec.structs.replace(config.beam, width=config.valid.beam)
        self.examples = bitext.pairs
        self.validation = self._eval_set(self._valid) if self._valid else None
        self.sets = {name: self._eval_set(sentences) for name, sentences in self._sets.items()}
        self.training_key = bitext.training_key(config)
        self.validation_key = bitext.validation_key
        if config.gate.metric_name != "loss":
            self.validation_key += f" {config.valid.sentences} {self._beam}"

    def _open(self, spec: TranslationRun) -> None:
        bitext = spec.data
        self._training = bitext.training(self._folder)
        self._valid = bitext.validation(self._folder)
        self._sets = bitext.named_sets(self._folder)

    def plan(self, epoch: int) -> Batches:
        return self._plan(epoch)

    def sample(self, step: int) -> Translations | None:
        sentences, count = self._valid, self._spec.config.sample.sentences
        if not (sentences and count):
            return None
        chosen = _evenly_spaced(sentences, count)
        sources = [sentences.sources[i] for i in chosen]
        translated = dict(self._translate(sources))
        examples = []
        for line, index in enumerate(chosen):
            texts = (sources[line], sentences.references[index][0], translated[line])
            examples.append(Example(*(text[:_SHOWN_CHARACTERS] for text in texts)))
        return Translations(step=step, examples=examples)

    def warm_up_sampler(self) -> None:
        if self._valid and self._spec.config.sample.sentences:
            list(self._translate([min(self._valid.sources, key=len)]))

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        source, target = self._vocabularies
        tables: dict[str, Vocabulary] = {"target_tokens": target}
        if self._spec.config.model.tie != "all":
            tables["source_tokens"] = source
        return {WEIGHTS + name: vocabulary.tokens for name, vocabulary in tables.items()}

    @cached_property
    def _pipeline(self) -> TranslationPipeline:
        return TranslationPipeline(Ensemble([self._model]), *self._vocabularies)

    def _eval_set(self, sentences: EvalSentences) -> EvalSet:
        config = self._spec.config
        scores = partial(self._scores, sentences) if config.valid.sentences else None
        return EvalSet(sentences.batches(config), scores)

    def _scores(self, sentences: EvalSentences) -> Generator[JobRecord, None, dict[str, float]]:
        config = self._spec.config
        chosen, translated = _evenly_spaced(sentences, config.valid.sentences), {}
        yield Phase("translating", 0.0)
        for line, text in self._translate([sentences.sources[i] for i in chosen]):
            translated[line] = text
            if len(translated) % 100 == 0:
                yield Phase("translating", len(translated) / len(chosen))
        # TER takes far longer than the other two.
        return metrics.measure(
            [translated[line] for line in range(len(chosen))],
            [sentences.references[i] for i in chosen],
            {"bleu", "chrf", config.gate.metric_name},
        )[0]

    def _translate(self, lines: Sequence[str]) -> Generator[tuple[int, str], None, None]:
        max_length = self._spec.config.data.max_length
        for line, best in self._pipeline.translate(lines, self._beam, longest=max_length):
            yield line, best[0].text


def _evenly_spaced(sentences: EvalSentences, count: int) -> list[int]:
    """Picks up to `count` evenly spaced sentences, since a set may be sorted by length or topic."""
    size = len(sentences.sources)
    count = min(count, size)
    chosen: list[int] = ((2 * np.arange(count) + 1) * size // (2 * count)).tolist()
    return chosen
