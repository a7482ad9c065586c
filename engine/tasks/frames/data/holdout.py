"""Chooses the frames, or the whole sequences, that are held out for validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.sampling import Indices
from gputui.engine.tasks.frames.data import shuffle
from gputui.engine.tasks.frames.data.raw import starts_of
from gputui.engine.tasks.frames.data.stored import StoredArray

_DEFAULT_FRACTION = 0.1
_DEFAULT_MAX_HELD_OUT = 10_000
_MAX_STRATIFIED = 2_000_000
"""Stratifying sorts all rows. Of more than this, so few are held out that any class keeps most."""


class HeldOut(NamedTuple):
    fraction: float
    cutoff: int
    """What is held out has an index whose hash is below this."""
    rows: Indices
    """The indices of the sequences, or of the frames if there are no sequences."""
    class_cutoffs: Sequence[tuple[int, int]] = ()
    """If the split is stratified, each class with the cutoff that it has instead."""


class HoldOut(NamedTuple):
    """The rule for a split. It needs no features, so it applies before those are stored."""

    fraction: float | None
    """None asks for the default."""
    seed: int
    cutoff: int = 0
    class_cutoffs: Sequence[tuple[int, int]] = ()
    """Those of an earlier split, which are kept if they can be."""

    def choose(self, frames: int, sequences: int, classes: Indices | None = None) -> HeldOut:
        """With the class of each frame or sequence, every class has its share held out."""
        count, fraction, max_size = sequences or frames, self.fraction, sequences or frames
        if fraction is None:
            default = float(f"{min(_DEFAULT_FRACTION, _DEFAULT_MAX_HELD_OUT / frames):.3g}")
            fraction, max_size = default if count > 1 else 0.0, _DEFAULT_MAX_HELD_OUT
        if not fraction:
            return HeldOut(0.0, 0, np.zeros(0, np.int64))
        if count < 2:
            raise InputError(
                f"there is only one {'sequence' if sequences else 'row'}, so none can be held "
                "out: add more, name a file to validate on, or start with valid.fraction=0"
            )
        size = min(max(round(fraction * count), 1), count - 1, max_size)
        is_new = not self.cutoff and count <= _MAX_STRATIFIED
        if classes is not None and (self.class_cutoffs or is_new):
            hashes = shuffle.split_hashes(np.arange(count), self.seed)
            values, inverse = np.unique(classes, return_inverse=True)
            cutoffs = dict(self.class_cutoffs) or dict(
                zip(values.tolist(), _class_cutoffs(hashes, inverse, size).tolist(), strict=True)
            )
            limits = np.array([cutoffs.get(value, 0) for value in values.tolist()])
            if 0 < len(rows := np.flatnonzero(hashes < limits[inverse])) < count:
                return HeldOut(fraction, 0, rows, tuple(cutoffs.items()))
        rows, cutoff = shuffle.hold_out(count, size, self.seed, self.cutoff)
        return HeldOut(fraction, cutoff, rows)


def strata(
    labels: Sequence[StoredArray], lengths: Indices | None, last_only: bool
) -> Indices | None:
    """Returns the class of each frame or sequence, by the first target that gives it just one."""
    stored = next((each for each in labels if each.dtype == "<i4" and len(each.shape) == 1), None)
    if stored is None or (lengths is not None and not last_only):
        return None
    classes = stored.open(cache.folder())
    return classes if lengths is None else classes[starts_of(lengths)[:-1]]


def _class_cutoffs(hashes: Indices, classes: Indices, size: int) -> Indices:
    """Shares `size` among the classes by largest remainder, and leaves each a row to train on."""
    counts = np.bincount(classes)
    sizes, remainders = np.divmod(counts * size, len(classes))
    order = np.argsort(-remainders, kind="stable")
    has_room = order[sizes[order] + 1 < counts[order]]
    sizes[has_room[: size - sizes.sum()]] += 1
    return hashes[np.lexsort((hashes, classes))][starts_of(counts)[:-1] + sizes]
