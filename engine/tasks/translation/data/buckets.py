"""Chooses the few shapes that batches are padded to, by bucketing the pairs by length.

Each shape costs one trace of the graph, and padding costs arithmetic. A pair's span is the longer
of its sides, with the source scaled to the target's mean length. Buckets are cuts along that one
axis, so each shape holds all that the one before it does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.config import TranslationTrainConfig

MAX_SHAPES = 12

_BATCHES_PER_SHAPE = 4
_PADDING_TOLERANCE = 1.02
"""Fewer shapes are preferred while the padded size grows by no more than this factor."""
_TRIAL_PAIRS = 2**18
_MAX_LEVELS = 256


class BucketShape(NamedTuple):
    """The size of a padded batch: its rows, and the widths of its source and its target."""

    rows: int
    source: int
    target: int


class BatchSettings(NamedTuple):
    """The settings that decide which pairs share a batch."""

    size: int
    tokens: int
    pool: int

    @classmethod
    def of(cls, train: TranslationTrainConfig) -> "BatchSettings":
        return cls(train.batch_size, train.batch_tokens, train.pool)

    def rows(self, target_width: float) -> int:
        """Returns the rows in a batch whose targets have this width."""
        return (
            max(min(int(self.tokens // target_width), self.size), 1) if self.tokens else self.size
        )


class Buckets(NamedTuple):
    """The shapes that batches are padded to, and the bucket of each pair."""

    settings: BatchSettings
    shapes: tuple[BucketShape, ...]
    """One for each bucket, from the narrowest to the widest."""
    bucket_of: NDArray[np.int8]
    """The index of the first shape that holds each pair."""


def choose_buckets(
    source: NDArray[np.int32], target: NDArray[np.int32], settings: BatchSettings, max_shapes: int
) -> Buckets:
    """Chooses up to `max_shapes` shapes for pairs of these lengths, which do not count END."""
    if not len(source):
        return Buckets(settings, (), np.zeros(0, np.int8))
    source, target = source + 1, target + 1
    # In quarters of a token, so that a source much longer than its target is still told apart.
    scaled = np.ceil(source * (4 * target.mean() / source.mean())).astype(np.int32)
    spans = np.maximum(scaled, 4 * target)
    widths = np.zeros((2, spans.max() + 1), np.int32)
    for width, lengths in zip(widths, (source, target), strict=True):
        np.maximum.at(width, spans, lengths)
    widths = np.maximum.accumulate(widths, axis=1)

    rows = settings.rows(float(target.mean()))
    max_shapes = min(max_shapes, 1 + len(spans) // rows // _BATCHES_PER_SHAPE)
    cuts = _choose_cuts(_batch_spans(spans, rows, settings.pool), widths.sum(axis=0), max_shapes)
    sources, targets = widths[:, cuts]
    bucket_of = np.maximum(np.searchsorted(sources, source), np.searchsorted(targets, target))
    shapes = zip(sources.tolist(), targets.tolist(), strict=True)
    return Buckets(
        settings,
        tuple(BucketShape(settings.rows(t), s, t) for s, t in shapes),
        bucket_of.astype(np.int8),
    )


def _batch_spans(spans: NDArray[np.int32], rows: int, pool: int) -> NDArray[np.int32]:
    """Estimates the batches' spans, from a trial that is the same for every seed and epoch."""
    pooled = rows * pool
    if not 0 < pooled < min(len(spans), _TRIAL_PAIRS):
        return np.sort(spans)[::-rows]
    trial = np.random.default_rng(0).choice(spans, (_TRIAL_PAIRS // pooled, pooled))
    return np.sort(trial)[:, ::-rows].ravel()


def _choose_cuts(spans: NDArray[np.int32], sizes: NDArray[np.int64], max_cuts: int) -> list[int]:
    """Chooses the spans to pad `spans` up to, for the least sum of `sizes[span]`.

    It uses dynamic programming. The last cut is the largest span there is.
    """
    levels = np.unique(np.append(spans, len(sizes) - 1))
    levels = levels[::-1][:: -(-len(levels) // _MAX_LEVELS)][::-1]
    covered = np.searchsorted(np.sort(spans), levels, side="right")
    # added[i, j]: the size of the batches above level i, up to level j and padded to it.
    added = ((covered - covered[:, None]) * sizes[levels]).astype(float)
    added[np.tril_indices(len(levels))] = np.inf
    totals, backpointers = [(covered * sizes[levels]).astype(float)], []
    for _ in range(min(max_cuts, len(levels)) - 1):
        options = totals[-1][:, None] + added
        backpointers.append(options.argmin(axis=0))
        totals.append(options.min(axis=0))
    count = next(
        n for n, total in enumerate(totals) if total[-1] <= totals[-1][-1] * _PADDING_TOLERANCE
    )
    chosen = [len(levels) - 1]
    for previous in reversed(backpointers[:count]):
        chosen.append(previous[chosen[-1]])
    return [int(levels[level]) for level in reversed(chosen)]
