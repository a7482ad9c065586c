"""A user's keys.toml: `pause = "P"`, or `pause = ["P", "space"]`. All of it applies, or none."""

import difflib
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

from textual.app import App
from textual.binding import Binding
from textual.keys import KEY_ALIASES, KEY_DISPLAY_ALIASES, Keys, key_to_character

from gputui.engine.errors import InputError
from gputui.tui import keys, preferences
from gputui.tui.keys.contexts import CONTEXTS, NAMED

_FAILURE = "is not used, and the keys are the defaults"

# What a user may call a key, and what Textual calls it.
_SPELLINGS = (
    {member.value: member.value for member in Keys if member.value[0] != "<"}
    | {shown: name for name, shown in KEY_DISPLAY_ALIASES.items()}
    | {alias: name for name, aliases in KEY_ALIASES.items() for alias in aliases}
    | {"return": "enter", "ctrl+h": "backspace", " ": "space"}
)


def load() -> dict[str, str]:
    """The user's keys by name, as Textual spells them. Raises InputError for a bad file."""
    path = preferences.keys_file()
    if not preferences.stamps([path]):
        return {}
    written = preferences.read(path, dict[str, Any], _FAILURE)
    try:
        chosen = {name: _keys(name, value) for name, value in written.items()}
        _check_clashes(chosen)
    except InputError as error:
        raise InputError(f"{path} {_FAILURE}: {error}") from None
    return chosen


def apply(app: App[None], chosen: Mapping[str, str]) -> None:
    keys.remapped.clear()
    keys.remapped.update(chosen)
    # Textual unbinds all that shared a key with a remapped binding, unless they are listed too.
    freed = {name for moved in chosen for name in _split(NAMED[moved].key)}
    sharing = {name: b.key for name, b in NAMED.items() if freed.intersection(_split(b.key))}
    app.set_keymap({**sharing, **chosen})


def _keys(name: str, value: object) -> str:
    if name not in NAMED:
        raise InputError(f"no key is named {name!r}{_nearest(name, NAMED)}")
    listed: list[Any] = value if isinstance(value, list) else [value]
    if not listed or not all(isinstance(text, str) for text in listed):
        raise InputError(f'{name} needs a key in quotes, or a list of them, such as ["x", "f2"]')
    return ",".join(dict.fromkeys(_spell(name, text) for text in listed))


def _spell(name: str, text: str) -> str:
    if known := _SPELLINGS.get(text.lower()):
        return known
    character = text if len(text) == 1 else key_to_character(text)
    if character and len(character) == 1 and character.isprintable():
        return "comma" if character == "," else _split(character)[0]
    if text[:-1].lower() == "shift+" and text[-1].isalpha():
        return text[-1].upper()
    raise InputError(f"{name} = {text!r} names no key{_nearest(text.lower(), _SPELLINGS)}")


def _check_clashes(chosen: Mapping[str, str]) -> None:
    def now(binding: Binding) -> set[str]:
        return set(_split(chosen.get(binding.id or "", binding.key)))

    for place in CONTEXTS:
        for one, other in combinations(dict.fromkeys(place.own + place.beside), 2):
            # Some keys are shared by design, by bindings that take turns.
            by_design = set(_split(one.key)) & set(_split(other.key))
            if one.id != other.id and (shared := now(one) & now(other) - by_design):
                both = " and ".join(binding.id or binding.action for binding in (one, other))
                raise InputError(
                    f"{keys.label(min(shared))} would be both {both} ({place.title.lower()})"
                )


def _split(listed: str) -> list[str]:
    return [binding.key for binding in Binding.make_bindings([(listed, "")])]


def _nearest(text: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(text, list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
