"""Settings as flat `section.name` keys: looks keys up, checks values, and builds configs."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from gputui.engine import tasks
from gputui.engine.config.combined import with_all_keys
from gputui.engine.config.key import ANY_NAME, Key, declared_keys, quoted
from gputui.engine.config.schema import Config, When
from gputui.engine.config.sweep import SweepKeys
from gputui.engine.errors import InputError

if TYPE_CHECKING:
    from gputui.engine.tasks.spec import AnyTask

Values = dict[str, Any]
"""Checked values by flat key."""

LIMITS = ("train.steps", "train.epochs", "train.minutes")
"""A run has one of these limits, and setting one clears the others."""

_SETS = "data.sets."
_LISTED_LAST = (
    "checkpoint",
    "tensorboard",
    "end",
    "elastic",
    "yielding",
    "sweep",
    "data.valid",
    _SETS + ANY_NAME,
)
"""Inherited sections and keys that read better after a task's own, in lists and in config.toml."""

_Config = TypeVar("_Config", bound=Config)


def every() -> Mapping[str, Key]:
    """The keys of all tasks and of sweeps, by name."""
    return _keys_of(*(task.config_type for task in tasks.every()), SweepKeys)


def _collect_keys(*config_types: type[Config]) -> dict[str, Key]:
    """Collect the keys of these configs, section by section."""
    sections: dict[str, dict[str, Key]] = {}
    for config_type in config_types:
        for key in declared_keys(config_type):
            section = sections.setdefault(key.name.partition(".")[0], {})
            first = section.setdefault(key.name, key)
            assert first == key, f"two tasks declare {key.name} differently"
    return {
        name: sections[section][name]
        for section in sorted(sections, key=_LISTED_LAST.__contains__)
        for name in sorted(sections[section], key=_LISTED_LAST.__contains__)
    }


_keys_of: Callable[..., dict[str, Key]] = cache(_collect_keys)


def find(name: str) -> Key:
    """Look a key up. For an unknown one, raise InputError and suggest the nearest."""
    known = every()
    if name in known:
        return known[name]
    name = name[:200]  # finding the nearest is slow for a long one
    if name.startswith(_SETS):
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name.removeprefix(_SETS)):
            raise InputError(f"{name!r}: a set's name is a letter, then letters, digits, - or _")
        return replace(known[_SETS + ANY_NAME], name=name)
    same_end = [key for key in known if key.endswith("." + name.rpartition(".")[2])]
    spelled_alike = difflib.get_close_matches(name, known, n=1, cutoff=0.85)
    nearest = spelled_alike or same_end or difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else "`gputui keys` lists them all"
    raise InputError(f"unknown key {name!r}: {hint}")


def accepts(task: "AnyTask", name: str) -> bool:
    """Whether the task has this key."""
    name = _SETS + ANY_NAME if name.startswith(_SETS) else name
    return name in _keys_of(task.config_type) and name not in task.config_type.UNUSED_KEYS


def refuse_unused(values: Values, task: "AnyTask") -> None:
    """Raise InputError for keys that the task does not have, since they would do nothing."""
    if unused := [name for name in values if not accepts(task, name)]:
        raise InputError(f"a {task.traits.title} run has no use for {', '.join(unused)}")


def check(values: Mapping[str, Any], base: Path = Path()) -> Values:
    """Check each value against its key. Relative paths start from `base`."""
    return {name: find(name).check(value, base) for name, value in values.items()}


def parse(assignments: Iterable[str]) -> Values:
    """Read `KEY=VALUE` words, as typed on a command line."""
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, not {quoted(assignment)}")
        values[name.strip()] = _literal(text.strip())
    return check(values)


def _literal(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for read in (int, float, lambda text: tomllib.loads(f"value = {text}")["value"]):
        try:
            return read(text)
        except (ValueError, RecursionError):
            continue
    return text


def merge(*layers: Values) -> Values:
    """Combine layers of settings. Later layers win, and one that sets a limit clears the rest."""
    merged: Values = {}
    for layer in layers:
        limits = [name for name in LIMITS if layer.get(name) is not None]
        if len(limits) > 1:
            raise InputError(
                f"set {' or '.join(limits)}, not {'both' if len(limits) == 2 else 'all three'}"
            )
        if limits:
            merged |= dict.fromkeys(LIMITS)
        merged |= layer
    return merged


def flatten(config: Config) -> Values:
    """Return all of a config's values by flat key."""
    values: Values = {}
    for name in _keys_of(type(config)):
        if name.endswith(ANY_NAME):
            *path, _ = name.split(".")
            named: Any = reduce(getattr, path, config)
            values |= {".".join([*path, last]): value for last, value in named.items()}
        else:
            values[name] = reduce(getattr, name.split("."), config)
    return values


def build(config_type: type[_Config], values: Values) -> _Config:
    """Make a config from checked values, with the declared defaults for the other keys."""
    nested: dict[str, Any] = {}
    for name, value in values.items():
        if value or not name.startswith(_SETS):  # an empty list of files removes a set
            *tables, leaf = name.split(".")
            reduce(lambda table, inner: table.setdefault(inner, {}), tables, nested)[leaf] = value
    try:
        config = msgspec.convert(nested, with_all_keys(config_type))
    except msgspec.ValidationError as error:  # the user's values were checked, so it is a sized one
        raise InputError(f"these settings lead to a default out of range: {error}") from None
    config.check()
    return config


def build_from(config_type: type[_Config], values: Values, *prefixes: str) -> _Config:
    """Make a config from only the keys with these prefixes, for use before the rest are sized."""
    return build(config_type, {name: v for name, v in values.items() if name.startswith(prefixes)})


def differences(config: Config, values: Values) -> Values:
    """Return the `values` that differ from the config's."""
    current = flatten(config)
    return {name: value for name, value in values.items() if value != current.get(name, ())}


def revise(config: _Config, values: Values, *, fork: bool = False) -> _Config:
    """Apply changes to the config of an existing run: all of them, or none."""
    values = check(values)
    changed = [find(name) for name in differences(config, values)]
    if locked := [k for k in changed if k.when is When.FIXED and not (fork and k.forkable)]:
        advice = "fork it" if all(key.forkable for key in locked) else "start a new run"
        names = ", ".join(key.name for key in locked)
        raise InputError(f"{names} cannot change once a run is made; {advice} for that")
    return build(type(config), merge(flatten(config), values))


def needs_restart(old: Config, new: Config) -> bool:
    """Whether the worker must restart to go from one config to the other."""
    return any(find(name).when is When.RESTART for name in differences(old, flatten(new)))
