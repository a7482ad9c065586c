"""Settings as flat `section.name` keys: checking values, merging layers, applying changes."""

import difflib
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from gputui.engine.config.schema import Config, Section, When
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.text import excerpt, printable
from gputui.engine.training.config import ModelConfig

Values = dict[str, Any]
"""Checked values by flat key."""

_LIMITS = ("train.steps", "train.epochs")
_TEXTS = tuple[str, ...]
_SETS = "data.sets."
_ANY_SET = _SETS + "NAME"
"""Stands for every key that names a set."""

Task = Literal["lm", "translation", "frames", "kmeans"]
TASK_NAMES: dict[Task, str] = {
    "lm": "language model",
    "translation": "translation",
    "frames": "frames",
    "kmeans": "k-means",
}

_SHARED = ("seed", "checkpoint.", "tensorboard.", "end.")
_OWN: dict[Task, tuple[str, ...]] = {
    "lm": (
        *("data.train", "train.preset", "train.seq_length", "model.context"),
        *("sample.length", "sample.temp"),
    ),
    "translation": (
        *("data.bitext", "data.source", "data.target", "data.max_length"),
        *("data.valid_source", "data.valid_target"),
        *("train.batch_tokens", "train.pool", "train.label_smoothing", "train.token_dropout"),
        *("train.subword_sampling", "model.attention", "model.conditional", "model.layer_norm"),
        *("model.tie", "valid.sentences", "valid.beam", "sample.sentences", "vocab.", "beam."),
    ),
    "frames": (
        *("data.frames", "data.labels", "data.valid_labels", "frames.", "train.seq_length"),
        *("points.columns", "points.header", "points.separator", "points.decimal"),
    ),
    "kmeans": ("data.train", "points.", "kmeans."),
}
"""How the keys start that only some tasks have. Any other key concerns all training."""


@dataclass(frozen=True)
class Key:
    name: str
    type: Any
    meta: msgspec.Meta
    default: Any
    when: When
    sized: bool
    forkable: bool

    @property
    def expects(self) -> str:
        """What a value must be, in words."""
        if get_origin(self.type) is Literal:
            return "one of " + ", ".join(get_args(self.type))
        if self.name == "model.name":
            return f"one of {', '.join(ModelConfig.BUILT_IN)}, or file.py:function"
        if self.type == _TEXTS:
            return "a path or a list of paths" if self._holds_paths else "a list, such as 1,2,width"
        nouns = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        meta = self.meta
        bounds = (("from", meta.ge), ("to", meta.le), ("to under", meta.lt))
        words = [f"{word} {bound:,}" for word, bound in bounds if bound is not None]
        if len(words) == 1:
            words.append("up")
        return " ".join([nouns[self.type], *words])

    @property
    def shown_default(self) -> str:
        return "none" if self.default in (None, (), "") else str(self.default).lower()

    @property
    def _holds_paths(self) -> bool:
        return self.name.startswith(("data.", "train.hooks"))

    def concerns(self, task: Task) -> bool:
        owners = [owner for owner, starts in _OWN.items() if self.name.startswith(starts)]
        return task in owners if owners else task != "kmeans" or self.name.startswith(_SHARED)

    def check(self, value: Any, base: Path) -> Any:
        """The value as the schema types it. Paths are made absolute from `base`."""

        def absolute(item: str | Path, *, tidy: bool = self.name == "train.hooks") -> str:
            path = base / text_to_path(str(item))
            if "\0" in str(path):
                raise ValueError
            return path_to_text(path.resolve() if tidy else path)

        if any(map(_is_vast, value if isinstance(value, list | tuple) else [value])):
            raise InputError(f"{self.name} is too large: a whole number has at most 18 digits")
        try:
            if self.type == _TEXTS:
                if isinstance(value, str) and not self._holds_paths:
                    value = [name.strip() for name in value.split(",")]
                items = value if isinstance(value, list | tuple) else [value]
                kinds = str | Path if self._holds_paths else str | int
                if all(isinstance(item, kinds) and item != "" for item in items):
                    if self._holds_paths:
                        return tuple(map(absolute, items))
                    return tuple(printable(str(item)) for item in items)
            elif self.name == "model.name" and value not in ModelConfig.BUILT_IN:
                if own := re.fullmatch(r"(.+\.py)(?::([^\W\d]\w*))?", str(value), re.IGNORECASE):
                    return f"{absolute(own[1], tidy=True)}:{own[2] or 'build'}"
            elif self.name == "model.init_from" and isinstance(value, str | Path | int):
                # A run's name is no path, unless there is something of that name here.
                text = str(value)
                is_path = "/" in text or (text and (base / text.partition("@")[0]).exists())
                return absolute(text) if is_path else printable(text)
            elif self.name == "kmeans.init" and value not in KMeansConfig.METHODS:
                if isinstance(value, str | Path) and value != "":
                    return absolute(value)
            else:
                value = printable(value) if isinstance(value, str) else value
                whole = self.type is int and isinstance(value, float) and value.is_integer()
                annotated: Any = Annotated[self.type, self.meta]
                if whole:
                    return self.check(int(value), base)
                checked = msgspec.convert(value, annotated)
                if not isinstance(checked, float) or math.isfinite(checked):
                    return checked
        except msgspec.ValidationError:
            pass
        except (OSError, ValueError, RuntimeError):  # too long, a zero byte, or a loop of links
            raise InputError(f"{self.name}: {_shown(value)} is not a usable path") from None
        raise InputError(f"{self.name} must be {self.expects}, not {_shown(value)}")


def _is_vast(value: Any) -> bool:
    return isinstance(value, int) and abs(value) >= 10**18


def _shown(value: Any) -> str:
    try:
        return excerpt(repr(value), 200)
    except (ValueError, RecursionError):
        return "something so large"


def _walk(section: type[Section], prefix: str = "") -> Iterator[Key]:
    for field in msgspec.structs.fields(section):
        hint = field.type
        if isinstance(hint, type):
            yield from _walk(hint, f"{field.name}.")
            continue
        if get_origin(hint) is not Annotated:  # Annotated[...] | None
            hint = get_args(hint)[0]
        kind, meta = get_args(hint)
        if prefix + field.name + "." == _SETS:
            yield Key(_ANY_SET, _TEXTS, meta, (), **meta.extra)
        else:
            yield Key(prefix + field.name, kind, meta, field.default, **meta.extra)


KEYS = {key.name: key for key in _walk(Config)}


def find(name: str) -> Key:
    if name in KEYS:
        return KEYS[name]
    name = name[:200]  # finding the nearest is slow for a long one
    if name.startswith(_SETS):
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name.removeprefix(_SETS)):
            raise InputError(f"{name!r}: a set's name is a letter, then letters, digits, - or _")
        return replace(KEYS[_ANY_SET], name=name)
    same_end = [key for key in KEYS if key.endswith("." + name.rpartition(".")[2])]
    spelled_alike = difflib.get_close_matches(name, KEYS, n=1, cutoff=0.85)
    nearest = spelled_alike or same_end or difflib.get_close_matches(name, KEYS, n=1, cutoff=0.5)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else "`gputui keys` lists them all"
    raise InputError(f"unknown key {name!r}: {hint}")


def check(values: Mapping[str, Any], base: Path = Path()) -> Values:
    """Check one layer of settings."""
    return {name: find(name).check(value, base) for name, value in values.items()}


def unused(values: Values, task: Task) -> list[str]:
    return [name for name in values if not find(name).concerns(task)]


def refuse_others(values: Values, task: Task) -> None:
    """A key that would do nothing is a mistake."""
    if others := unused(values, task):
        raise InputError(f"a {TASK_NAMES[task]} run has no use for {', '.join(others)}")


def parse(assignments: Iterable[str]) -> Values:
    """Read `KEY=VALUE` words, as typed on a command line."""
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, not {_shown(assignment)}")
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
    """Later layers win. One that sets a limit, in steps or epochs, clears the other limit."""
    merged: Values = {}
    for layer in layers:
        limits = [name for name in _LIMITS if layer.get(name) is not None]
        if len(limits) > 1:
            raise InputError("set train.steps or train.epochs, not both")
        if limits:
            merged |= dict.fromkeys(_LIMITS)
        merged |= layer
    return merged


def flatten(config: Config) -> Values:
    values = {name: reduce(getattr, name.split("."), config) for name in KEYS if name != _ANY_SET}
    return values | {_SETS + name: paths for name, paths in config.data.sets.items()}


def build(values: Values) -> Config:
    """A config of these values, with the schema's defaults for the rest."""
    nested: dict[str, Any] = {}
    for name, value in values.items():
        if value or not name.startswith(_SETS):  # a set of no files is no set
            *tables, leaf = name.split(".")
            reduce(lambda table, inner: table.setdefault(inner, {}), tables, nested)[leaf] = value
    try:
        config = msgspec.convert(nested, Config)
    except msgspec.ValidationError as error:  # each value was checked, unless it is a default
        raise InputError(f"these settings lead to a default out of range: {error}") from None
    model = config.model
    if model.name == "transformer" and model.width % (2 * model.heads):
        raise InputError(
            f"model.width ({model.width}) must be a multiple of twice model.heads ({model.heads})"
        )
    if model.tie == "all" and not config.vocab.joint:
        raise InputError("model.tie=all needs one vocabulary for both sides: set vocab.joint=true")
    if config.gate.metric in ("bleu", "chrf", "ter") and not config.valid.sentences:
        raise InputError(f"gate.metric={config.gate.metric} needs valid.sentences above 0")
    return config


def differences(config: Config, values: Values) -> Values:
    """Those of `values` that `config` does not hold already."""
    current = flatten(config)
    return {name: value for name, value in values.items() if value != current.get(name, ())}


def revise(config: Config, values: Values, *, fork: bool = False) -> Config:
    """Apply changes to the config of an existing run: all of them, or none."""
    values = check(values)
    changed = [find(name) for name in differences(config, values)]
    if locked := [k for k in changed if k.when is When.FIXED and not (fork and k.forkable)]:
        advice = "fork it" if all(key.forkable for key in locked) else "start a new run"
        names = ", ".join(key.name for key in locked)
        raise InputError(f"{names} cannot change once a run is made; {advice} for that")
    return build(merge(flatten(config), values))


def needs_restart(old: Config, new: Config) -> bool:
    return any(find(name).when is When.RESTART for name in differences(old, flatten(new)))
