"""Loads the user's keys.toml, which remaps keys: `pause = "P"`, or `pause = ["P", "space"]`.

If any entry is invalid, the whole file is ignored.
"""

import difflib
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

from textual.app import App
from textual.binding import Binding
from textual.keys import KEY_ALIASES, KEY_DISPLAY_ALIASES, Keys, key_to_character

from gputui.engine.errors import InputError
from gputui.tui import keys, preferences
from gputui.tui.keys.contexts import CONTEXTS, REMAPPABLE, YIELDING

_FAILURE = "is not used, and the keys are the defaults"

# Maps each name that a user may give a key to Textual's name for it.
_SPELLINGS = (
    {member.value: member.value for member in Keys if member.value[0] != "<"}
    | {shown: name for name, shown in KEY_DISPLAY_ALIASES.items()}
    | {alias: name for name, aliases in KEY_ALIASES.items() for alias in aliases}
    | {"return": "enter", "ctrl+h": "backspace", " ": "space"}
)


def load() -> dict[str, str]:
    """Return the user's keys by binding id, in Textual's spelling. Raises InputError if invalid."""
    path = preferences.keys_file()
    if not preferences.stamps([path]):
        return {}
    entries = preferences.read(path, dict[str, Any], _FAILURE)
    try:
        remapped = {name: _parse_keys(name, value) for name, value in entries.items()}
        _check_clashes(remapped)
    except InputError as error:
        raise InputError(f"{path} {_FAILURE}: {error}") from None
    return remapped


def apply(app: App[None], remapped: Mapping[str, str]) -> None:
    """Make the app, and the labels in the footer and the help, use the remapped keys."""
    keys.remapped.clear()
    keys.remapped.update(remapped)
    # Textual also unbinds every binding that shared a key with a remapped one, unless it is listed.
    freed = {name for moved in remapped for name in _split(REMAPPABLE[moved].key)}
    sharing = {name: b.key for name, b in REMAPPABLE.items() if freed.intersection(_split(b.key))}
    app.set_keymap({**sharing, **remapped})


def _parse_keys(name: str, value: object) -> str:
    if name not in REMAPPABLE:
        raise InputError(f"no key is named {name!r}{_suggestion(name, REMAPPABLE)}")
    listed: list[Any] = value if isinstance(value, list) else [value]
    if not listed or not all(isinstance(text, str) for text in listed):
        raise InputError(f'{name} needs a key in quotes, or a list of them, such as ["x", "f2"]')
    return ",".join(dict.fromkeys(_textual_name(name, text) for text in listed))


def _textual_name(name: str, text: str) -> str:
    if known := _SPELLINGS.get(text.lower()):
        return known
    character = text if len(text) == 1 else key_to_character(text)
    if character and len(character) == 1 and character.isprintable():
        return "comma" if character == "," else _split(character)[0]
    if text[:-1].lower() == "shift+" and text[-1].isalpha():
        return text[-1].upper()
    raise InputError(f"{name} = {text!r} names no key{_suggestion(text.lower(), _SPELLINGS)}")


def _check_clashes(remapped: Mapping[str, str]) -> None:
    def current_keys(binding: Binding) -> set[str]:
        if binding in YIELDING and binding.id not in remapped:
            return set()
        return set(_split(remapped.get(binding.id or "", binding.key)))

    for context in CONTEXTS:
        for one, other in combinations(dict.fromkeys(context.bindings + context.also_active), 2):
            # Some bindings share a key on purpose, because they are never enabled together.
            default_overlap = set(_split(one.key)) & set(_split(other.key))
            if one.id != other.id and (
                shared := current_keys(one) & current_keys(other) - default_overlap
            ):
                both = " and ".join(binding.id or binding.action for binding in (one, other))
                raise InputError(
                    f"{keys.label(min(shared))} would be both {both} ({context.title.lower()})"
                )


def _split(listed: str) -> list[str]:
    return [binding.key for binding in Binding.make_bindings([(listed, "")])]


def _suggestion(text: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(text, list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
