"""The few shapes that batches are padded to. Each costs a trace, and each pad some arithmetic.

A pair's span is the longer of its sides, with the source scaled to the target's mean length.
Shapes are cuts along that one axis, so each holds all that the one before it does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.training.config import TrainConfig

MOST_SHAPES = 12

_BATCHES_PER_SHAPE = 4
_TOLERATED = 1.02
"""Fewer shapes are preferred while they add no more than this to the padded size."""
_TRIAL_PAIRS = 2**18
_MOST_CUTS = 256


class BucketShape(NamedTuple):
    rows: int
    source: int
    target: int


class BatchSettings(NamedTuple):
    """The keys that decide which pairs share a batch."""

    size: int
    tokens: int
    pool: int

    @classmethod
    def of(cls, train: TrainConfig) -> "BatchSettings":
        return cls(train.batch_size, train.batch_tokens, train.pool)

    def rows(self, places: float) -> int:
        """Of a batch whose targets are so wide."""
        return max(min(int(self.tokens // places), self.size), 1) if self.tokens else self.size


class Buckets(NamedTuple):
    batching: BatchSettings
    shapes: tuple[BucketShape, ...]
    """From the narrowest to the widest."""
    fits: NDArray[np.int8]
    """For each pair, the first shape that holds it."""


def choose_buckets(
    source: NDArray[np.int32], target: NDArray[np.int32], batching: BatchSettings, most: int
) -> Buckets:
    """At most `most` shapes for pairs of these lengths, which do not count END."""
    if not len(source):
        return Buckets(batching, (), np.zeros(0, np.int8))
    source, target = source + 1, target + 1
    # In quarters of a token, so that a source much longer than its target is still told apart.
    scaled = np.ceil(source * (4 * target.mean() / source.mean())).astype(np.int32)
    spans = np.maximum(scaled, 4 * target)
    widths = np.zeros((2, spans.max() + 1), np.int32)
    for width, lengths in zip(widths, (source, target), strict=True):
        np.maximum.at(width, spans, lengths)
    widths = np.maximum.accumulate(widths, axis=1)

    rows = batching.rows(float(target.mean()))
    most = min(most, 1 + len(spans) // rows // _BATCHES_PER_SHAPE)
    cuts = _cuts(_batch_spans(spans, rows, batching.pool), widths.sum(axis=0), most)
    sources, targets = widths[:, cuts]
    fits = np.maximum(np.searchsorted(sources, source), np.searchsorted(targets, target))
    shapes = zip(sources.tolist(), targets.tolist(), strict=True)
    return Buckets(
        batching,
        tuple(BucketShape(batching.rows(t), s, t) for s, t in shapes),
        fits.astype(np.int8),
    )


def _batch_spans(spans: NDArray[np.int32], rows: int, pool: int) -> NDArray[np.int32]:
    """The spans that batches will have, from a trial that is the same for every seed and epoch."""
    pooled = rows * pool
    if not 0 < pooled < min(len(spans), _TRIAL_PAIRS):
        return np.sort(spans)[::-rows]
    trial = np.random.default_rng(0).choice(spans, (_TRIAL_PAIRS // pooled, pooled))
    return np.sort(trial)[:, ::-rows].ravel()


def _cuts(spans: NDArray[np.int32], sizes: NDArray[np.int64], most: int) -> list[int]:
    """The spans to pad `spans` up to, for the least sum of `sizes[span]`. The last is the top."""
    levels = np.unique(np.append(spans, len(sizes) - 1))
    levels = levels[::-1][:: -(-len(levels) // _MOST_CUTS)][::-1]
    covered = np.searchsorted(np.sort(spans), levels, side="right")
    # added[i, j]: the size of the batches above level i, up to level j and padded to it.
    added = ((covered - covered[:, None]) * sizes[levels]).astype(float)
    added[np.tril_indices(len(levels))] = np.inf
    totals, before = [(covered * sizes[levels]).astype(float)], []
    for _ in range(min(most, len(levels)) - 1):
        options = totals[-1][:, None] + added
        before.append(options.argmin(axis=0))
        totals.append(options.min(axis=0))
    count = next(n for n, total in enumerate(totals) if total[-1] <= totals[-1][-1] * _TOLERATED)
    chosen = [len(levels) - 1]
    for previous in reversed(before[:count]):
        chosen.append(previous[chosen[-1]])
    return [int(levels[level]) for level in reversed(chosen)]
