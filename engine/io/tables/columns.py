"""Naming a table's columns, and finding those that `points.columns` asks for."""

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
"""Columns in a file, whether they are chosen or not."""

_LONGEST_NAME = 100


def named(path: Path, width: int, header: Sequence[str] = ()) -> list[str]:
    """A name for each column: the header's, or one that is made up."""
    check_width(path, width)
    given = [*map(_tidy, header), *[""] * width]
    return [given[index] or default_name(index) for index in range(width)]


def choose(
    path: Path,
    names: Sequence[str],
    wanted: Sequence[str],
    otherwise: Sequence[int],
    aside: Sequence[int] = (),
) -> list[int]:
    """The indices of the `wanted` columns, in that order, or `otherwise`; then those `aside`."""
    chosen = [i for i in find(path, names, wanted) or otherwise if i not in aside]
    if not chosen:
        beside = f" beside {listing([label(names[i]) for i in aside])}" if aside else ""
        raise InputError(f"{path} has no columns of numbers{beside}")
    check_count(path, len(chosen))
    index, times = Counter(chosen).most_common(1)[0]
    if times > 1:
        raise InputError(f"points.columns names {label(names[index])} more than once")
    return [*chosen, *aside]


def find(
    path: Path, names: Sequence[str], wanted: Sequence[str], key: str = "points.columns"
) -> list[int]:
    """The indices of the columns that the setting `key` asks for."""
    folded = [name.casefold() for name in names] if wanted else []
    return [i for word in wanted for i in _find(path, names, folded, word, key)]


def check_width(path: Path, width: int) -> None:
    if width > MAX_WIDTH:
        raise InputError(
            f"{path} has {width:,} columns, and at most {MAX_COLUMNS:,} can be read; "
            "if each point is a column, transpose it"
        )


def check_count(path: Path, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{path} has {count:,} columns of numbers, and at most {MAX_COLUMNS:,} can be "
            "read; choose some with points.columns"
        )


def _tidy(name: str) -> str:
    words = name.replace("\ufeff", "").split()
    return excerpt(unicodedata.normalize("NFC", " ".join(words)), _LONGEST_NAME)


def _find(
    path: Path, names: Sequence[str], folded: Sequence[str], word: str, key: str
) -> Sequence[int]:
    """A name is tried as it is, then in any case, then as a number or a range of them."""
    word = _tidy(word)
    for candidates, sought in ((names, word), (folded, word.casefold())):
        if candidates.count(sought) > 1:
            raise InputError(f"{path} has several columns named '{word}': give {key} their numbers")
        if sought in candidates:
            return [candidates.index(sought)]
    if span := re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", word):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= len(names):
            return range(first - 1, last)
    raise InputError(
        f"{key}: {path} has no column '{word}'; "
        f"it has {len(names):,}, numbered from 1: {listing(names)}"
    )
