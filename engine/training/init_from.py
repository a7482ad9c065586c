"""`model.init_from`: reading the weights that a new run starts from."""

import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy

from gputui.engine.config import keys
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import StoredFile
from gputui.engine.io.tables.arrays import check_member
from gputui.engine.io.tables.table import Source
from gputui.engine.jobs import KERAS_FILES, WEIGHTS, Arrays, RunSpec
from gputui.engine.runs.folder import RunFolder

_WHAT = "the first weights"
_NOT_INHERITED = ("model.init_", "model.dropout", "model.training")


@dataclass(frozen=True)
class Inheritance:
    weights: StoredFile | None = None
    values: keys.Values = field(default_factory=dict)
    """Defaults for the new run, so that its model has the same shape."""
    spec: RunSpec | None = None
    """Of the run that they come from, if they come from one."""


def inherit(chosen: keys.Values, task: keys.Task) -> Inheritance:
    source = chosen.get("model.init_from")
    if not source:
        return Inheritance()
    path = text_to_path(source)
    with wrap_os_errors("cannot read model.init_from"):
        if source.lower().endswith(KERAS_FILES):
            if task != "frames" and ":" not in chosen.get("model.name", ""):
                raise InputError(f"{path.name} holds a Keras model: name yours with model.name")
            return Inheritance(cache.store(_WHAT, [path.read_bytes()]))
        if path.is_file() or path.suffix.lower() in (".npz", ".safetensors"):
            return Inheritance(store_weights(_read(path)))

    folder, wanted = RunFolder.find_with_checkpoint(source)
    found, snapshot = folder.checkpoints.load(wanted, lambda _: None)
    spec = found.manifest.spec
    if spec.task != task:
        kinds = keys.TASK_NAMES
        raise InputError(f"{folder.name} is a {kinds[spec.task]} run, and this a {kinds[task]} run")
    values = {
        key: value
        for key, value in keys.flatten(spec.config).items()
        if key.startswith(("model.", "vocab.", "frames.standardise"))
        and not key.startswith(_NOT_INHERITED)
        and keys.find(key).concerns(task)
    }
    if task == "translation":
        if changed := [key for key in keys.differences(spec.config, chosen) if "vocab." in key]:
            raise InputError(
                f"{', '.join(changed)}: the weights of {folder.name} go with its vocabulary. "
                "`gputui fork` can rebuild that"
            )
        folder.offer_data(spec.data)
    return Inheritance(store_weights(snapshot.arrays), values, spec)


def store_weights(arrays: Arrays) -> StoredFile:
    weights = {
        name: np.asarray(a, order="C") for name, a in arrays.items() if name.startswith(WEIGHTS)
    }
    return cache.store(_WHAT, [safetensors.numpy.save(weights)])


def _read(path: Path) -> Arrays:
    """As `export --weights` writes them, or as a checkpoint holds them."""
    path.stat()
    try:
        if zipfile.is_zipfile(path):
            with np.load(path, allow_pickle=False) as archive:
                for member in archive.zip.infolist():
                    check_member(Source(path, path), member)
                arrays = dict(archive)
        else:
            arrays = safetensors.numpy.load_file(path)
        if any(np.asarray(array).dtype.kind not in "fiub" for array in arrays.values()):
            raise ValueError
    except (
        *(ValueError, TypeError, EOFError, MemoryError, zlib.error),
        *(zipfile.BadZipFile, safetensors.SafetensorError),
    ):
        raise InputError(
            f"{path} is not a file of named weights: give .npz, .safetensors, .keras or .weights.h5"
        ) from None
    if any(name.startswith(WEIGHTS) for name in arrays):
        return arrays
    return {WEIGHTS + name: array for name, array in arrays.items()}
