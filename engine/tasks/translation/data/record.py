"""The data of a translation run: its vocabularies, its pairs, and the sets it is scored on."""

from pathlib import Path

import msgspec

from gputui.engine.config import keys
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.jobs import RunSpec
from gputui.engine.sharding import check_split
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import encoded, preparation
from gputui.engine.tasks.translation.data.batches import TrainingPairs
from gputui.engine.tasks.translation.data.eval_sentences import EvalSentences
from gputui.engine.tasks.translation.data.inputs import PairReader
from gputui.engine.tasks.translation.data.pair_filter import EvalText
from gputui.engine.tasks.translation.data.preparation import PreparedPairs, PrepareSettings
from gputui.engine.tasks.translation.data.vocab_pair import VocabSettings
from gputui.engine.tasks.translation.data.vocabulary import VocabKind, Vocabulary

_READ_KEYS = ("seed", "data.", "vocab.", "train.subword_sampling")


class Bitext(PreparedPairs, frozen=True, tag="translation", tag_field="task"):
    """A `folder` is the run's own, as for `cache.locate`. Other methods read the cache."""

    @classmethod
    def prepare(
        cls,
        chosen: keys.Values,
        on_progress: OnProgress | None = None,
        like: "Bitext | None" = None,
    ) -> "Bitext":
        """Read the files that a user's keys name, and decide what those keys leave open.

        The vocabulary is learnt, or taken from the bitext that this one is `like`.
        """
        config = keys.build_from(TranslationConfig, chosen, *_READ_KEYS)
        data = config.data
        joint = chosen.get("vocab.joint", True if chosen.get("model.tie") == "all" else None)
        fraction = 0.0 if data.valid or data.valid_source else chosen.get("valid.fraction")
        order = PrepareSettings(
            config.seed,
            data.max_length,
            fraction,
            0,
            like.lexicon if like else _recipe(config, joint),
        )
        with wrap_os_errors("cannot prepare the pairs"):
            made = preparation.prepare(PairReader(data, on_progress, {}, cache.folder()), order)
        return cls(*msgspec.structs.astuple(made))

    def reread(self, config: TranslationConfig, on_progress: OnProgress | None = None) -> "Bitext":
        """The files as they are now, under the same vocabulary."""
        if self.lexicon.is_at(cache.folder() / self.lexicon.file_name):
            return self._again(self.lexicon, config, on_progress)
        again = self._again(_recipe(config, self.joint), config, on_progress)
        if again.lexicon != self.lexicon:
            raise InputError(
                "the run's vocabulary is missing, and the files no longer give the same one"
            )
        return again

    def rebuilt(self, config: TranslationConfig, on_progress: OnProgress | None = None) -> "Bitext":
        """The files as they are now, under a new vocabulary. `auto` keeps its kind."""
        if config.vocab.kind == "auto":
            config = keys.revise(config, {"vocab.kind": self.kind}, fork=True)
        return self._again(_recipe(config, config.vocab.joint), config, on_progress)

    def check(self, config: TranslationConfig, towers: int = 1) -> None:
        """Refuse settings that do not go with this data, and a batch too small to share."""
        check_split(config.train.batch_size, towers)
        if config.train.subword_sampling and self.kind == "words":
            raise InputError(
                "train.subword_sampling needs vocab.kind=sentencepiece, and this vocabulary "
                "is of whole words"
            )

    def updates(self, config: TranslationConfig) -> int:
        """Steps in the first epoch. With train.batch_tokens and pools, others differ by a few."""
        if not config.train.batch_tokens:
            return -(-self.pairs // config.train.batch_size)
        sides = encoded.load(cache.locate(self.train, cache.folder()))
        return len(TrainingPairs(*sides).plan(config, 0))

    def training_key(self, config: TranslationConfig) -> str:
        """Changes when a position in an epoch would mean other pairs."""
        train = config.train
        return f"{self.train.digest} {train.batch_size} {train.batch_tokens} {train.pool}"

    @property
    def validation_key(self) -> str:
        """Changes when validation's scores can no longer be compared. Empty if there is none."""
        return f"{self.valid.digest} {self.lexicon.digest}" if self.valid else ""

    def vocabularies(self, folder: Path) -> tuple[Vocabulary, Vocabulary]:
        """The source's and the target's: one and the same if they are joint."""
        return preparation.load_vocab_pair(self.lexicon, folder)

    def training(self, folder: Path) -> TrainingPairs:
        return TrainingPairs(
            *encoded.load(cache.locate(self.train, folder)), self.vocabularies(folder)
        )

    def validation(self, folder: Path) -> EvalSentences | None:
        return self._held(self.valid, folder) if self.valid else None

    def named_sets(self, folder: Path) -> dict[str, EvalSentences]:
        return {name: self._held(stored, folder) for name, stored in self.sets.items()}

    def _held(self, stored: StoredFile, folder: Path) -> EvalSentences:
        found = msgspec.json.decode(cache.locate(stored, folder).read_bytes(), type=EvalText)
        return EvalSentences(found.sources, found.references, *self.vocabularies(folder))

    def _again(
        self,
        vocabulary: VocabSettings | StoredFile,
        config: TranslationConfig,
        on_progress: OnProgress | None,
    ) -> "Bitext":
        order = PrepareSettings(
            config.seed, config.data.max_length, self.fraction, self.cutoff, vocabulary
        )
        with wrap_os_errors("cannot prepare the pairs"):
            inputs = PairReader(config.data, on_progress, self.copies, cache.folder())
            return Bitext(*msgspec.structs.astuple(preparation.prepare(inputs, order)))


def _recipe(config: TranslationConfig, joint: bool | None) -> VocabSettings:
    vocab = config.vocab
    implied: VocabKind | None = "sentencepiece" if config.train.subword_sampling else None
    return VocabSettings(
        implied if vocab.kind == "auto" else vocab.kind, vocab.size, vocab.min_count, joint
    )


TranslationRun = RunSpec[TranslationConfig, Bitext]
