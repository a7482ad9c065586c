"""The values that a sweep may give each key: `a,b,c`, `LOW..HIGH` or `LOW..HIGH:log`."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from gputui.engine.config import keys
from gputui.engine.config.key import Key, quoted
from gputui.engine.errors import InputError

Settings = dict[str, Any]
"""One trial's value for each swept key."""

MAX_CHOICES = 1000

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})(:log)?", re.ASCII)
_WHOLE = re.compile(r"[+-]?\d+", re.ASCII)
_LARGEST = 1e18
_DIGITS = 4
_EDGE_SHARE = 0.1
_FORMS = "write a,b,c or LOW..HIGH or LOW..HIGH:log"


class Space(msgspec.Struct, frozen=True, kw_only=True):
    """A list of `choices`, or else a range, whose ends are integers if its values must be."""

    choices: list[Any] = []
    words: list[str] = []
    """The choices as the user wrote them."""
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False

    @property
    def ends(self) -> tuple[float, float]:
        assert self.low is not None and self.high is not None, "a list has no ends"
        return self.low, self.high

    @property
    def size(self) -> float:
        """How many values it has, which may be infinite."""
        if self.choices:
            return len(self.choices)
        return self.ends[1] - self.ends[0] + 1 if isinstance(self.low, int) else math.inf

    @property
    def landmarks(self) -> list[Any]:
        """The values to check before a sweep starts: every choice, or both ends."""
        return self.choices or list(self.ends)

    def word(self, value: Any) -> str:
        """Write a value for a command line. A choice is written just as the user wrote it."""
        return self.words[self.choices.index(value)] if self.choices else repr(value)

    def shorten(self, value: float) -> float:
        """Round a drawn number to a few digits, or to more in a narrow range."""
        low, high = self.ends
        digits = _DIGITS + max(int(math.log10(max(abs(low), abs(high)) / (high - low))), 0)
        return min(max(float(f"{value:.{digits}g}"), low), high)

    def edge(self, value: Any) -> str | None:
        """Return "low" or "high" if a value is at that edge of a range or a list of numbers."""
        if self.choices:
            if len(self.choices) < 3 or any(type(c) not in (int, float) for c in self.choices):
                return None
            return {min(self.choices): "low", max(self.choices): "high"}.get(value)
        low, high, value = (math.log(x) if self.log else x for x in (*self.ends, value))
        share = (value - low) / (high - low)
        return "low" if share <= _EDGE_SHARE else "high" if share >= 1 - _EDGE_SHARE else None


def parse(name: str, text: str, key: Key | None) -> Space:
    """Read a space. Its values must suit `key`, unless they are only words for a command."""
    if match := _RANGE.fullmatch(text.strip()):
        return _parse_range(name, match, key)
    words = [word.strip() for word in text.split(",")]
    looks_like_range = any(re.search(r"\d\s*\.\.|\.\.\s*\d", w) and "/" not in w for w in words)
    if looks_like_range or not all(words):
        raise InputError(f"cannot read {quoted(text)} as values for {name}: {_FORMS}")
    if len(words) > MAX_CHOICES:
        raise InputError(f"{name} has {len(words):,} values, and a list may have {MAX_CHOICES:,}")
    choices = [keys.parse([f"{name}={word}"])[name] for word in words] if key else _numbers(words)
    choices = msgspec.json.decode(msgspec.json.encode(choices))  # as they will be read back
    for index, choice in enumerate(choices):
        if choice in choices[:index]:
            raise InputError(f"{name} has the value {quoted(words[index])} twice")
    return Space(choices=choices, words=words)


def _parse_range(name: str, match: re.Match[str], key: Key | None) -> Space:
    low, high, shown = float(match[1]), float(match[2]), f"{name}={match[0][:100]}"
    if max(abs(low), abs(high)) >= _LARGEST:
        raise InputError(f"{shown}: the ends of a range must be under {_LARGEST:g}")
    if low >= high:
        raise InputError(f"{shown}: the low end of a range comes first, and is below the high end")
    if match[3] and low <= 0:
        raise InputError(f"{shown}: a range with :log must lie above 0")
    if key:
        if key.type not in (int, float, int | str):
            raise InputError(f"{shown}: a range has numbers, and {name} must be {key.expects}")
        low, high = key.check(low), key.check(high)
    elif _WHOLE.fullmatch(match[1]) and _WHOLE.fullmatch(match[2]):
        low, high = int(match[1]), int(match[2])
    return Space(low=low, high=high, log=bool(match[3]))


def _numbers(words: list[str]) -> list[Any]:
    """Take a command's words as numbers, for sorting and charts, if that tells them all apart."""
    if not all(re.fullmatch(_NUMBER, w, re.ASCII) and not re.match(r"0\d", w) for w in words):
        return words
    if any(abs(float(word)) >= _LARGEST for word in words):
        return words
    numbers = [int(word) if _WHOLE.fullmatch(word) else float(word) for word in words]
    return numbers if len(set(numbers)) == len(set(words)) else words


def combinations(spaces: Mapping[str, Space]) -> float:
    """Count the different settings that the spaces allow, which may be infinitely many."""
    return math.prod(space.size for space in spaces.values())


def grid(spaces: Mapping[str, Space]) -> Iterator[Settings]:
    """Yield every combination of spaces that are lists, or ranges of whole numbers."""
    axes = [s.choices or range(int(s.ends[0]), int(s.ends[1]) + 1) for s in spaces.values()]
    return (dict(zip(spaces, values, strict=True)) for values in itertools.product(*axes))
