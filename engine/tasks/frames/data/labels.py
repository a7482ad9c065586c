"""Deciding whether labels are classes or targets, and turning them into indices or float32."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.tables import numbers
from gputui.engine.io.tables.table import describe_bad_value, label, listing
from gputui.engine.tasks.frames.data.raw import RawArray, RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema, LabelKind
from gputui.engine.text import decode, excerpt, printable

MAX_CLASSES = 100_000

_FEW_CLASSES = 20
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{1,30})?(?:[eE][+-][0-9]{2})?")


class LabelSchema(NamedTuple):
    kind: LabelKind
    outputs: int
    classes: tuple[str, ...] = ()
    notice: str = ""


def decide(raws: Sequence[RawFrames], asked: str) -> LabelSchema:
    """What training's labels are. `asked` is frames.kind."""
    first = raws[0]
    width = math.prod(first.labels.shape)
    if asked == "regression":
        return LabelSchema("regression", width)
    if width > 1:
        if asked == "classes" or all(_one_hot(rows).all() for r in raws for _, rows in _rows(r)):
            return LabelSchema(
                "classes", width, first.labels.names or tuple(map(str, range(width)))
            )
        return LabelSchema("regression", width)
    sure = asked == "classes" or any(_is_text(r) or r.labels.values.dtype == bool for r in raws)
    found: set[str] = set()
    for raw in raws:
        for _, rows in _rows(raw):
            if not sure and (rows != np.floor(rows)).any():
                return LabelSchema("regression", 1)
            found.update(_names(raw, np.unique(rows)[: 2 * MAX_CLASSES]))
            if len(found) > MAX_CLASSES and sure:
                raise InputError(
                    f"{raw.labels.called} has over {MAX_CLASSES:,} different labels, which is the "
                    "limit for classes: check that they are the labels, and frames.kind"
                )
            if len(found) > MAX_CLASSES:
                return LabelSchema("regression", 1)
    if len(found) == 1:
        raise InputError(
            f"every label in {first.labels.called} is '{excerpt(found.pop())}', so there is "
            "nothing to learn: check that they are the labels"
        )
    classes = _sorted(found)
    if not sure:
        return _judge(classes, sum(_count(raw) for raw in raws))
    return LabelSchema("classes", len(classes), classes, "; ".join(_doubts(classes)[:3]))


def encoded(raw: RawFrames, form: FrameSchema) -> Iterator[NDArray[Any]]:
    """Blocks of [frames] indices, or of [frames, outputs] targets."""
    called, width = raw.labels.called, math.prod(raw.labels.shape)
    if _is_text(raw) and (form.kind == "regression" or width > 1):
        raise InputError(f"{called} holds text, which can only be one class in each row")
    if width != form.outputs and (form.kind == "regression" or width > 1):
        what = "classes" if form.kind == "classes" else "targets"
        raise InputError(
            f"{called} has {width:,} labels in a row, and training has {form.outputs:,} {what}"
        )
    index = {name: i for i, name in enumerate(form.classes)}
    for start, rows in _rows(raw):
        if form.kind == "regression":
            yield rows
        elif width > 1:
            if not (sound := _one_hot(rows)).all():
                raise InputError(
                    f"{raw.place(raw.labels, start + int(sound.argmin()))}: classes in several "
                    "columns need a single 1 among 0s"
                )
            yield rows.argmax(axis=1)
        else:
            values, inverse = np.unique(rows[:, 0], return_inverse=True)
            names = _names(raw, values)
            found = np.array([index.get(name, -1) for name in names])[inverse]
            if found.min() < 0:
                row = int(found.argmin())
                raise InputError(
                    f"{raw.place(raw.labels, start + row)}: '{excerpt(names[inverse[row]])}' is "
                    f"not one of the run's classes, which are "
                    f"{listing([excerpt(name) for name in form.classes])}"
                )
            yield found


def refuse_unusable(raw: RawFrames, of: RawArray, start: int, block: NDArray[Any]) -> None:
    """Every number must be finite as float32, which is what a model is given."""
    if block.dtype.kind != "f":
        return
    with np.errstate(over="ignore", invalid="ignore"):
        sound = np.isfinite(block.astype(np.float32, copy=False)).reshape(len(block), -1)
    if not sound.all():
        row, column = divmod(int(sound.argmin()), sound.shape[1])
        value = float(block[row].flat[column])
        why = (
            f"{value:.3g} is too large for float32"
            if math.isfinite(value)
            else describe_bad_value(value)
        )
        if math.isinf(value) and of.names:
            why = "the value is infinite, or too large for float32"
        name = f", {label(of.names[column])}" if of.names else ""
        raise InputError(f"{raw.place(of, start + row)}{name}: {why}")


def _judge(classes: tuple[str, ...], count: int) -> LabelSchema:
    """Whole numbers are classes if they recur, and are few or else count up from 0 or 1."""
    low, high, different = int(classes[0]), int(classes[-1]), len(classes)
    counting = low in (0, 1) and different >= 0.9 * (high - low + 1)
    few, recurring = different <= _FEW_CLASSES, count >= 2 * different
    seen = f"the labels are {different:,} different whole numbers from {low:,} to {high:,}"
    if different == 2 or few + recurring + counting >= 2:
        plain = different == 2 or (low, high) == (0, different - 1)
        notice = f"{seen}, taken as classes; set frames.kind=regression if they are amounts"
        return LabelSchema("classes", different, classes, "" if plain else notice)
    notice = f"{seen}, taken as amounts; set frames.kind=classes if they are classes"
    return LabelSchema("regression", 1, notice=notice)


def _doubts(classes: Sequence[str]) -> list[str]:
    """Names that may be no class, or another spelling of one."""
    doubts: list[str] = []
    seen: dict[str, str] = {}
    for name in classes:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if numbers.is_absent(name) or plain == "nan":
            doubts.append(f"'{excerpt(name)}' is taken as a class, not as a missing label")
        elif len(plain) > 1 and (twin := seen.setdefault(plain, name)) != name:
            doubts.append(f"'{excerpt(twin)}' and '{excerpt(name)}' are taken as two classes")
    return doubts


def _rows(raw: RawFrames) -> Iterator[tuple[int, NDArray[Any]]]:
    for start, block in raw.blocks(raw.labels):
        refuse_unusable(raw, raw.labels, start, block)
        rows = block.reshape(len(block), -1)
        if rows.dtype.kind in "US" and (empty := np.char.str_len(np.char.strip(rows)) == 0).any():
            row = start + int(empty.any(axis=1).argmax())
            raise InputError(f"{raw.place(raw.labels, row)}: the label is empty")
        yield start, rows


def _count(raw: RawFrames) -> int:
    return len(raw.labels.values) if raw.labels.layout == "sequences" else len(raw)


def _is_text(raw: RawFrames) -> bool:
    return raw.words is not None or raw.labels.values.dtype.kind in "US"


def _one_hot(rows: NDArray[Any]) -> NDArray[np.bool_]:
    if rows.dtype.kind in "US":
        return np.zeros(len(rows), bool)
    return np.asarray(((rows == 1).sum(axis=1) == 1) & (np.count_nonzero(rows, axis=1) == 1))


def _names(raw: RawFrames, values: NDArray[Any]) -> list[str]:
    if raw.words is not None:
        return [_spelt(raw.words[int(value)]) for value in values.tolist()]
    if values.dtype.kind == "f":  # NumPy writes a float32 0.1 as 0.1
        return [str(int(value)) if value == int(value) else str(value) for value in values]
    return [_spelt(decode(v) if isinstance(v, bytes) else str(v)) for v in values.tolist()]


def _spelt(text: str) -> str:
    """One spelling for each class, whichever file it is in: 1 for 1.0, and true for TRUE."""
    text = text.strip()
    if _NUMBER.fullmatch(text):
        value = Decimal(text.replace(",", "."))
        return str(int(value)) if value == int(value) else str(float(value))
    if text.lower() in ("true", "false"):
        return text.lower()
    return printable(unicodedata.normalize("NFC", text))


def _sorted(names: set[str]) -> tuple[str, ...]:
    if all(map(_NUMBER.fullmatch, names)):
        return tuple(sorted(sorted(names), key=float))
    return tuple(sorted(names))
