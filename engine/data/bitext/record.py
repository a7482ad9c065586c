"""The data of a translation run: its vocabularies, its pairs, and the sets it is scored on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from gputui.engine.config import keys
from gputui.engine.config.schema import Config
from gputui.engine.data import cache
from gputui.engine.data.bitext import encoded, split
from gputui.engine.data.bitext.held import Held
from gputui.engine.data.bitext.inputs import Files, Inputs, store
from gputui.engine.data.bitext.lengths import Lengths
from gputui.engine.data.bitext.lexicon import Lexicon, Recipe
from gputui.engine.data.bitext.plan import Training
from gputui.engine.data.bitext.preparing import Scored, Sieve, merged, pick
from gputui.engine.data.bitext.vocabulary import Kind, Vocabulary
from gputui.engine.data.cache import OnProgress, Stored
from gputui.engine.errors import InputError, explain

_FORMAT = 1
"""Raised when the same files would be prepared differently."""
_READ_KEYS = ("seed", "data.", "vocab.", "train.subword_sampling")


class Bitext(msgspec.Struct, frozen=True, tag="translation", tag_field="task"):
    lexicon: Stored
    train: Stored
    valid: Stored | None
    sets: dict[str, Stored]
    copies: dict[str, Stored]
    """What came through each pipe."""
    kind: Kind
    joint: bool
    source_size: int
    target_size: int
    fraction: float
    cutoff: int
    """Pairs whose source has a lower hash are held out."""
    pairs: int
    """Kept for training."""
    source_tokens: int
    """In those pairs, without END."""
    target_tokens: int
    lengths: Lengths

    @classmethod
    def prepare(cls, chosen: keys.Values, on_progress: OnProgress | None = None) -> "Bitext":
        """Read the files that a user's keys name, and decide what those keys leave open."""
        config = keys.build({k: v for k, v in chosen.items() if k.startswith(_READ_KEYS)})
        joint = chosen.get("vocab.joint", True if chosen.get("model.tie") == "all" else None)
        with _explained():
            inputs = Inputs(config.data, on_progress, {}, cache.folder())
            fraction = 0.0 if inputs.valid.paths else chosen.get("valid.fraction")
            return _prepared(inputs, _Order.of(config, fraction, 0, _recipe(config, joint)))

    def reread(
        self, config: Config, on_progress: OnProgress | None = None, folder: Path | None = None
    ) -> "Bitext":
        """The files as they are now, under the same vocabulary.

        The run's `folder`, here and below, serves where the cache has lost its copy of a file.
        """
        with _explained():
            folder = folder or cache.folder()
            inputs = Inputs(config.data, on_progress, self.copies, folder)
            order = _Order.of(config, self.fraction, self.cutoff, self.lexicon)
            if any(
                self.lexicon.is_at(at / self.lexicon.file_name) for at in (folder, cache.folder())
            ):
                return _prepared(inputs, order, folder)
            again = _prepared(inputs, order._replace(vocabulary=_recipe(config, self.joint)))
            if again.lexicon != self.lexicon:
                raise InputError(
                    "the run's vocabulary is missing, and the files no longer give the same one"
                )
            return again

    def rebuilt(
        self, config: Config, on_progress: OnProgress | None = None, folder: Path | None = None
    ) -> "Bitext":
        """The files as they are now, under a new vocabulary."""
        with _explained():
            inputs = Inputs(config.data, on_progress, self.copies, folder or cache.folder())
            recipe = _recipe(config, config.vocab.joint)
            return _prepared(inputs, _Order.of(config, self.fraction, self.cutoff, recipe))

    @property
    def stored(self) -> list[Stored]:
        valid = [self.valid] if self.valid else []
        return [self.lexicon, self.train, *valid, *self.sets.values(), *self.copies.values()]

    def check(self, config: Config, towers: int = 1) -> None:
        """Refuse settings that do not go with this data, and a batch too small to share."""
        if towers > config.train.batch_size:
            raise InputError(
                f"{towers} towers cannot share a batch of {config.train.batch_size} rows: "
                "use fewer towers, or raise train.batch_size"
            )
        if config.train.subword_sampling and self.kind == "words":
            raise InputError(
                "train.subword_sampling needs vocab.kind=sentencepiece, and this vocabulary "
                "is of whole words"
            )

    def updates(self, config: Config, folder: Path | None = None) -> int:
        """Steps in the first epoch. With train.batch_tokens and pools, others differ by a few."""
        if not config.train.batch_tokens:
            return -(-self.pairs // config.train.batch_size)
        sides = encoded.load(cache.locate(self.train, folder or cache.folder()))
        return len(Training(*sides).plan(config, 0))

    def training_key(self, config: Config) -> str:
        """Changes when a position in an epoch would mean other pairs."""
        train = config.train
        return f"{self.train.digest} {train.batch_size} {train.batch_tokens} {train.pool}"

    @property
    def validation_key(self) -> str:
        """Changes when validation's scores can no longer be compared. Empty if there is none."""
        return f"{self.valid.digest} {self.lexicon.digest}" if self.valid else ""

    def vocabularies(self, folder: Path) -> tuple[Vocabulary, Vocabulary]:
        """The source's and the target's: one and the same if they are joint."""
        return _lexicon(self.lexicon, folder)

    def training(self, folder: Path) -> Training:
        return Training(*encoded.load(cache.locate(self.train, folder)), self.vocabularies(folder))

    def validation(self, folder: Path) -> Held | None:
        return self._held(self.valid, folder) if self.valid else None

    def named_sets(self, folder: Path) -> dict[str, Held]:
        return {name: self._held(stored, folder) for name, stored in self.sets.items()}

    def _held(self, stored: Stored, folder: Path) -> Held:
        found = msgspec.json.decode(cache.locate(stored, folder).read_bytes(), type=Scored)
        return Held(found.sources, found.references, *self.vocabularies(folder))


class _Order(NamedTuple):
    """All that a preparation depends on, beside the files."""

    seed: int
    max_length: int
    fraction: float | None
    cutoff: int
    vocabulary: Recipe | Stored

    @classmethod
    def of(
        cls, config: Config, fraction: float | None, cutoff: int, vocabulary: Recipe | Stored
    ) -> "_Order":
        seed = 0 if fraction == 0 else config.seed  # only the split depends on it
        return cls(seed, config.data.max_length, fraction, cutoff, vocabulary)


def _recipe(config: Config, joint: bool | None) -> Recipe:
    vocab = config.vocab
    implied: Kind | None = "sentencepiece" if config.train.subword_sampling else None
    return Recipe(
        implied if vocab.kind == "auto" else vocab.kind, vocab.size, vocab.min_count, joint
    )


def _lexicon(stored: Stored, folder: Path) -> Lexicon:
    return Lexicon.load(cache.locate(stored, folder).read_bytes())


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot prepare the pairs: {explain(error)}") from None


def _prepared(inputs: Inputs, order: _Order, folder: Path | None = None) -> Bitext:
    """What the cache remembers of this order, or else the result of carrying it out."""
    stamp = inputs.stamp(("bitext", _FORMAT, order))
    known = cache.recall(stamp, Bitext) if stamp else None
    if known and all(part.is_at(cache.folder() / part.file_name) for part in known.stored):
        for part in known.stored:
            os.utime(cache.folder() / part.file_name)  # now it counts as used
        return known
    unread = stamp is None
    made = _made(inputs, order, folder or cache.folder())
    # A file that was edited while it was read must be read again next time.
    if unread or stamp == inputs.stamp(("bitext", _FORMAT, order)):
        reread = order._replace(fraction=made.fraction, cutoff=made.cutoff, vocabulary=made.lexicon)
        for each in (order, reread):
            if key := inputs.stamp(("bitext", _FORMAT, each)):
                cache.remember(key, made, made.train)
    return made


def _made(inputs: Inputs, order: _Order, folder: Path) -> Bitext:
    def sieve_of(files: Files) -> Sieve:
        return Sieve(inputs.read(files), order.max_length)

    # The small files first: a mistake in one should not wait for the large ones.
    valid_sieve = sieve_of(inputs.valid) if inputs.valid.paths else None
    set_sieves = {name: sieve_of(files) for name, files in inputs.sets.items()}
    sieve = sieve_of(inputs.train)
    kept = sieve.candidates
    if not len(kept):
        raise sieve.nothing_left("train on")

    fraction = split.usual_fraction(len(kept)) if order.fraction is None else order.fraction
    held, cutoff, notices = kept[:0], 0, []
    if fraction:
        hashes = sieve.hashes(order.seed, lambda share: inputs.report(0.2 * share))
        cutoff = split.cutoff(hashes, fraction, order.cutoff)
        held, kept = kept[hashes < cutoff], kept[hashes >= cutoff]

    if isinstance(order.vocabulary, Stored):
        stored_lexicon, lexicon = order.vocabulary, _lexicon(order.vocabulary, folder)
    else:
        inputs.report(0.2)
        text = sieve.text
        lexicon = Lexicon.learn(
            pick(text.sources, kept), pick(text.targets, kept), order.vocabulary
        )
        stored_lexicon = store("the vocabulary", [lexicon.dump()])

    source, target = sieve.encode(kept, lexicon, lambda share: inputs.report(0.5 + share / 2))
    if not len(source):
        raise sieve.nothing_left("train on")

    def kept_whole(whole: Sieve, purpose: str) -> Stored:
        found = whole.scored(whole.candidates, lexicon)
        if not found.sources:
            raise whole.nothing_left(purpose)
        return store("the pairs", [msgspec.json.encode(found)], whole.notices())

    held_out = merged(sieve.scored(held, lexicon), order.seed)
    valid = None
    if valid_sieve:
        valid = kept_whole(valid_sieve, "validate on")
    elif held_out.sources:
        valid = store("the pairs", [msgspec.json.encode(held_out)])
    elif fraction and order.fraction is None:
        fraction, cutoff = 0.0, 0
        notices.append("there is no validation: too few different sources to hold any out")
    elif fraction:
        raise InputError(
            "too few different sources to hold any out for validation: add pairs, name files "
            "to validate on, or set valid.fraction to 0 in a new run"
        )
    made = Bitext(
        lexicon=stored_lexicon,
        train=store("the pairs", encoded.dump(source, target), sieve.notices()),
        valid=valid,
        sets={name: kept_whole(each, f"score as {name}") for name, each in set_sieves.items()},
        copies=inputs.copies,
        kind=lexicon.source.kind,
        joint=lexicon.joint,
        source_size=len(lexicon.source),
        target_size=len(lexicon.target),
        fraction=fraction,
        cutoff=cutoff,
        pairs=len(source),
        source_tokens=len(source.ids),
        target_tokens=len(target.ids),
        lengths=Lengths.of(source.lengths, target.lengths),
    )
    if notices:
        made = msgspec.structs.replace(
            made, lexicon=msgspec.structs.replace(made.lexicon, notices=tuple(notices))
        )
    inputs.report(1)
    return made
