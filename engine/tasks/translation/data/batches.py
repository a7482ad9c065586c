"""Plans an epoch of sentence pairs as a list of batches, each built when it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data.buckets import (
    MAX_SHAPES,
    BatchSettings,
    Buckets,
    BucketShape,
    choose_buckets,
)
from gputui.engine.tasks.translation.data.encoded import EncodedSentences
from gputui.engine.tasks.translation.data.subwords import CANDIDATES, SubwordVocabulary
from gputui.engine.tasks.translation.data.vocabulary import END, PAD, START, UNK, Vocabulary

_ORDER, _SEGMENTS, _DROPOUT = range(3)
"""The ids of three independent random streams."""


class PairBatch(NamedTuple):
    """A padded batch of sentence pairs.

    Filler rows come last. They hold empty pairs, and their weights are zero.
    """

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
    """The noise added to training batches: token dropout and subword sampling."""

    token_dropout: float = 0.0
    subword_sampling: float = 0.0
    vocabularies: tuple[Vocabulary, Vocabulary] | None = None


class PairBatchPlan:
    """The batches of one epoch, which hold every pair once.

    A batch depends only on the constructor's arguments and on its position.
    """

    def __init__(
        self,
        source: EncodedSentences,
        target: EncodedSentences,
        buckets: Buckets,
        seed: int = 0,
        epoch: int = 0,
        augmentation: Augmentation | None = None,
    ) -> None:
        self._sides = (source, target)
        self._buckets = buckets
        self._augmentation = augmentation or Augmentation()
        self._key = (seed, epoch)
        random = self._random(_ORDER)
        self._order = _sort_pools(random.permutation(len(source)), buckets)
        self._edges = _batch_edges(buckets.bucket_of[self._order], buckets)
        self._batches = random.permutation(len(self._edges) - 1)

    @property
    def shapes(self) -> tuple[BucketShape, ...]:
        """Every shape that a batch can have, in any epoch. The widest is last."""
        return self._buckets.shapes

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[PairBatch]:
        return map(self.__getitem__, range(len(self)))

    def members(self, position: int) -> NDArray[np.intp]:
        """Returns the index of the pair in each real row of a batch."""
        batch = self._batches[position]
        return self._order[self._edges[batch] : self._edges[batch + 1]]

    def __getitem__(self, position: int) -> PairBatch:
        members, augmentation = self.members(position), self._augmentation
        position %= len(self)
        shape = self.shapes[self._buckets.bucket_of[members].max()]
        source, target = (side.take(members) for side in self._sides)
        if augmentation.subword_sampling and augmentation.vocabularies:
            random = self._random(_SEGMENTS, position)
            source_vocab, target_vocab = augmentation.vocabularies
            alpha = augmentation.subword_sampling
            source = _resegment(source, source_vocab, shape.source, alpha, random)
            target = _resegment(target, target_vocab, shape.target, alpha, random)
        pairs = _pad_batch(source, target, shape)
        if augmentation.token_dropout:
            random = self._random(_DROPOUT, position)
            for ids in (pairs.source, pairs.inputs):
                ids[(ids > END) & (random.random(ids.shape) < augmentation.token_dropout)] = UNK
        return pairs

    def _random(self, stream: int, position: int = 0) -> np.random.Generator:
        return np.random.default_rng([*self._key, stream, position])


class TrainingPairs:
    """The encoded training pairs, from which each epoch's plan is made."""

    def __init__(
        self,
        source: EncodedSentences,
        target: EncodedSentences,
        vocabularies: tuple[Vocabulary, Vocabulary] | None = None,
    ) -> None:
        self._source, self._target, self._vocabularies = source, target, vocabularies
        self._buckets: Buckets | None = None

    def __len__(self) -> int:
        return len(self._source)

    @property
    def sides(self) -> tuple[EncodedSentences, EncodedSentences]:
        return self._source, self._target

    def plan(self, config: TranslationConfig, epoch: int) -> PairBatchPlan:
        buckets, settings = self._buckets, BatchSettings.of(config.train)
        if buckets is None or buckets.settings != settings:
            buckets = choose_buckets(
                self._source.lengths, self._target.lengths, settings, MAX_SHAPES
            )
            self._buckets = buckets
        augmentation = Augmentation(
            config.train.token_dropout, config.train.subword_sampling, self._vocabularies
        )
        return PairBatchPlan(self._source, self._target, buckets, config.seed, epoch, augmentation)


def _sort_pools(order: NDArray[np.int64], buckets: Buckets) -> NDArray[np.int64]:
    """Sorts each pool by bucket. A finer sort would save no padding, and lose randomness."""
    pool = buckets.settings.pool
    if pool == 1 or not len(order):
        return order
    keys = -buckets.bucket_of[order]
    rows = np.array([shape.rows for shape in buckets.shapes])
    batches = (np.bincount(buckets.bucket_of, minlength=len(rows)) / rows).sum()
    pairs_per_pool = min(pool * round(len(order) / batches), len(order)) or len(order)
    pools = np.arange(len(order)) // pairs_per_pool
    # Every second pool runs the other way, so a batch that spans two of them is still even.
    keys = np.where(pools % 2, -keys, keys)
    return order[np.lexsort((keys, pools))]


def _batch_edges(bucket_of: NDArray[np.int8], buckets: Buckets) -> NDArray[np.int64]:
    """Returns where each batch starts, and where the last ends. Each is as full as it can be."""
    rows = np.array([shape.rows for shape in buckets.shapes])
    if len(set(rows)) == 1:
        return np.append(np.arange(0, len(bucket_of), rows[0]), len(bucket_of))
    edges = [0]
    while (start := edges[-1]) < len(bucket_of):
        capacity = rows[np.maximum.accumulate(bucket_of[start : start + rows[bucket_of[start]]])]
        edges.append(start + int(np.count_nonzero(np.arange(len(capacity)) < capacity)))
    return np.array(edges)


def _resegment(
    side: EncodedSentences,
    vocabulary: Vocabulary,
    width: int,
    alpha: float,
    random: np.random.Generator,
) -> EncodedSentences:
    """Samples new subword segmentations that fit in `width`. Whole words stay as they are."""
    if not isinstance(vocabulary, SubwordVocabulary):
        return side
    draws = zip(side.lists(), random.gumbel(size=(len(side), CANDIDATES)).tolist(), strict=True)
    return EncodedSentences.of(
        [vocabulary.resegment(ids, width - 1, alpha, gumbel) for ids, gumbel in draws]
    )


def _pad_batch(source: EncodedSentences, target: EncodedSentences, shape: BucketShape) -> PairBatch:
    real = np.arange(len(source))
    sources = source.padded(shape.rows, shape.source)
    sources[real, source.lengths] = END
    sources[len(real) :, 0] = END
    targets = target.padded(shape.rows, shape.target)
    inputs = np.roll(targets, 1, axis=1)
    inputs[:, 0] = START
    targets[real, target.lengths] = END
    return PairBatch(sources, inputs, targets, (targets != PAD).astype(np.float32))
