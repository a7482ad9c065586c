"""The config keys of a translation run, beyond those of all training."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import field

from gputui.engine.config.parsers import NAMES, PATHS
from gputui.engine.config.schema import Section, fixed, live, restart
from gputui.engine.errors import InputError
from gputui.engine.io.cache import stamped_as
from gputui.engine.training.config import (
    ModelConfig,
    TrainConfig,
    TrainingConfig,
    TrainingDataConfig,
    ValidConfig,
)

DEFAULT_SHORTEST = 1 / 3
"""The default of `beam.shortest`. Sizing may lower it, but never raises it."""


class TranslationDataConfig(TrainingDataConfig, frozen=True):
    """Adds the files of sentence pairs to the `data` keys."""

    bitext: Annotated[
        tuple[str, ...], live("files of pairs: text, CSV, JSON, Parquet or TMX", parser=PATHS)
    ] = ()
    source: Annotated[
        tuple[str, ...], live("sentences to translate, one a line", parser=PATHS)
    ] = ()
    target: Annotated[tuple[str, ...], live("their translations, line for line", parser=PATHS)] = ()
    valid_source: Annotated[tuple[str, ...], live("sentences to validate on", parser=PATHS)] = ()
    valid_target: Annotated[
        tuple[str, ...], live("their references, line for line", parser=PATHS)
    ] = ()
    columns: Annotated[
        tuple[str, ...],
        live("the source's column and the target's, in files of pairs", parser=NAMES),
    ] = ()
    max_length: Annotated[
        int, live("pairs with more tokens on either side are dropped", ge=1, le=4096)
    ] = 200

    @property
    def has_validation_files(self) -> bool:
        return bool(self.valid or self.valid_source)


class TranslationTrainConfig(TrainConfig, frozen=True):
    """Adds batching by length, and regularisers, to the `train` keys."""

    batch_tokens: Annotated[
        int, restart("target tokens in a step, padding included; 0 is no limit", ge=0, sized=True)
    ] = 0
    pool: Annotated[
        int, live("batches sorted by length together; 0 is the epoch, 1 is none", ge=0)
    ] = 0
    label_smoothing: Annotated[
        float, restart("share of each target spread over all tokens", ge=0, lt=1, sized=True)
    ] = 0.0
    token_dropout: Annotated[
        float, live("share of input tokens replaced by the unknown one", ge=0, lt=1)
    ] = 0.0
    subword_sampling: Annotated[
        float, live("draw segmentations by their likelihood to this power; 0 is off", ge=0)
    ] = 0.0


class TranslationModelConfig(ModelConfig, frozen=True):
    """Adds the choices of an encoder-decoder to the `model` keys."""

    attention: Annotated[
        Literal["additive", "dot"], fixed("lstm, gru: how the decoder scores source tokens")
    ] = "additive"
    conditional: Annotated[
        bool, fixed("lstm, gru: the decoder reads the last token before it attends")
    ] = True
    layer_norm: Annotated[bool, fixed("lstm, gru: normalise between layers")] = True
    tie: Annotated[
        Literal["none", "output", "all"],
        fixed("what shares the target's embeddings: the output, or the source too", sized=True),
    ] = "none"


class TranslationValidConfig(ValidConfig, frozen=True):
    """Adds the translating of held-out sentences to the `valid` keys."""

    sentences: Annotated[
        int, live("most sentences of a set translated each round; 0 is none", ge=0)
    ] = 1000
    beam: Annotated[int, live("the beam's width for those", ge=1, le=256)] = 1


class TranslationSampleConfig(Section, frozen=True):
    """The `sample` keys: the translations that the dashboard shows."""

    sentences: Annotated[int, live("translations on the dashboard; 0 is none", ge=0, le=64)] = 4


class VocabConfig(Section, frozen=True):
    """The `vocab` keys: how the vocabularies are made."""

    kind: Annotated[
        Literal["auto", "words", "sentencepiece"],
        fixed("auto takes words where there are few of them", forkable=True),
    ] = "auto"
    size: Annotated[
        int, fixed("most tokens on a side; 0 suits the corpus", forkable=True, ge=0, le=10**6)
    ] = 0
    min_count: Annotated[int, fixed("words: rarer ones are unknown", forkable=True, ge=1)] = 1
    joint: Annotated[
        bool, fixed("one vocabulary for both languages", forkable=True, sized=True)
    ] = False


@stamped_as("Beam")  # checkpoints hold this repr, in their validation key
class BeamConfig(Section, frozen=True):
    """The `beam` keys: how beam search translates."""

    width: Annotated[int, live("hypotheses kept for each sentence", ge=1, le=256)] = 6
    length_penalty: Annotated[
        float, live("scores are divided by ((5 + length) / 6) to this power", ge=0, le=10)
    ] = 0.6
    coverage_penalty: Annotated[
        float, live("the weight of source tokens left unattended", ge=0, le=10)
    ] = 0.0
    shortest: Annotated[
        float, live("least output, in source lengths", ge=0, le=100, sized=True)
    ] = DEFAULT_SHORTEST
    longest: Annotated[float, live("most output, in source lengths", ge=0, le=100, sized=True)] = (
        2.0
    )
    slack: Annotated[int, live("tokens allowed beyond that", ge=0, le=4096, sized=True)] = 0
    replace_unknown: Annotated[
        bool, live("words: write the most attended source word for an unknown one", sized=True)
    ] = True


class TranslationConfig(TrainingConfig, frozen=True):
    """The config of a translation run."""

    data: TranslationDataConfig = field(default_factory=TranslationDataConfig)
    train: TranslationTrainConfig = field(default_factory=TranslationTrainConfig)
    model: TranslationModelConfig = field(default_factory=TranslationModelConfig)
    valid: TranslationValidConfig = field(default_factory=TranslationValidConfig)
    vocab: VocabConfig = field(default_factory=VocabConfig)
    beam: BeamConfig = field(default_factory=BeamConfig)
    sample: TranslationSampleConfig = field(default_factory=TranslationSampleConfig)

    def check(self) -> None:
        super().check()
        if len(self.data.columns) not in (0, 2):
            raise InputError(
                "data.columns must name two columns, the source's and then the target's, as in "
                "data.columns=3,4 or data.columns=en,de"
            )
        if self.model.tie == "all" and not self.vocab.joint:
            raise InputError(
                "model.tie=all needs one vocabulary for both sides: set vocab.joint=true"
            )
        if self.gate.metric_name in ("bleu", "chrf", "ter") and not self.valid.sentences:
            raise InputError(f"gate.metric={self.gate.metric} needs valid.sentences above 0")

    def check_given(self, names: Collection[str]) -> None:
        super().check_given(names)
        data, beam = self.data, self.beam
        has_pair_files = data.bitext or data.valid or any(len(s) == 1 for s in data.sets.values())
        if data.columns and "data.columns" in names and not has_pair_files:
            raise InputError(
                "data.columns chooses from a file of pairs, such as data.bitext. In data.source "
                "and data.target, each line is one sentence"
            )
        # A default beam.shortest gives way to a lower limit that the user sets.
        is_chosen = "beam.shortest" in names or (
            beam.shortest > DEFAULT_SHORTEST and ("beam.longest" in names or "beam.slack" in names)
        )
        if is_chosen and (beam.shortest - beam.longest) * data.max_length > beam.slack:
            raise InputError(
                f"beam.shortest ({beam.shortest:g}) is above beam.longest ({beam.longest:g}), so "
                "no translation could satisfy both: lower beam.shortest, or raise beam.longest"
            )

    def describe_batch(self) -> tuple[str, str]:
        train = self.train
        tokens = f" or {train.batch_tokens} tokens" if train.batch_tokens else ""
        return f"up to {train.batch_size} pairs{tokens}", "train.batch_size or train.batch_tokens"
