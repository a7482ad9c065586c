"""Reads the weights that `model.init_from` names, for a new run to start from."""

import os
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from gputui.engine.config import keys
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import StoredFile
from gputui.engine.io.source_file import Source
from gputui.engine.io.tables.arrays import check_member
from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.run_spec import AnyRunSpec
from gputui.engine.runs.folder import RunFolder

if TYPE_CHECKING:
    from gputui.engine.tasks.spec import AnyTask
    from gputui.engine.training.tf.task_spec import KerasTaskSpec

KERAS_FILES = (".weights.h5", ".keras")
"""The endings of files whose weights only Keras can match to a model."""

_WHAT = "the first weights"
_NOT_INHERITED = ("model.init_", "model.dropout", "model.training")


@dataclass(frozen=True)
class InitialWeights:
    """The weights that `model.init_from` names. The fields are empty if the key is not set."""

    weights: StoredFile | None = None
    values: keys.Values = field(default_factory=dict)
    """Defaults for the new run, which give its model the same shape."""
    spec: AnyRunSpec | None = None
    folder: RunFolder | None = None
    """The run that the weights come from, if they do not come from a file."""


def read_initial_weights(values: keys.Values, task: "KerasTaskSpec[Any, Any]") -> InitialWeights:
    """Copy the weights that `model.init_from` names into the cache."""
    source = values.get("model.init_from")
    if not source:
        return InitialWeights()
    path = text_to_path(source)
    with wrap_os_errors("cannot read model.init_from"):
        if source.lower().endswith(KERAS_FILES):
            if not task.loads_keras_files and ":" not in values.get("model.name", ""):
                raise InputError(f"{path.name} holds a Keras model: name yours with model.name")
            return InitialWeights(cache.store(_WHAT, [path.read_bytes()]))
        if _is_file(source):
            return InitialWeights(store_weights(_read(path)))

    folder, name = RunFolder.find_with_checkpoint(source)
    checkpoint, snapshot = folder.checkpoints.load(name, lambda _: None)
    spec = checkpoint.manifest.spec
    if spec.task is not task:
        raise InputError(
            f"{folder.name} is a {spec.task.traits.title} run, and this a {task.traits.title} run"
        )
    inherited = {
        key: value
        for key, value in keys.flatten(spec.config).items()
        if key.startswith(task.inherited_keys)
        and not key.startswith(_NOT_INHERITED)
        and keys.accepts(task, key)
    }
    return InitialWeights(store_weights(snapshot.arrays), inherited, spec, folder)


def source_task(values: keys.Values) -> "AnyTask | None":
    """Return the task of the run that `model.init_from` names, if it names a run."""
    source = values.get("model.init_from")
    if not source or _is_file(source):
        return None
    return RunFolder.find_with_checkpoint(source)[0].first_spec().task


def _is_file(source: str) -> bool:
    suffixes = (*KERAS_FILES, ".npz", ".safetensors")
    return source.lower().endswith(suffixes) or os.path.isfile(text_to_path(source))


def store_weights(arrays: Arrays) -> StoredFile:
    """Put the model's weights among these arrays into the cache, as a safetensors file."""
    weights = {
        name: np.asarray(a, order="C") for name, a in arrays.items() if name.startswith(WEIGHTS)
    }
    return cache.store(_WHAT, [safetensors.numpy.save(weights)])


def _read(path: Path) -> Arrays:
    """Read weights by name, as `export --weights` writes them or as a checkpoint holds them."""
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
        ValueError,
        TypeError,
        EOFError,
        MemoryError,
        zlib.error,
        zipfile.BadZipFile,
        safetensors.SafetensorError,
    ):
        raise InputError(
            f"{path} is not a file of named weights: give .npz, .safetensors, .keras or .weights.h5"
        ) from None
    if any(name.startswith(WEIGHTS) for name in arrays):
        return arrays
    return {WEIGHTS + name: array for name, array in arrays.items()}
