"""Finds the parts in which runs' names and settings differ."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import TypeVar

NOT_SET = "–"

_WORD_BREAK = re.compile(r"((?<!\de)-|[_ ])")  # the dash of `1e-3` is part of its number

_Item = TypeVar("_Item")


def short_names(names: Sequence[str]) -> tuple[list[str], str]:
    """Cut the words that all names start or end with.

    Returns what is left of each, and the shared part: `a` and `b`, and `lr-…` of `lr-a` and `lr-b`.
    """
    if len(set(names)) < 2:
        return list(names), ""
    split = [_WORD_BREAK.split(name) for name in names]
    # Words and breaks alternate, so an even count leaves a word at each end.
    start, end = (count // 2 * 2 for count in _shared_ends(split))
    short = ["".join(parts[start : len(parts) - end]) for parts in split]
    if not (start or end) or not all(short):
        return list(names), ""
    first = split[0]
    return short, "".join([*first[:start], "…", *first[len(first) - end :]])


def setting_texts(values: Sequence[object]) -> list[str]:
    """Format one setting's value in each run, as briefly as still tells them apart."""
    brief = [format_setting(value, brief=True) for value in _without_shared_items(values)]
    if len(set(brief)) == len(set(map(repr, values))):
        return brief
    return [format_setting(value) for value in values]


def format_setting(value: object, *, brief: bool = False) -> str:
    """Format a setting. With `brief`, a path is cut to its name, and a number to three digits."""
    if value is None or value in ((), ""):
        return NOT_SET
    if isinstance(value, tuple | list):
        return " ".join(format_setting(item, brief=brief) for item in value)
    if isinstance(value, str):
        return PurePath(value).name if brief and value.startswith("/") else value
    if isinstance(value, float):
        text = f"{value:.3g}" if brief and abs(value) < 100 else repr(value)
        return re.sub(r"e-0", "e-", text)
    return str(value).lower()


def _without_shared_items(values: Sequence[object]) -> Sequence[object]:
    """Cut the items that all of some lists start or end with, such as a command's first words."""
    lists = [value for value in values if isinstance(value, tuple) and value]
    if len(lists) < len(values):
        return values
    start, end = _shared_ends(lists)
    before, after = ("…",) * bool(start), ("…",) * bool(end)
    return [(*before, *items[start : len(items) - end], *after) for items in lists]


def _shared_ends(lists: Sequence[Sequence[_Item]]) -> tuple[int, int]:
    """Count the items that all lists start with and end with, leaving one at least in each."""
    spare, start, end = min(map(len, lists)) - 1, 0, 0
    while start < spare and len({items[start] for items in lists}) == 1:
        start += 1
    while start + end < spare and len({items[-1 - end] for items in lists}) == 1:
        end += 1
    return start, end
