"""Puts a trial's values into a command, where it has `{KEY}`. No shell is involved."""

import re
from collections.abc import Collection, Mapping, Sequence

TRIAL = "trial"
"""`{trial}` stands for the trial's name, so that each can have files of its own."""

_NAME = r"[^\W\d][\w.-]*"
_PLACEHOLDER = re.compile(rf"\{{({_NAME})\}}")
_WHOLE_VALUE = re.compile(rf"(?:[\w.+-]+=)?\{{({_NAME})\}}")
_ESCAPED_VALUE = re.compile(rf"([\w.+-]+=)?\{{(\{{{_NAME}\}})\}}")


def names_in(words: Sequence[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def unfilled(words: Sequence[str], swept: Collection[str]) -> list[str]:
    """Return the names that are a whole argument's value, and so were surely meant to be swept.

    Braces elsewhere may well be a shell's or a program's own.
    """
    matches = filter(None, map(_WHOLE_VALUE.fullmatch, words))
    return [match[1] for match in matches if match[1] not in (*swept, TRIAL)]


def fill(words: Sequence[str], texts: Mapping[str, str]) -> tuple[str, ...]:
    """Replace the placeholders. A value is not searched for further ones, nor split into words."""
    return tuple(
        f"{escaped[1] or ''}{escaped[2]}"
        if (escaped := _ESCAPED_VALUE.fullmatch(word))
        else _PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), word)
        for word in words
    )
