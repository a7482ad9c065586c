"""Frames in a table: which columns are the labels, and which rows make a sequence."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io import cache, tables
from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables import columns
from gputui.engine.io.tables.extra_columns import ExtraColumn
from gputui.engine.io.tables.table import Source, are_default_names, label, listing
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.raw import RawArray, RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema

_USUAL = ("label", "target", "class", "y", "labels")
_EXACT = re.compile(r"-?[0-9]{1,15}")


class _ColumnPicker:
    """Picks the columns of labels, and then that of sequences."""

    def __init__(self, path: Path, config: FramesRunConfig, form: FrameSchema | None) -> None:
        self._path, self._keys, self._form = path, config.frames, form
        self.targets = 0
        self.notices: list[str] = []

    def __call__(
        self, names: Sequence[str], filled: Sequence[int], text: Sequence[int]
    ) -> list[ExtraColumn]:
        path, keys = self._path, self._keys
        wanted = [keys.sequence] if keys.sequence else []
        sequence = columns.find(path, names, wanted, "frames.sequence")
        if len(sequence) > 1:
            raise InputError("frames.sequence names one column, not a range of them")
        targets = columns.find(path, names, keys.target, "frames.target")
        targets = targets or self._usual(names, [i for i in filled if i not in sequence])
        if len({*targets, *sequence}) < len(targets) + len(sequence):
            raise InputError("frames.target and frames.sequence name a column more than once")
        kind = self._form.kind if self._form else keys.kind
        if (worded := [i for i in targets if i in text]) and (
            len(targets) > 1 or kind == "regression"
        ):
            what = "regression needs" if kind == "regression" else "several targets need"
            raise InputError(f"{path}, {label(names[worded[0]])} holds text, and {what} numbers")
        # Classes that training read as numbers are read so again, in any spelling.
        numbered = self._form and all(map(_EXACT.fullmatch, self._form.classes))
        as_text = len(targets) == 1 and (bool(worded) or (kind == "classes" and not numbered))
        self.targets = len(targets)
        return [
            *(ExtraColumn(i, as_text) for i in targets),
            *(ExtraColumn(i, True) for i in sequence),
        ]

    def _usual(self, names: Sequence[str], free: Sequence[int]) -> list[int]:
        known = self._form.targets if self._form else ()
        if known and not are_default_names(known) and not are_default_names(names):
            return columns.find(self._path, names, known, "frames.target")
        if not free:
            raise InputError(f"{self._path} has no column of labels: name it in frames.target")
        named = [i for word in _USUAL for i in free if names[i].casefold() == word]
        chosen = named[0] if named else free[-1]
        if len(named) != 1 and not self._form:
            why = "" if named else ", the last one"
            self.notices.append(
                f"the labels are {label(names[chosen])}{why}; frames.target chooses another"
            )
        return [chosen]


def read(
    path: Path, config: FramesRunConfig, form: FrameSchema | None, report: Callable[[float], None]
) -> RawFrames:
    """The numbers go into files that last as long as they are mapped."""
    roles, sequenced = _ColumnPicker(path, config, form), bool(config.frames.sequence)
    with (
        tables.open_table(path, config.points, lambda: report(0), roles) as table,
        cache.draft(f"a copy of {path}") as kept,
        cache.draft(f"a copy of {path}") as rest,
    ):
        end = len(table.names) - sequenced
        width = end - roles.targets
        chosen = _in_known_order(path, table.names[:width], form)
        for block, done in table.blocks:
            with np.errstate(over="ignore"):  # what float32 cannot hold is refused later, by row
                kept.write(block[:, chosen].astype(np.float32).tobytes())
            rest.write(block[:, width:].astype(np.float64).tobytes())
            report(done)
        if not kept.size:
            raise InputError(f"{path} has no rows")
        features = np.memmap(kept.flushed(), np.float32, "r").reshape(-1, len(chosen))
        others = np.memmap(rest.flushed(), np.float64, "r").reshape(len(features), -1)
    lengths = order = None
    if sequenced:
        if (missing := np.isnan(others[:, -1])).any():
            raise InputError(
                f"{path}, row {int(missing.argmax()) + 1:,}, {label(table.names[-1])}: "
                "the cell is empty; fill it in, or remove the row"
            )
        lengths, order = _sequences(others[:, -1].astype(np.int64))
    if order is not None:
        roles.notices.append("each sequence's rows are apart, and were put together in order")
    return RawFrames(
        path,
        RawArray(str(path), features, names=tuple(table.names[i] for i in chosen)),
        RawArray(str(path), others[:, : roles.targets], names=table.names[width:end]),
        lengths,
        table.words.get(width),
        order,
        notices=[*table.notices, *map(Source(path, path).notice, roles.notices)],
    )


def _in_known_order(path: Path, names: Sequence[str], form: FrameSchema | None) -> list[int]:
    """Training's features, found by name where both tables have names."""
    known = form.columns if form else ()
    if are_default_names(known) or are_default_names(names) or tuple(names) == known:
        return list(range(len(names)))
    places = {name.casefold(): i for i, name in enumerate(names)}
    places |= {name: i for i, name in enumerate(names)}
    found = [places.get(name, places.get(name.casefold())) for name in known]
    if missing := [name for name, i in zip(known, found, strict=True) if i is None]:
        raise InputError(
            f"{path} lacks columns of numbers that training has: {listing(missing)}. "
            f"It has {listing(names)}"
        )
    if len(set(found)) < len(found):
        raise InputError(f"{path} must have training's columns in order, since some share a name")
    return [i for i in found if i is not None]


def _sequences(ids: Indices) -> tuple[Indices, Indices | None]:
    """Their lengths in order of first appearance, and the rows' order if it has to change."""
    _, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(firsts))[inverse]
    together = bool((ranks[1:] >= ranks[:-1]).all())
    return np.bincount(ranks), None if together else np.argsort(ranks, kind="stable")
