"""Stores checkpoints. Each is a folder of named arrays with a manifest, written atomically."""

import contextlib
import hashlib
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gputui.engine.errors import GputuiError, InputError
from gputui.engine.files import sync, temp_sibling, write_atomically
from gputui.engine.jobs import CARRIED, Arrays, Progress, SaveRequest, Snapshot
from gputui.engine.run_spec import AnyRunSpec, RunSpec
from gputui.engine.runs import array_file

FORMAT = 2
"""The format version of a run folder and of everything in it."""
ROLLBACK_LABEL = "weights-of-step"
"""The label of a checkpoint that a rollback made starts with this."""
LOST_CARRIED = (
    "this checkpoint was kept as the best, without the state that rows carry between steps: "
    "they start afresh, so the steps from here may differ from those that first followed it"
)

_ARRAYS = "arrays.safetensors"
_FROZEN = "frozen.safetensors"
_CARRIED = "carried.safetensors"
_MANIFEST = "manifest.json"
_MISSING_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
"""Only these count as damage. Any other read error may be temporary, and the checkpoint good."""


class DamagedCheckpoint(GputuiError):
    """A checkpoint does not match its checksums."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Describes a checkpoint, and holds all of its state that is not an array."""

    format: int = 1
    kind: str
    progress: Progress
    epoch: int | None
    """The epoch that this checkpoint ends, if it ends one."""
    best: str | None
    """The name of the checkpoint that was best at the time, which may be this one."""
    spec: AnyRunSpec = msgspec.field(name="setup")
    state: dict[str, Any]
    applied: list[str]
    """The ids of commands that this state includes, and that may still be in the inbox."""
    arrays_sha256: str
    frozen_sha256: str | None = None
    carried_sha256: str | None = None
    """These two are None if there is no such file. In format 1, one file has every array."""

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each file of arrays that was saved, by the file's name."""
        files = {
            _ARRAYS: self.arrays_sha256,
            _FROZEN: self.frozen_sha256,
            _CARRIED: self.carried_sha256,
        }
        return {name: sha256 for name, sha256 in files.items() if sha256}


class _ManifestFile(msgspec.Struct):
    """The content of manifest.json: the manifest, and a checksum of its bytes."""

    sha256: str
    manifest: msgspec.Raw


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint on disk whose manifest has been read and checked."""

    path: Path
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def step(self) -> int:
        return self.manifest.progress.step

    @property
    def label(self) -> str:
        """The part of its name after the serial number and the step."""
        return "_".join(self.name.removesuffix(".rejected").split("_")[2:])

    @property
    def was_best(self) -> bool:
        """Whether it was saved as the best. If so, pruning deletes its carried state."""
        return self.manifest.best == self.name

    def load(self) -> Snapshot:
        """Read the arrays and the state. Raises DamagedCheckpoint if a checksum is wrong."""
        files: dict[str, Arrays] = {}
        for name, sha256 in self.manifest.checksums.items():
            try:
                arrays = array_file.read(self.path / name, sha256)
            except _MISSING_ERRORS:
                arrays = {} if name == _CARRIED and self.was_best else None
            if arrays is None:
                raise DamagedCheckpoint(f"checkpoint {self.name} is damaged")
            files[name] = arrays
        arrays = {name: array for content in files.values() for name, array in content.items()}
        return Snapshot(arrays, self.manifest.state, frozenset(files.get(_FROZEN, ())))

    def lost_carried(self, loaded: Snapshot) -> bool:
        """Whether the next step needs carried state that was saved, but is not in `loaded`."""
        if self.manifest.epoch is not None:  # rows start each epoch afresh
            return False
        has_carried = any(name.startswith(CARRIED) for name in loaded.arrays)
        return self.manifest.carried_sha256 is not None and not has_carried


class CheckpointStore:
    """Saves, finds and prunes a run's checkpoints, whose names start with a serial number."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def paths(self) -> list[Path]:
        """Return the folder of every checkpoint, readable or not, newest first."""
        paths = [path for path in self._path.glob("*") if re.match(r"\d+_", path.name)]
        return sorted(paths, key=_serial, reverse=True)

    def open(self, path: Path) -> Checkpoint:
        """Read a checkpoint's manifest. Raises DamagedCheckpoint if it is missing or corrupt."""
        try:
            manifest_file = msgspec.json.decode((path / _MANIFEST).read_bytes(), type=_ManifestFile)
            if _sha256(bytes(manifest_file.manifest)) == manifest_file.sha256:
                return Checkpoint(path, msgspec.json.decode(manifest_file.manifest, type=Manifest))
        except (*_MISSING_ERRORS, msgspec.DecodeError, UnicodeDecodeError):
            pass
        raise DamagedCheckpoint(f"checkpoint {path.name} is damaged")

    def readable(self) -> list[Checkpoint]:
        """Return the checkpoints with a valid manifest, newest first. Arrays are not checked."""
        while True:
            paths, checkpoints = self.paths(), []
            for path in paths:
                try:
                    checkpoints.append(self.open(path))
                except DamagedCheckpoint:
                    continue
            # If some failed and the listing has changed, the worker pruned meanwhile: try again.
            if len(checkpoints) == len(paths) or self.paths() == paths:
                return checkpoints

    def resumable(self) -> list[Checkpoint]:
        """Return the readable checkpoints that the gate did not reject, newest first."""
        return [
            checkpoint for checkpoint in self.readable() if checkpoint.manifest.kind != "rejected"
        ]

    def latest(self) -> Checkpoint | None:
        """Return the checkpoint that a resume goes on from, provided that its arrays load."""
        return next(iter(self.resumable()), None)

    def find(self, selector: str) -> Checkpoint:
        """Find a checkpoint as `load` does, without reading its arrays."""
        return _select(selector, self.readable())

    def load(self, selector: str, on_notice: Callable[[str], None]) -> tuple[Checkpoint, Snapshot]:
        """Load `latest`, `best`, `step:N`, `epoch:N`, or a checkpoint by name.

        A damaged checkpoint is reported to `on_notice`, and skipped as if it had never been
        written. Raises InputError if none matches.
        """
        damaged: set[str] = set()
        while True:
            try:
                checkpoint = _select(
                    selector, [c for c in self.readable() if c.name not in damaged]
                )
            except InputError as error:
                if not damaged:
                    raise
                raise InputError(f"checkpoint {max(damaged)} is damaged: {error}") from None
            try:
                return checkpoint, checkpoint.load()
            except DamagedCheckpoint as error:
                damaged.add(checkpoint.name)
                if checkpoint.path.exists():  # otherwise it was only pruned
                    on_notice(str(error))

    def save(
        self,
        request: SaveRequest,
        snapshot: Snapshot,
        progress: Progress,
        spec: RunSpec,
        *,
        best: str | None = None,
        applied: Sequence[str] = (),
    ) -> Checkpoint:
        """Write a checkpoint. `best` names the best one so far, unless this one replaces it."""
        serial = max(map(_serial, self.paths()), default=0) + 1
        name = "_".join(filter(None, [f"{serial:06d}", f"step{progress.step}", request.label]))
        path = self._path / (f"{name}.rejected" if request.kind == "rejected" else name)
        temp = temp_sibling(path)
        try:
            self._path.mkdir(exist_ok=True)  # a copy of the run may lack its empty folders
            temp.mkdir()
            checksums = self._write_arrays(temp, snapshot, best if request.repeats_best else None)
            manifest = Manifest(
                format=FORMAT,
                kind=request.kind,
                progress=progress,
                epoch=request.epoch,
                best=path.name if request.best else best,
                spec=spec,
                state=snapshot.state,
                applied=list(applied),
                arrays_sha256=checksums[_ARRAYS],
                frozen_sha256=checksums.get(_FROZEN),
                carried_sha256=checksums.get(_CARRIED),
            )
            body = msgspec.json.encode(manifest)
            manifest_file = _ManifestFile(_sha256(body), msgspec.Raw(body))
            write_atomically(temp / _MANIFEST, msgspec.json.encode(manifest_file))
            temp.rename(path)
        finally:
            shutil.rmtree(temp, ignore_errors=True)
        sync(self._path)
        return Checkpoint(path, manifest)

    def _write_arrays(
        self, folder: Path, snapshot: Snapshot, repeats: str | None
    ) -> dict[str, str]:
        """Write a new checkpoint's files of arrays, and return their checksums by name.

        The frozen arrays are probably the newest checkpoint's, and the others may be those of the
        checkpoint that it `repeats`.
        """
        files: dict[str, Arrays] = {_ARRAYS: {}}
        for name, array in snapshot.arrays.items():
            kept_in = _FROZEN if name in snapshot.frozen else _ARRAYS
            files.setdefault(_CARRIED if name.startswith(CARRIED) else kept_in, {})[name] = array
        if not any(array.any() for array in files.get(_CARRIED, {}).values()):
            files.pop(_CARRIED, None)  # zeros are a fresh start
        sources = {_FROZEN: next((path.name for path in self.paths()), None), _ARRAYS: repeats}
        checksums = {}
        for name, arrays in files.items():
            source, target = sources.get(name), folder / name
            linked = source and self._link(self._path / source, target, arrays)
            checksums[name] = linked or array_file.write(target, arrays)
        return checksums

    def _link(self, source: Path, target: Path, arrays: Arrays) -> str | None:
        """If the checkpoint in `source` has this very file, link to it, and return its checksum."""
        with contextlib.suppress(DamagedCheckpoint, OSError):  # not every file system has links
            sha256 = self.open(source).manifest.checksums.get(target.name)
            if sha256 and array_file.holds(source / target.name, arrays):
                target.hardlink_to(source / target.name)
                return sha256
        return None

    def prune(self, keep: int) -> list[Checkpoint]:
        """Delete the checkpoints that are no longer needed, and return the rest.

        It keeps the newest `keep` of each kind, the newest `keep` ends of epochs, and the ends of
        epochs 1, 2, 4, 8 and so on. It also keeps the checkpoint that was best at the time of each
        of those, since a run cannot go on without it. A best checkpoint keeps its carried state
        only while it is also the latest.
        """
        checkpoints = self.readable()
        groups = [
            [c for c in checkpoints if c.manifest.kind == kind]
            for kind in ("plain", "accepted", "rejected")
        ]
        groups.append([c for c in checkpoints if c.manifest.epoch is not None])
        kept_names: set[str | None] = {c.name for group in groups for c in group[:keep]}
        kept_names |= {c.name for c in checkpoints if (c.manifest.epoch or 0).bit_count() == 1}
        resumable = [c for c in checkpoints if c.manifest.kind != "rejected"]
        kept_names |= {c.manifest.best for c in resumable if c.name in kept_names}
        for checkpoint in checkpoints:
            if checkpoint.name not in kept_names:
                checkpoint.path.rename(temp_sibling(checkpoint.path))
        for checkpoint in resumable[1:]:
            if checkpoint.was_best and (carried := checkpoint.path / _CARRIED).exists():
                carried.unlink()
        for temp in self._path.glob(".*.part"):
            shutil.rmtree(temp, ignore_errors=True)
        return [c for c in checkpoints if c.name in kept_names]

    def prune_to_latest(self) -> None:
        """Delete all but the checkpoint that a resume goes on from, and the best that it names."""
        if latest := self.latest():
            for path in self.paths():
                if path.name not in (latest.name, latest.manifest.best):
                    shutil.rmtree(path.rename(temp_sibling(path)))

    def quarantine(self, path: Path) -> None:
        """Take a damaged checkpoint out of use without destroying it."""
        if path.exists():
            path.rename(path.with_name(f"damaged_{path.name}"))


def _select(selector: str, checkpoints: list[Checkpoint]) -> Checkpoint:
    usable = [checkpoint for checkpoint in checkpoints if checkpoint.manifest.kind != "rejected"]
    if not usable:
        raise InputError("the run has no checkpoint yet")
    latest = usable[0]
    validated = latest.manifest.progress.best_loss is not None
    names = {"latest": latest.name, "best": latest.manifest.best if validated else latest.name}
    for checkpoint in usable:
        for alias in _aliases(checkpoint):
            names.setdefault(alias, checkpoint.name)
    for checkpoint in checkpoints:
        if checkpoint.name == names.get(selector, selector):
            return checkpoint
    choices = ", ".join(name for name in names if name != selector)
    raise InputError(f"no checkpoint {selector!r}; kept are {choices}")


def _aliases(checkpoint: Checkpoint) -> list[str]:
    if checkpoint.label.startswith(ROLLBACK_LABEL):  # `step:N` still means the earlier checkpoint
        return []
    epoch = checkpoint.manifest.epoch
    return [f"step:{checkpoint.step}", *([] if epoch is None else [f"epoch:{epoch}"])]


def _serial(path: Path) -> int:
    return int(path.name.partition("_")[0])


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
