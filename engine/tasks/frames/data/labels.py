"""Decides whether single labels are classes or amounts, and names and numbers the classes."""

import math
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.records import cells
from gputui.engine.io.records.fields import label
from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables.matrix import describe_bad_value
from gputui.engine.tasks.frames.data.raw import RawArray, RawFrames
from gputui.engine.tasks.frames.data.stored import Target
from gputui.engine.text import decode, excerpt, listing, printable

MAX_CLASSES = 100_000

_FEW_CLASSES = 20
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{1,30})?(?:[eE][+-][0-9]{2})?")


_AMOUNT = Target("regression", (1,), 1)


def infer_classes(
    raws: Sequence[RawFrames], required: bool, ignore: int | None
) -> tuple[Target, str]:
    """Takes each label for a class, or else for an amount, with a notice if that was a guess."""
    required = required or any(is_text(raw) or raw.labels.values.dtype == bool for raw in raws)
    names: set[str] = set()
    for raw in raws:
        for _, rows in blocks(raw):
            if not required and (rows != np.floor(rows)).any():
                return _AMOUNT, ""
            names.update(_class_names(raw, np.unique(rows)[: 2 * MAX_CLASSES]))
            if len(names) > MAX_CLASSES and required:
                raise InputError(
                    f"{raw.labels.description} has over {MAX_CLASSES:,} different labels, which is "
                    "the limit for classes: check that they are the labels, and frames.kind"
                )
            if len(names) > MAX_CLASSES:
                return _AMOUNT, ""
    kept = names if ignore is None else names - {str(ignore)}
    if len(kept) < 2:
        raise InputError(
            f"every label in {raws[0].labels.description} is "
            f"'{excerpt(min(kept or names))}'{' or ignored' * (kept != names)}, so there is "
            "nothing to learn: check that they are the labels"
            + ", or set frames.autoencoder=true if there are none"
            * bool(raws[0].row_names)
        )
    classes, ignored = _sorted(kept), ignore
    if ignore is not None and 0 <= ignore < len(classes):
        # It keeps its place, so that the other labels are the numbers that the model expects.
        classes = _sorted({*kept, str(ignore)})
        ignored = classes.index(str(ignore))
    target = Target("classes", (), len(classes), classes, ignored)
    if required or ignore is not None:
        notices = _class_name_notices(classes)[:3]
        if ignore is not None and kept == names:
            notices.append(f"no label is {ignore}, which frames.ignore names")
        return target, "; ".join(notices)
    count = sum(_label_count(raw) * math.prod(raw.labels.shape) for raw in raws)
    are_classes, notice = _infer_from_integers(classes, count)
    return target if are_classes else _AMOUNT, notice


def class_indices(
    raw: RawFrames, start: int, rows: NDArray[Any], target: Target, ignore: int | None
) -> Indices:
    """Returns the class of each label in a block of rows, which begins at the frame `start`."""
    index = {name: i for i, name in enumerate(target.classes)}
    if target.ignored is not None:
        index[str(ignore)] = target.ignored
    values, inverse = np.unique(rows.ravel(), return_inverse=True)
    names = _class_names(raw, values)
    if (unknown := np.array([name not in index for name in names])[inverse]).any():
        at = int(unknown.argmax())
        raise InputError(
            f"{raw.describe_row(raw.labels, start + at // rows.shape[1])}: "
            f"'{excerpt(names[inverse[at]])}' is not one of the run's classes, which are "
            f"{listing([excerpt(name) for name in target.classes])}"
        )
    return np.array([index[name] for name in names])[inverse].reshape(rows.shape)


def check_finite(raw: RawFrames, array: RawArray, start: int, block: NDArray[Any]) -> None:
    """Raises an InputError unless every number is finite as float32, the model's input type."""
    if block.dtype.kind != "f":
        return
    with np.errstate(over="ignore", invalid="ignore"):
        finite = np.isfinite(block.astype(np.float32, copy=False)).reshape(len(block), -1)
    if not finite.all():
        row, column = divmod(int(finite.argmin()), finite.shape[1])
        value = float(block[row].flat[column])
        if math.isfinite(value):
            reason = f"{value:.3g} is too large for float32"
        elif math.isinf(value) and array.names:
            reason = "the value is infinite, or too large for float32"
        else:
            reason = describe_bad_value(value)
        name = f", {label(array.names[column])}" if array.names else ""
        raise InputError(f"{raw.describe_row(array, start + row)}{name}: {reason}")


def _infer_from_integers(classes: tuple[str, ...], count: int) -> tuple[bool, str]:
    """Decides whether whole numbers are classes or amounts.

    They are classes if there are only two, or if two of these hold: they recur, they are few, and
    they count up from 0 or 1.
    """
    low, high, distinct = int(classes[0]), int(classes[-1]), len(classes)
    counting = low in (0, 1) and distinct >= 0.9 * (high - low + 1)
    few, recurring = distinct <= _FEW_CLASSES, count >= 2 * distinct
    summary = f"the labels are {distinct:,} different whole numbers from {low:,} to {high:,}"
    if distinct == 2 or few + recurring + counting >= 2:
        obvious = distinct == 2 or (low, high) == (0, distinct - 1)
        notice = f"{summary}, taken as classes; set frames.kind=regression if they are amounts"
        notice += ", or frames.ignore=-1 if -1 means no label" * (low == -1)
        return True, "" if obvious else notice
    notice = f"{summary}, taken as amounts; set frames.kind=classes if they are classes"
    return False, notice


def _class_name_notices(classes: Sequence[str]) -> list[str]:
    """Returns notices about names that may be missing labels, or other spellings of a class."""
    notices: list[str] = []
    seen: dict[str, str] = {}
    for name in classes:
        folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if cells.is_absent(name) or folded == "nan":
            notices.append(f"'{excerpt(name)}' is taken as a class, not as a missing label")
        elif len(folded) > 1 and (earlier := seen.setdefault(folded, name)) != name:
            notices.append(f"'{excerpt(earlier)}' and '{excerpt(name)}' are taken as two classes")
    return notices


def blocks(raw: RawFrames) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yields each block's first frame, and its checked labels as [frames, numbers]."""
    for start, block in raw.blocks(raw.labels):
        check_finite(raw, raw.labels, start, block)
        rows = block.reshape(len(block), -1)
        if rows.dtype.kind == "U" and not _is_unicode(rows):
            raise InputError(f"{raw.labels.description} is damaged: its text is not Unicode")
        if rows.dtype.kind in "US" and (empty := np.char.str_len(np.char.strip(rows)) == 0).any():
            row = start + int(empty.any(axis=1).argmax())
            raise InputError(f"{raw.describe_row(raw.labels, row)}: the label is empty")
        yield start, rows


def _is_unicode(texts: NDArray[np.str_]) -> bool:
    """NumPy reads any four bytes as a character, and fails only when it makes a `str` of them."""
    codes = np.frombuffer(texts.tobytes(), f"{texts.dtype.byteorder}u4")
    return bool(codes.max(initial=0) <= sys.maxunicode)


def _label_count(raw: RawFrames) -> int:
    return len(raw.labels.values) if raw.labels.layout == "sequences" else len(raw)


def is_text(raw: RawFrames) -> bool:
    return raw.label_texts is not None or raw.labels.values.dtype.kind in "US"


def _class_names(raw: RawFrames, values: NDArray[Any]) -> list[str]:
    if raw.label_texts is not None:
        return [canonical_name(raw.label_texts[int(value)]) for value in values.tolist()]
    if values.dtype.kind == "f":  # NumPy writes a float32 0.1 as 0.1
        return [str(int(value)) if value == int(value) else str(value) for value in values]
    return [canonical_name(decode(v) if isinstance(v, bytes) else str(v)) for v in values.tolist()]


def canonical_name(text: str) -> str:
    """Gives each class one spelling, whichever file it is in: 1 for 1.0, and true for TRUE."""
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
