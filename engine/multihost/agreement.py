"""What hosts compare as they meet. Paths may differ between hosts, and so they are left out."""

import hashlib
from collections.abc import Mapping

import msgspec
import numpy as np

from gputui.engine.config import keys
from gputui.engine.files import text_to_path
from gputui.engine.io.cache import StoredFile
from gputui.engine.jobs import RunSpec

Claim = dict[str, str]

_DATA, _CODE = "the data", "the model's or the hooks' code"
_SAMPLED_BYTES = 4096
_SHOWN = 4


def of_values(values: keys.Values) -> Claim:
    def is_path(name: str, value: object) -> bool:
        listed = name.startswith(("data.", "train.hooks")) and isinstance(value, tuple)
        return listed or name == "model.init_from" or (name == "model.name" and ":" in str(value))

    return {
        name: msgspec.json.encode(value).decode()
        for name, value in values.items()
        if not is_path(name, value)
    }


def of_spec(spec: RunSpec) -> Claim:
    code = sorted((text_to_path(file).name, source) for file, source in spec.code.items())
    function = spec.config.model.name.rpartition(":")[2]
    files = {_DATA: list(map(_content, spec.stored)), _CODE: [code and function, code]}
    digests = {
        what: hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
        for what, parts in files.items()
    }
    return digests | of_values(keys.flatten(spec.config))


def differences(theirs: Mapping[str, str], ours: Claim) -> str:
    """In words, or empty. They need not claim everything."""
    names = [name for name, value in theirs.items() if ours.get(name) != value]
    if _DATA in names:
        return _DATA  # and so, most likely, every default that is sized to it
    words = [
        name if name == _CODE else f"{name} ({theirs[name]} there, {ours.get(name)} here)"
        for name in names[:_SHOWN]
    ]
    return ", ".join(words) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")


def _content(stored: StoredFile) -> str:
    """The digest of a file that is mapped in place holds its date, which copies do not share."""
    if not stored.in_place:
        return stored.digest
    content = np.memmap(text_to_path(stored.in_place), mode="r")
    sampled = content[:: max(len(content) // _SAMPLED_BYTES, 1)].tobytes()
    return f"{stored.size} {hashlib.sha256(sampled).hexdigest()}"
