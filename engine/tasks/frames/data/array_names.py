"""Decides from their names what the arrays of an .npz, or of a folder of .npy files, are for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from gputui.engine.errors import InputError
from gputui.engine.tasks.frames.config import FramesConfig
from gputui.engine.text import excerpt, listing

Part = Literal["train", "valid", "test"]

PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The words that mark an array or a folder as one part of a data set."""

_FEATURE_NAMES = ("features", "x", "data", "inputs", "images")
_LABEL_NAMES = ("labels", "y", "target", "targets", "label")
_LENGTH_NAMES = ("lengths", "length", "lens")
_WEIGHT_NAMES = ("sample_weight", "sample_weights")
_PART = "|".join(PARTS)
_IN_A_PART = re.compile(rf"(?P<a>.+)_(?P<after>{_PART})|(?P<before>{_PART})_(?P<b>.+)", re.I)

Stems = Mapping[str, str]
"""The names of one part's arrays, by what is left of each without the word for the part."""


class ArrayRoles(NamedTuple):
    """The arrays of one part, by the name that each has in a batch. A single one has ""."""

    inputs: dict[str, str]
    targets: dict[str, str]
    weights: dict[str, str]
    """By target, or under "" for all of them."""
    lengths: str | None = None

    @property
    def arrays(self) -> list[str]:
        named = [*self.inputs.values(), *self.targets.values(), *self.weights.values()]
        return [*dict.fromkeys(named), *([self.lengths] if self.lengths else [])]


def assign(
    path: Path, names: Sequence[str], section: FramesConfig, suffix: str = ""
) -> dict[Part, ArrayRoles]:
    """Returns the roles in each complete part. The first is the one to train on.

    `suffix` is what messages add to an array's name.
    """
    (main, stems), *others = split_into_parts(names, section).items()
    try:
        parts = {main: _roles(stems, section)}
    except LookupError as error:
        contents = listing([excerpt(name) + suffix for name in names]) or f"no {suffix} files"
        raise InputError(
            f"{path} has no {error.args[0]}{suffix}: it holds {contents}. Name the arrays "
            f"features{suffix} and labels{suffix} (or x and y, or data and target), or list "
            "their names in frames.inputs and frames.target"
        ) from None
    first = parts[main]
    for part, stems in others:
        try:
            roles = _roles(stems, section)
        except LookupError:
            continue
        if (set(roles.inputs), set(roles.targets)) == (set(first.inputs), set(first.targets)):
            parts[part] = roles
    return parts


def split_into_parts(names: Sequence[str], section: FramesConfig) -> dict[Part, Stems]:
    """Groups names such as `x_train` and `test_labels`. The first group is the one to train on."""
    groups: dict[Part, dict[str, str]] = {"train": {}, "test": {}, "valid": {}}
    for name in names:
        if match := _IN_A_PART.fullmatch(name):
            part = PARTS[(match["after"] or match["before"]).casefold()]
            groups[part][match["a"] or match["b"]] = name
    known = {*_FEATURE_NAMES, *_LABEL_NAMES, *map(str.casefold, section.inputs + section.target)}
    # An array such as `is_valid` or `train_index` does not make a part.
    parts: dict[Part, Stems] = {
        part: stems
        for part, stems in groups.items()
        if any(stem in known or stem[:2] in ("x_", "y_") for stem in map(str.casefold, stems))
    }
    taken = {name for stems in parts.values() for name in stems.values()}
    plain = {name: name for name in names if name not in taken}
    if set(section.inputs + section.target) & taken:
        return {"train": {name: name for name in names}}
    has_labels = _find(plain, _LABEL_NAMES) and "train" not in parts
    if not parts or has_labels or _find(plain, _FEATURE_NAMES):
        parts.pop("train", None)
        return {"train": plain, **parts}
    return parts


def find_inputs(stems: Stems, section: FramesConfig) -> dict[str, str]:
    """Returns the inputs that are named as such, which may be none. Raises LookupError."""
    return _choose(stems, section.inputs, _FEATURE_NAMES, "x_")


def assign_for_predict(
    path: Path, names: Sequence[str], section: FramesConfig, inputs: Sequence[str]
) -> tuple[Part | None, ArrayRoles]:
    """Finds a run's `inputs`, which need no labels. Of several parts, it returns which it took."""
    if len(names) == len(inputs) == 1:
        return None, ArrayRoles({inputs[0]: names[0]}, {}, {})
    parts = split_into_parts(names, section)
    order: tuple[Part, ...] = ("test", "valid", "train")
    part = next(each for each in order if each in parts)
    stems, found = parts[part], {}
    for name in inputs:
        given = [name] if name else section.inputs
        wanted = [*given, *(f"x_{each}" for each in given), *(() if name else _FEATURE_NAMES)]
        others = set(stems.values()) - {_find(stems, _LABEL_NAMES), _find(stems, _LENGTH_NAMES)}
        only = others.pop() if len(others) == len(inputs) == 1 else None
        if not (array := _find(stems, wanted) or only):
            raise InputError(
                f"{path} has no array named '{wanted[0]}', which the run takes: it holds "
                f"{listing([excerpt(each) for each in names])}"
            )
        found[name] = array
    return part if len(parts) > 1 else None, ArrayRoles(found, {}, {}, _find(stems, _LENGTH_NAMES))


def _roles(stems: Stems, section: FramesConfig) -> ArrayRoles:
    targets = _choose(stems, section.target, _LABEL_NAMES, "y_")
    lengths = _find(stems, _LENGTH_NAMES)
    weights = {
        name: found
        for name in ("", *(targets if len(targets) > 1 else ()))
        if (found := _find(stems, [f"{word}_{name}".rstrip("_") for word in _WEIGHT_NAMES]))
    }
    used = {*targets.values(), *weights.values(), lengths}
    rest = {stem: name for stem, name in stems.items() if name not in used}
    inputs = find_inputs(rest, section) or rest
    if not inputs:
        raise LookupError("features")
    # Arrays with unknown names are more likely labels than not.
    if not targets and len(rest) > 1 and not section.autoencoder:
        raise LookupError("labels" if find_inputs(rest, section) else "features")
    targets = {} if section.autoencoder else targets
    return ArrayRoles(_unname_single(inputs), _unname_single(targets), weights, lengths)


def _choose(
    stems: Stems, requested: Sequence[str], usual: Sequence[str], prefix: str
) -> dict[str, str]:
    """Returns the arrays that were requested, or the one with a usual name, or those prefixed."""
    chosen = {}
    for name in requested:
        if not (found := _find(stems, [name, prefix + name])):
            raise LookupError(excerpt(name))
        chosen[name] = found
    if not chosen and (found := _find(stems, usual)):
        return {"": found}
    return chosen or {stem[2:]: name for stem, name in stems.items() if stem[:2].lower() == prefix}


def _find(stems: Stems, wanted: Sequence[str]) -> str | None:
    folded = {stem.casefold(): name for stem, name in stems.items()}
    return next(filter(None, (stems.get(w) or folded.get(w.casefold()) for w in wanted)), None)


def _unname_single(arrays: dict[str, str]) -> dict[str, str]:
    return {"": next(iter(arrays.values()))} if len(arrays) == 1 else arrays
