"""From a run's files to what it stores, or to what the cache remembers of them."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.cache import StoredFile
from gputui.engine.tasks.translation.data import encoded, split
from gputui.engine.tasks.translation.data.encoded import EncodedSentences
from gputui.engine.tasks.translation.data.inputs import PairFiles, PairReader
from gputui.engine.tasks.translation.data.lengths import LengthBounds
from gputui.engine.tasks.translation.data.pair_filter import EvalText, Indices, PairFilter, pick
from gputui.engine.tasks.translation.data.vocab_pair import VocabPair, VocabSettings
from gputui.engine.tasks.translation.data.vocabulary import UNK, VocabKind

_FORMAT = 3
"""Raise it when the same files would be prepared differently."""
_SPLITS = 4
_MANY_UNKNOWN = 0.02


@cache.stamped_as("Order")
class PrepareSettings(NamedTuple):
    """All that a preparation depends on, beside the files."""

    seed: int
    max_length: int
    fraction: float | None
    """None leaves it to the number of pairs."""
    cutoff: int
    """That of an earlier split, or 0."""
    vocabulary: VocabSettings | StoredFile
    """How to learn one, or the one to keep."""


class PreparedPairs(msgspec.Struct, frozen=True):
    lexicon: StoredFile
    train: StoredFile
    valid: StoredFile | None
    sets: dict[str, StoredFile]
    copies: dict[str, StoredFile]
    """What came through each pipe."""
    kind: VocabKind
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
    lengths: LengthBounds
    origins: StoredFile | None = None
    """The file and line of each training pair. Older runs lack it."""

    @property
    def stored(self) -> list[StoredFile]:
        optional = [part for part in (self.valid, self.origins) if part]
        return [self.lexicon, self.train, *optional, *self.sets.values(), *self.copies.values()]


class _Split(NamedTuple):
    cutoff: int
    lexicon: VocabPair
    source: EncodedSentences
    target: EncodedSentences
    held: EvalText
    kept: Indices


def prepare(inputs: PairReader, order: PrepareSettings) -> PreparedPairs:
    def stamp_of(order: PrepareSettings) -> str | None:
        ignored = order.fraction == 0  # only the split depends on the seed
        return inputs.stamp(("bitext", _FORMAT, order._replace(seed=0) if ignored else order))

    stamp = stamp_of(order)
    known = cache.recall(stamp, PreparedPairs) if stamp else None
    if known and cache.renew(known.stored):
        return known
    made = _make(inputs, order)
    if stamp in (None, stamp_of(order)):  # or else a file was edited while it was read
        reread = order._replace(fraction=made.fraction, cutoff=made.cutoff, vocabulary=made.lexicon)
        for key in filter(None, map(stamp_of, (order, reread))):
            cache.remember(key, made, made.train)
    return made


def load_vocab_pair(stored: StoredFile, folder: Path) -> VocabPair:
    return VocabPair.load(cache.locate(stored, folder).read_bytes())


def _make(inputs: PairReader, order: PrepareSettings) -> PreparedPairs:
    def read(files: PairFiles, purpose: str) -> PairFilter:
        sieve = PairFilter(inputs.read(files), order.max_length, purpose)
        if not len(sieve.candidates):
            raise sieve.nothing_left()
        return sieve

    # The small files first: a mistake in one should not wait for the large ones.
    given = read(inputs.valid, "validate on") if inputs.valid.paths else None
    sets = {name: read(files, f"score as {name}") for name, files in inputs.sets.items()}
    train = read(inputs.train, "train on")

    fraction = order.fraction
    if fraction is None:
        fraction = split.usual_fraction(len(train.candidates))
    cutoff, lexicon, source, target, held, kept = _split(train, fraction, inputs, order)
    valid = _store_set(given, lexicon, train) if given else None
    if held.sources:
        valid = valid or cache.store("the pairs", [msgspec.json.encode(_merged(held, order.seed))])
    elif order.fraction is None:
        fraction, cutoff = 0.0, 0
    elif fraction and not valid:
        raise InputError(
            "no pair can be held out for validation without its source in training too: add "
            "pairs, name files to validate on, or start with valid.fraction=0"
        )
    notices = train.notices() + _unknown(source, "source") + _unknown(target, "target")
    made = PreparedPairs(
        lexicon=(
            order.vocabulary
            if isinstance(order.vocabulary, StoredFile)
            else cache.store("the vocabulary", [lexicon.dump()])
        ),
        train=cache.store("the pairs", encoded.dump(source, target), notices),
        valid=valid,
        sets={name: _store_set(sieve, lexicon, train) for name, sieve in sets.items()},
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
        lengths=LengthBounds.of(source.lengths, target.lengths),
        origins=cache.store("the pairs' lines", train.text.dump_origins(kept)),
    )
    inputs.report(1)
    return made


def _split(
    sieve: PairFilter, fraction: float, inputs: PairReader, order: PrepareSettings
) -> _Split:
    """Hold pairs out, learn a vocabulary from the rest, and encode them.

    Only then is it known which pairs are too long. If a side has no others, split again.
    """
    for _ in range(_SPLITS):
        kept = sieve.candidates
        held, cutoff = kept[:0], 0
        if fraction:
            hashes = sieve.hashes(kept, order.seed, lambda share: inputs.report(0.15 * share))
            cutoff = split.cutoff(hashes, fraction, order.cutoff)
            held, kept = kept[hashes < cutoff], kept[hashes >= cutoff]
        if isinstance(order.vocabulary, StoredFile):
            lexicon = load_vocab_pair(order.vocabulary, inputs.folder)
        else:
            inputs.report(0.15)
            sources, targets = pick(sieve.text.sources, kept), pick(sieve.text.targets, kept)
            lexicon = VocabPair.learn(sources, targets, order.vocabulary)
        source, target = sieve.encode(kept, lexicon, lambda share: inputs.report(0.5 + share / 2))
        scored = sieve.scored(held, lexicon)
        found = _Split(cutoff, lexicon, source, target, scored, sieve.passed(kept))
        if not cutoff or (len(source) and found.held.sources) or not len(sieve.candidates):
            break
    if not len(source):
        raise sieve.nothing_left()
    return found


def _merged(pairs: EvalText, seed: int) -> EvalText:
    """One sentence for each source, with all its translations as references.

    They are in the order of their hashes, so the first few are a fair sample of a sorted file.
    """
    references: dict[str, list[str]] = {}
    for source, texts in zip(pairs.sources, pairs.references, strict=True):
        references.setdefault(" ".join(source.split()), []).extend(texts)
    sources = list(references)
    sources = pick(sources, np.argsort(split.hashes(sources, seed), kind="stable"))
    return EvalText(sources, [list(dict.fromkeys(references[source])) for source in sources])


def _store_set(sieve: PairFilter, lexicon: VocabPair, train: PairFilter) -> StoredFile:
    found = sieve.scored(sieve.candidates, lexicon)
    if not found.sources:
        raise sieve.nothing_left()
    notices = sieve.notices()
    seen = set(found.sources).intersection(train.text.sources)
    if shared := sum(source in seen for source in found.sources):
        notices.append(
            f"the training files also hold {shared:,} of the {len(found.sources):,} sources to "
            f"{sieve.purpose}, which flatters the scores"
        )
    return cache.store("the pairs", [msgspec.json.encode(found)], notices)


def _unknown(side: EncodedSentences, name: str) -> list[str]:
    share = np.count_nonzero(side.ids == UNK) / len(side.ids)
    if share < _MANY_UNKNOWN:
        return []
    return [f"{share:.0%} of the {name} tokens in training are not in the vocabulary"]
