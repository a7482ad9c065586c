"""Checks that hosts agree on a run's settings, data and code. Their paths may differ."""

import hashlib
from collections.abc import Mapping

import msgspec
import numpy as np

from gputui.engine.config import keys
from gputui.engine.files import text_to_path
from gputui.engine.io.cache import StoredFile
from gputui.engine.run_spec import AnyRunSpec

Fingerprint = dict[str, str]
"""Maps each config key to its value as JSON, and the data and the code each to a digest."""

_DATA, _CODE = "the data", "the model's or the hooks' code"
_SAMPLED_BYTES = 4096
_MAX_LISTED = 4


def of_values(values: keys.Values) -> Fingerprint:
    """Fingerprint some settings, leaving out those that are paths."""

    def is_path(name: str, value: object) -> bool:
        listed = name.startswith(("data.", "train.hooks")) and isinstance(value, tuple)
        may_be_path = name in ("model.name", "model.base", "tokenizer.name", "tokenizer.template")
        return listed or name == "model.init_from" or (may_be_path and str(value).startswith("/"))

    return {
        name: msgspec.json.encode(value).decode()
        for name, value in values.items()
        if not is_path(name, value)
    }


def of_spec(spec: AnyRunSpec) -> Fingerprint:
    """Fingerprint a whole run: its settings, its data and the user's code."""
    code = sorted((text_to_path(file).name, source) for file, source in spec.code.items())
    function = spec.config.model.name.rpartition(":")[2]
    files = {_DATA: list(map(_content_digest, spec.stored)), _CODE: [code and function, code]}
    digests = {
        what: hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
        for what, parts in files.items()
    }
    return digests | of_values(keys.flatten(spec.config))


def differences(theirs: Mapping[str, str], ours: Fingerprint) -> str:
    """Describe where `theirs` differs, or return an empty string. It need not have every key."""
    names = [name for name, value in theirs.items() if ours.get(name) != value]
    if _DATA in names:
        return _DATA  # defaults that depend on the data probably differ too, so name only the cause
    words = [
        name if name == _CODE else f"{name} ({theirs[name]} there, {ours.get(name)} here)"
        for name in names[:_MAX_LISTED]
    ]
    return ", ".join(words) + (
        f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    )


def _content_digest(stored: StoredFile) -> str:
    """Return a digest that is the same for every copy of a file.

    A file that is mapped in place is sampled, since its stored digest includes its date.
    """
    if not stored.in_place:
        return stored.digest
    content = np.memmap(text_to_path(stored.in_place), mode="r")
    sampled = content[:: max(len(content) // _SAMPLED_BYTES, 1)].tobytes()
    return f"{stored.size} {hashlib.sha256(sampled).hexdigest()}"
