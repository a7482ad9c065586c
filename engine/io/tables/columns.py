"""Names a table's columns, and finds those that a setting such as `points.columns` names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.io.tables.table import default_name, label, listing
from gputui.engine.text import excerpt

MAX_COLUMNS = 4096
MAX_WIDTH = 2**17
"""The most columns that a file may have, whether they are chosen or not."""

_MAX_NAME_LENGTH = 100


def make_names(path: Path, width: int, header: Sequence[str] = ()) -> list[str]:
    """Returns a name for each column: the header's, or else a default such as `column 3`."""
    check_width(path, width)
    names = [*map(_clean_name, header), *[""] * width]
    return [names[index] or default_name(index) for index in range(width)]


def choose(
    path: Path,
    names: Sequence[str],
    requested: Sequence[str],
    default: Sequence[int],
    extras: Sequence[int] = (),
) -> list[int]:
    """Returns the indices of the `requested` columns in order, or `default`, then `extras`."""
    chosen = [i for i in find(path, names, requested) or default if i not in extras]
    if not chosen:
        beside = f" beside {listing([label(names[i]) for i in extras])}" if extras else ""
        raise InputError(f"{path} has no columns of numbers{beside}")
    check_count(path, len(chosen))
    index, times = Counter(chosen).most_common(1)[0]
    if times > 1:
        raise InputError(f"points.columns names {label(names[index])} more than once")
    return [*chosen, *extras]


def find(
    path: Path, names: Sequence[str], requested: Sequence[str], key: str = "points.columns"
) -> list[int]:
    """Returns the indices of the columns that the setting `key` asks for."""
    folded = [name.casefold() for name in names] if requested else []
    return [i for term in requested for i in _find(path, names, folded, term, key)]


def check_width(path: Path, width: int) -> None:
    """Refuses a file with too many columns in all."""
    if width > MAX_WIDTH:
        raise InputError(
            f"{path} has {width:,} columns, and at most {MAX_COLUMNS:,} can be read; "
            "if each point is a column, transpose it"
        )


def check_count(path: Path, count: int) -> None:
    """Refuses too many chosen columns."""
    if count > MAX_COLUMNS:
        raise InputError(
            f"{path} has {count:,} columns of numbers, and at most {MAX_COLUMNS:,} can be "
            "read; choose some with points.columns"
        )


def _clean_name(name: str) -> str:
    words = name.replace("\ufeff", "").split()
    return excerpt(unicodedata.normalize("NFC", " ".join(words)), _MAX_NAME_LENGTH)


def _find(
    path: Path, names: Sequence[str], folded: Sequence[str], term: str, key: str
) -> Sequence[int]:
    """Matches `term` as an exact name, then in any case, then as a column number or range."""
    term = _clean_name(term)
    for candidates, target in ((names, term), (folded, term.casefold())):
        if candidates.count(target) > 1:
            raise InputError(f"{path} has several columns named '{term}': give {key} their numbers")
        if target in candidates:
            return [candidates.index(target)]
    if span := re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", term):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= len(names):
            return range(first - 1, last)
    raise InputError(
        f"{key}: {path} has no column '{term}'; "
        f"it has {len(names):,}, numbered from 1: {listing(names)}"
    )
