"""Checkpoints: folders of named arrays with a manifest, which appear whole or not at all."""

import hashlib
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from gputui.engine.errors import GputuiError, InputError
from gputui.engine.files import sync, temp_sibling, write_atomically
from gputui.engine.jobs import Progress, SaveRequest, Snapshot
from gputui.engine.run_spec import AnyRunSpec, RunSpec

FORMAT = 1
"""The version of a run folder and of all that is in it."""
ROLLBACK_LABEL = "weights-of-step"
"""How the label starts of a checkpoint that `rollback` made."""

_ARRAYS = "arrays.safetensors"
_MANIFEST = "manifest.json"
_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
"""Any other failure to read may pass, and must not get a good checkpoint set aside."""


class DamagedCheckpoint(GputuiError):
    """A checkpoint does not match its checksums."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    kind: str
    progress: Progress
    epoch: int | None
    """The epoch that this checkpoint ends, if it ends one."""
    best: str | None
    """The name of the checkpoint that was best at the time: perhaps this one."""
    spec: AnyRunSpec = msgspec.field(name="setup")
    state: dict[str, Any]
    applied: list[str]
    """Ids of commands that this state includes, and that may still be in the inbox."""
    arrays_sha256: str


class _Sealed(msgspec.Struct):
    sha256: str
    manifest: msgspec.Raw


@dataclass(frozen=True)
class Checkpoint:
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
        """What its name says after the serial number and the step."""
        return "_".join(self.name.removesuffix(".rejected").split("_")[2:])

    def load(self) -> Snapshot:
        try:
            content = (self.path / _ARRAYS).read_bytes()
        except _MISSING:
            content = b""
        if _sha256(content) != self.manifest.arrays_sha256:
            raise DamagedCheckpoint(f"checkpoint {self.name} is damaged")
        return Snapshot(safetensors.numpy.load(content), self.manifest.state)


class CheckpointStore:
    """A run's checkpoints. Names start with a serial number, so the newest is the last made."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def paths(self) -> list[Path]:
        """Newest first, readable or not."""
        found = [path for path in self._path.glob("*") if re.match(r"\d+_", path.name)]
        return sorted(found, key=_serial, reverse=True)

    def open(self, path: Path) -> Checkpoint:
        try:
            sealed = msgspec.json.decode((path / _MANIFEST).read_bytes(), type=_Sealed)
            if _sha256(bytes(sealed.manifest)) == sealed.sha256:
                return Checkpoint(path, msgspec.json.decode(sealed.manifest, type=Manifest))
        except (*_MISSING, msgspec.DecodeError, UnicodeDecodeError):
            pass
        raise DamagedCheckpoint(f"checkpoint {path.name} is damaged")

    def readable(self) -> list[Checkpoint]:
        """Those with a sound manifest, newest first. Their arrays are checked on loading."""
        while True:
            paths, found = self.paths(), []
            for path in paths:
                try:
                    found.append(self.open(path))
                except DamagedCheckpoint:
                    continue
            if len(found) == len(paths) or self.paths() == paths:  # or the worker pruned meanwhile
                return found

    def resumable(self) -> list[Checkpoint]:
        return [found for found in self.readable() if found.manifest.kind != "rejected"]

    def latest(self) -> Checkpoint | None:
        """The one that a resume goes on from, if its arrays are sound too."""
        return next(iter(self.resumable()), None)

    def load(self, wanted: str, tell: Callable[[str], None]) -> tuple[Checkpoint, Snapshot]:
        """Read `latest`, `best`, `step:N`, `epoch:N`, or a checkpoint by name.

        A damaged one is passed over, as if it had never been written, and `tell` is told.
        """
        damaged: set[str] = set()
        while True:
            try:
                found = _pick(wanted, [c for c in self.readable() if c.name not in damaged])
            except InputError as error:
                if not damaged:
                    raise
                raise InputError(f"checkpoint {max(damaged)} is damaged: {error}") from None
            try:
                return found, found.load()
            except DamagedCheckpoint as error:
                damaged.add(found.name)
                if found.path.exists():  # and was not just pruned
                    tell(str(error))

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
        serial = max(map(_serial, self.paths()), default=0) + 1
        name = "_".join(filter(None, [f"{serial:06d}", f"step{progress.step}", request.label]))
        path = self._path / (f"{name}.rejected" if request.kind == "rejected" else name)
        arrays = {key: np.asarray(array, order="C") for key, array in snapshot.arrays.items()}
        content = safetensors.numpy.save(arrays)
        manifest = Manifest(
            kind=request.kind,
            progress=progress,
            epoch=request.epoch,
            best=path.name if request.best else best,
            spec=spec,
            state=snapshot.state,
            applied=list(applied),
            arrays_sha256=_sha256(content),
        )
        body = msgspec.json.encode(manifest)
        part = temp_sibling(path)
        try:
            self._path.mkdir(exist_ok=True)  # a copy of the run may lack its empty folders
            part.mkdir()
            write_atomically(part / _ARRAYS, content)
            sealed = _Sealed(_sha256(body), msgspec.Raw(body))
            write_atomically(part / _MANIFEST, msgspec.json.encode(sealed))
            part.rename(path)
        finally:
            shutil.rmtree(part, ignore_errors=True)
        sync(self._path)
        return Checkpoint(path, manifest)

    def prune(self, keep: int) -> list[Checkpoint]:
        """Delete all but the checkpoints that the policy keeps, and return those.

        Kept are the newest `keep` of each kind and of epochs' ends, the ends of epochs 1, 2, 4, 8
        and so on, and whichever was best at the time of each, without which it could not go on.
        """
        kept = self.readable()
        groups = [
            [c for c in kept if c.manifest.kind == kind]
            for kind in ("plain", "accepted", "rejected")
        ]
        groups.append([c for c in kept if c.manifest.epoch is not None])
        wanted: set[str | None] = {c.name for group in groups for c in group[:keep]}
        wanted |= {c.name for c in kept if (c.manifest.epoch or 0).bit_count() == 1}
        resumable = [c for c in kept if c.manifest.kind != "rejected"]
        wanted |= {c.manifest.best for c in resumable if c.name in wanted}
        for checkpoint in kept:
            if checkpoint.name not in wanted:
                checkpoint.path.rename(temp_sibling(checkpoint.path))
        for part in self._path.glob(".*.part"):
            shutil.rmtree(part, ignore_errors=True)
        return [c for c in kept if c.name in wanted]

    def quarantine(self, path: Path) -> None:
        """Take a damaged checkpoint out of use without destroying it."""
        if path.exists():
            path.rename(path.with_name(f"damaged_{path.name}"))


def _pick(wanted: str, kept: list[Checkpoint]) -> Checkpoint:
    usable = [found for found in kept if found.manifest.kind != "rejected"]
    if not usable:
        raise InputError("the run has no checkpoint yet")
    latest = usable[0]
    validated = latest.manifest.progress.best_loss is not None
    names = {"latest": latest.name, "best": latest.manifest.best if validated else latest.name}
    for found in usable:
        for alias in _aliases(found):
            names.setdefault(alias, found.name)
    for found in kept:
        if found.name == names.get(wanted, wanted):
            return found
    offer = ", ".join(name for name in names if name != wanted)
    raise InputError(f"no checkpoint {wanted!r}; kept are {offer}")


def _aliases(checkpoint: Checkpoint) -> list[str]:
    if checkpoint.label.startswith(ROLLBACK_LABEL):  # its step still names what was there before
        return []
    epoch = checkpoint.manifest.epoch
    return [f"step:{checkpoint.step}", *([] if epoch is None else [f"epoch:{epoch}"])]


def _serial(path: Path) -> int:
    return int(path.name.partition("_")[0])


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
