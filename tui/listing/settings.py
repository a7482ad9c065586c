"""Finds the settings in which the listed runs differ, and writes their names and values briefly."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from gputui.engine.comparison.differences import format_setting
from gputui.engine.runs.listed_settings import Setting
from gputui.tui.listing.rows import Row

MAX_SETTINGS = 6
_MOST_TUNED = ("optimizer.lr", "model.", "-")
"""Of keys with as many values, these come first. The last is for a script's options."""
_SHOWN_ELSEWHERE = ("model.name",)


def differing(rows: Iterable[Row]) -> list[str]:
    """Return the keys that have several values among these rows, those with the most first."""
    pairs = frozenset[tuple[str, Setting]]().union(*(row.setting_pairs for row in rows))
    counts = Counter(key for key, _ in pairs if key not in _SHOWN_ELSEWHERE)
    keys = [key for key in counts if counts[key] > 1]
    keys.sort(key=lambda key: (-counts[key], not key.startswith(_MOST_TUNED), key))
    return keys[:MAX_SETTINGS]


def title(key: str, keys: Sequence[str]) -> str:
    """Shorten a key to its last part, if that says enough and no other of `keys` ends so."""
    section, _, last = key.rpartition(".")
    if last == "name" and section:
        return section
    is_vague = last in ("every", "train", "valid", "policy", "metric")
    return key if is_vague or sum(other.rpartition(".")[2] == last for other in keys) > 1 else last


@lru_cache(maxsize=2**13, typed=True)  # each key that sorts the list measures every value again
def text(value: Setting) -> str:
    return format_setting(value, brief=True)


def sort_key(value: Setting) -> tuple[float, float, str] | None:
    """Put numbers in order before any text. A run without the setting has no key."""
    if value is None:
        return None
    return (0, value, "") if isinstance(value, int | float) else (1, 0, text(value))
