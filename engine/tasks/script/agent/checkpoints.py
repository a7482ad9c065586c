"""Writes checkpoints into the run's folder, for scripts that have no place of their own for them.

A checkpoint is a fresh folder, which holds a folder for each rank. The worker hears of it only
once every rank has written its part, so a failure or a crash leaves the earlier one in force.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .channel import FOLDER_VARIABLE
from .session import ResumePoint, session

_POLL_SECONDS = 0.02
_OTHER_RANKS_SECONDS = 600.0


class CheckpointWriter:
    """Writes the checkpoints of one rank."""

    def __init__(self, *, all_ranks: bool) -> None:
        """With `all_ranks`, every rank must make the same calls. Otherwise only rank 0 writes."""
        self._all_ranks = all_ranks
        self._count = 0
        self._previous: Path | None = None

    def write(self, save: Callable[[Path], object], *, step: int, **details: Any) -> None:
        """Have `save` fill this rank's folder, and report the checkpoint. Errors are passed on."""
        self._count += 1
        checkpoint = Path(session.checkpoint_folder, f"step-{step}-{_start_id()}-{self._count}")
        own = checkpoint / f"rank-{session.rank}"
        unfinished = own.with_suffix(".unfinished")
        try:
            unfinished.mkdir(parents=True)
            save(unfinished)
            _sync(unfinished)
            unfinished.rename(own)
        except Exception as error:
            shutil.rmtree(unfinished, ignore_errors=True)
            with contextlib.suppress(OSError):
                own.with_suffix(".failed").write_text(f"{type(error).__name__}: {error}")
            raise
        if session.rank == 0:
            if self._all_ranks:
                _wait_for_ranks(checkpoint)
            session.saved(str(checkpoint), step=step, **details)
            self._remove_older(checkpoint)

    def _remove_older(self, newest: Path) -> None:
        """The one before stays, because the worker may die before it has recorded the newest."""
        point = session.resume_point()
        kept = {newest, self._previous or (point and Path(point.path))}
        for other in newest.parent.glob("step-*"):
            start, count = other.name.split("-")[-2:]
            begun_by_a_faster_rank = start == _start_id() and int(count) > self._count
            if other not in kept and not begun_by_a_faster_rank:
                shutil.rmtree(other, ignore_errors=True)
        self._previous = newest


def folder_to_load(point: ResumePoint, rank: int) -> Path:
    """Return the rank's own part of a checkpoint, or that of rank 0 if it wrote nothing."""
    own = Path(point.path, f"rank-{rank}")
    return own if own.is_dir() and any(own.iterdir()) else own.with_name("rank-0")


def script_name() -> str:
    """Return a name that tells this script's checkpoints from another's in the same command."""
    return ascii(os.path.basename(sys.argv[0]))


def _start_id() -> str:
    """Return a word that all ranks of this start share, and that no earlier start had."""
    link = os.path.join(os.environ[FOLDER_VARIABLE], "start-id")
    with contextlib.suppress(FileExistsError):
        os.symlink(os.urandom(4).hex(), link)
    return os.readlink(link)


def _sync(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        with contextlib.suppress(OSError):  # not every kind of file can be synced
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _wait_for_ranks(checkpoint: Path) -> None:
    deadline = time.monotonic() + _OTHER_RANKS_SECONDS
    for rank in range(1, session.ranks):
        part = checkpoint / f"rank-{rank}"
        while not part.exists():
            if part.with_suffix(".failed").exists():
                time.sleep(_POLL_SECONDS)  # for the text, which follows the file's creation
                raise RuntimeError(f"on rank {rank}, {part.with_suffix('.failed').read_text()}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"rank {rank} did not save in {_OTHER_RANKS_SECONDS:g} s")
            time.sleep(_POLL_SECONDS)
