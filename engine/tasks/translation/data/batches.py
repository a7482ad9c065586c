"""An epoch as a list of batches, each made when it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data.buckets import (
    MOST_SHAPES,
    BatchSettings,
    Buckets,
    BucketShape,
    choose_buckets,
)
from gputui.engine.tasks.translation.data.encoded import EncodedSentences
from gputui.engine.tasks.translation.data.subwords import CANDIDATES, SubwordVocabulary
from gputui.engine.tasks.translation.data.vocabulary import END, PAD, START, UNK, Vocabulary

_ORDER, _SEGMENTS, _DROPOUT = range(3)
"""Random streams."""


class PairBatch(NamedTuple):
    """A batch. Filler rows come last: they weigh nothing, and are otherwise empty pairs."""

    source: NDArray[np.int64]
    """[rows, S]: tokens, END, PAD."""
    inputs: NDArray[np.int64]
    """[rows, T]: START, tokens, PAD."""
    targets: NDArray[np.int64]
    """[rows, T]: tokens, END, PAD."""
    weights: NDArray[np.float32]
    """[rows, T]: 1 for each real target, END included."""


@dataclass(frozen=True)
class Augmentation:
    dropout: float = 0.0
    sampling: float = 0.0
    vocabularies: tuple[Vocabulary, Vocabulary] | None = None


class PairBatchPlan:
    """Every pair once. A batch depends only on the arguments here, and on its position."""

    def __init__(
        self,
        source: EncodedSentences,
        target: EncodedSentences,
        layout: Buckets,
        seed: int = 0,
        epoch: int = 0,
        noise: Augmentation | None = None,
    ) -> None:
        self._sides, self._layout, self._noise = (source, target), layout, noise or Augmentation()
        self._key = (seed, epoch)
        random = self._random(_ORDER)
        self._order = _pooled(random.permutation(len(source)), layout)
        self._edges = _edges(layout.fits[self._order], layout)
        self._batches = random.permutation(len(self._edges) - 1)

    @property
    def shapes(self) -> tuple[BucketShape, ...]:
        """All that a batch can have, in this epoch or another. The widest is last."""
        return self._layout.shapes

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[PairBatch]:
        return map(self.__getitem__, range(len(self)))

    def members(self, position: int) -> NDArray[np.intp]:
        """The index of the pair in each real row of a batch."""
        batch = self._batches[position]
        return self._order[self._edges[batch] : self._edges[batch + 1]]

    def __getitem__(self, position: int) -> PairBatch:
        members, noise = self.members(position), self._noise
        position %= len(self)
        shape = self.shapes[self._layout.fits[members].max()]
        source, target = (side.take(members) for side in self._sides)
        if noise.sampling and noise.vocabularies:
            random = self._random(_SEGMENTS, position)
            source = _resegment(source, noise.vocabularies[0], shape.source, noise.sampling, random)
            target = _resegment(target, noise.vocabularies[1], shape.target, noise.sampling, random)
        pairs = _padded(source, target, shape)
        if noise.dropout:
            random = self._random(_DROPOUT, position)
            for table in (pairs.source, pairs.inputs):
                table[(table > END) & (random.random(table.shape) < noise.dropout)] = UNK
        return pairs

    def _random(self, stream: int, position: int = 0) -> np.random.Generator:
        return np.random.default_rng([*self._key, stream, position])


class TrainingPairs:
    """The pairs to train on."""

    def __init__(
        self,
        source: EncodedSentences,
        target: EncodedSentences,
        vocabularies: tuple[Vocabulary, Vocabulary] | None = None,
    ) -> None:
        self._source, self._target, self._vocabularies = source, target, vocabularies
        self._layout: Buckets | None = None

    def __len__(self) -> int:
        return len(self._source)

    @property
    def sides(self) -> tuple[EncodedSentences, EncodedSentences]:
        return self._source, self._target

    def plan(self, config: TranslationConfig, epoch: int) -> PairBatchPlan:
        layout, batching = self._layout, BatchSettings.of(config.train)
        if layout is None or layout.batching != batching:
            layout = choose_buckets(
                self._source.lengths, self._target.lengths, batching, MOST_SHAPES
            )
            self._layout = layout
        noise = Augmentation(
            config.train.token_dropout, config.train.subword_sampling, self._vocabularies
        )
        return PairBatchPlan(self._source, self._target, layout, config.seed, epoch, noise)


def _pooled(order: NDArray[np.int64], layout: Buckets) -> NDArray[np.int64]:
    """Sort each pool by shape. Any finer order would save no padding, and lose randomness."""
    pool = layout.batching.pool
    if pool == 1 or not len(order):
        return order
    keys = -layout.fits[order]
    rows = np.array([shape.rows for shape in layout.shapes])
    batches = (np.bincount(layout.fits, minlength=len(rows)) / rows).sum()
    pooled = min(pool * round(len(order) / batches), len(order)) or len(order)
    pools = np.arange(len(order)) // pooled
    # Every second pool runs the other way, so a batch that spans two of them is still even.
    keys = np.where(pools % 2, -keys, keys)
    return order[np.lexsort((keys, pools))]


def _edges(fits: NDArray[np.int8], layout: Buckets) -> NDArray[np.int64]:
    """Where each batch starts, then where the last ends. Each takes as many pairs as it can."""
    rows = np.array([shape.rows for shape in layout.shapes])
    if len(set(rows)) == 1:
        return np.append(np.arange(0, len(fits), rows[0]), len(fits))
    edges = [0]
    while (start := edges[-1]) < len(fits):
        room = rows[np.maximum.accumulate(fits[start : start + rows[fits[start]]])]
        edges.append(start + int(np.count_nonzero(np.arange(len(room)) < room)))
    return np.array(edges)


def _resegment(
    side: EncodedSentences,
    vocabulary: Vocabulary,
    width: int,
    power: float,
    random: np.random.Generator,
) -> EncodedSentences:
    if not isinstance(vocabulary, SubwordVocabulary):
        return side
    drawn = zip(side.lists(), random.gumbel(size=(len(side), CANDIDATES)).tolist(), strict=True)
    return EncodedSentences.of(
        [vocabulary.resegment(ids, width - 1, power, luck) for ids, luck in drawn]
    )


def _padded(source: EncodedSentences, target: EncodedSentences, shape: BucketShape) -> PairBatch:
    real = np.arange(len(source))
    sources = source.padded(shape.rows, shape.source)
    sources[real, source.lengths] = END
    sources[len(real) :, 0] = END
    targets = target.padded(shape.rows, shape.target)
    inputs = np.roll(targets, 1, axis=1)
    inputs[:, 0] = START
    targets[real, target.lengths] = END
    return PairBatch(sources, inputs, targets, (targets != PAD).astype(np.float32))
