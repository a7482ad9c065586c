"""One config key: its declaration, and the check of a value against it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from gputui.engine.config.parsers import Parser
from gputui.engine.config.schema import Section, When
from gputui.engine.errors import InputError
from gputui.engine.text import excerpt, printable

ANY_NAME = "NAME"
"""Ends the name of a key such as `data.sets.NAME`, whose last part the user chooses."""


@dataclass(frozen=True)
class Key:
    """A key under its flat name, such as `optimizer.lr`, with all that the schema says of it."""

    name: str
    type: Any
    meta: msgspec.Meta
    default: Any
    when: When
    sized: bool
    forkable: bool
    parser: Parser | None

    @property
    def expects(self) -> str:
        """What a valid value is, in words."""
        if self.parser:
            return self.parser.expects
        if get_origin(self.type) is Literal:
            return "one of " + ", ".join(get_args(self.type))
        nouns = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        bounds = (("from", self.meta.ge), ("to", self.meta.le), ("to under", self.meta.lt))
        words = [f"{word} {bound:,}" for word, bound in bounds if bound is not None]
        if len(words) == 1:
            words.append("up")
        return " ".join([nouns[self.type], *words])

    @property
    def shown_default(self) -> str:
        return "none" if self.default in (None, (), "") else str(self.default).lower()

    def check(self, value: Any, base: Path = Path()) -> Any:
        """Return the value as it is stored, or raise InputError. Paths start from `base`."""
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, int) and abs(item) >= 10**18 for item in items):
            raise InputError(f"{self.name} is too large: a whole number has at most 18 digits")
        if not self.parser:
            return self._convert(value)
        try:
            parsed = self.parser.parse(value, base)
        except (OSError, ValueError, RuntimeError):  # too long, a zero byte, or a loop of links
            raise InputError(f"{self.name}: {quoted(value)} is not a usable path") from None
        if parsed is None:
            raise self._invalid(value)
        return parsed

    def _convert(self, value: Any) -> Any:
        if self.type is int and isinstance(value, float) and value.is_integer():
            return self.check(int(value))
        value = printable(value) if isinstance(value, str) else value
        bounded_type: Any = Annotated[self.type, self.meta]
        try:
            converted = msgspec.convert(value, bounded_type)
        except msgspec.ValidationError:
            raise self._invalid(value) from None
        if isinstance(converted, float) and not math.isfinite(converted):
            raise self._invalid(value)
        return converted

    def _invalid(self, value: Any) -> InputError:
        return InputError(f"{self.name} must be {self.expects}, not {quoted(value)}")


def declared_keys(section: type[Section], prefix: str = "") -> Iterator[Key]:
    """Yield the keys of a section and of the sections inside it."""
    for field in msgspec.structs.fields(section):
        name, hint = prefix + field.name, field.type
        if isinstance(hint, type):
            yield from declared_keys(hint, f"{name}.")
            continue
        if get_origin(hint) is not Annotated:  # Annotated[...] | None
            hint = get_args(hint)[0]
        value_type, meta = get_args(hint)
        if get_origin(value_type) is dict:
            yield Key(f"{name}.{ANY_NAME}", get_args(value_type)[1], meta, (), **meta.extra)
        else:
            yield Key(name, value_type, meta, field.default, **meta.extra)


def quoted(value: Any) -> str:
    """Show a user's value in a message, shortened if it is long."""
    try:
        return excerpt(repr(value), 200)
    except (ValueError, RecursionError):
        return "something so large"
