"""Decides when a Keras script is saved, and takes a resumed script back to that point.

A checkpoint belongs to one of the script's calls of `fit`, by their order. On a resume, the calls
just before it that trained the same model are skipped, and return their histories. Calls that
trained other models run again, unwatched, because the checkpoint does not hold those models.
"""

from __future__ import annotations

import contextlib
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import keras_checkpoint
from .checkpoints import CheckpointWriter, folder_to_load, script_name
from .keras_checkpoint import EpochState
from .session import ResumePoint, session

_MIN_SECONDS_BETWEEN_SAVES = 30.0
_MAX_SHARE_OF_TIME = 0.01
"""Epochs are also saved in case of a crash, as often as these two allow."""


class _Epoch(NamedTuple):
    state: EpochState
    step: int
    details: dict[str, Any]


class Resumer:
    """Saves and resumes the calls of `fit` in this process."""

    def __init__(self, keras: Any) -> None:
        self.first_step: int | None = None
        """The step of the checkpoint that this process resumes from, if any."""
        self._keras = keras
        self._writer = CheckpointWriter(all_ranks=False)
        self._call = self._first_call_of_model = -1
        self._model: weakref.ref[Any] | None = None
        self._histories: list[Any] = []
        """Those of the finished calls on the present model."""
        self._point: ResumePoint | None = None
        """The checkpoint to resume from, until its call has come."""
        self._saved_histories: list[Any] = []
        self._kept: _Epoch | None = None
        self._has_saved = False
        self._next_save = 0.0
        self._replaced_initial_epoch = False

    @property
    def is_before_checkpoint(self) -> bool:
        """Whether this call comes before the one that a resume goes on with."""
        return bool(self._point and self._call < self._point.details["call"])

    def skip_or_begin(self, model: Any) -> Any:
        """Count a call of `fit`. If it had finished before a resume, return its history."""
        self._call += 1
        if self._call == 0:
            self._next_save = time.monotonic() + _MIN_SECONDS_BETWEEN_SAVES
            point = session.shield(session.resume_point)()
            if point and point.details.get("keras_script") == script_name():
                self._point, self._has_saved, self.first_step = point, True, point.step
        if not self._model or self._model() is not model:
            self._model, self._first_call_of_model = weakref.ref(model), self._call
            self._histories = []
        if not (point := self._point):
            return None
        first, last = point.details["first_call_of_model"], point.details["call"]
        if self._call < first:
            _say(f"call {self._call + 1} of fit runs again: the checkpoint is of a later model")
            return None
        if self._call == last and not point.details["finished"]:
            return None
        with self._loading(point):
            folder = folder_to_load(point, 0)
            if self._call in (first, last):
                optimizers = self._call == last
                keras_checkpoint.load(self._keras, folder, model, None, optimizers=optimizers)
            if self._call == first:
                self._saved_histories = keras_checkpoint.read_state(folder)["histories"]
                _say(f"finished calls of fit are skipped, and the model is at step {point.step:,}")
            model.history = history = self._keras.callbacks.History()
            history.set_model(model)
            vars(history).update(self._saved_histories[self._call - first])
        self._histories.append(_record(history))
        self._point = None if self._call == last else point
        return history

    def prepare(self, callbacks: Any) -> None:
        """Before the callbacks begin a resumed call: keep the rows that a CSV log has."""
        for callback in callbacks.callbacks:
            if self._point and isinstance(callback, self._keras.callbacks.CSVLogger):
                callback.append = True

    def load(self, model: Any, callbacks: Any, initial_epoch: int) -> None:
        """After the callbacks have begun: go on from the checkpoint, if it is of this call."""
        point, self._point = self._point, None
        if not point:
            return
        epochs_done = point.details["epochs_done"]
        if (getattr(model, "_initial_epoch", None) or initial_epoch) >= epochs_done:
            return  # the script has resumed by itself, from a checkpoint that is no older
        with self._loading(point):
            folder = folder_to_load(point, 0)
            keras_checkpoint.load(self._keras, folder, model, callbacks, optimizers=True)
            vars(model.history).update(keras_checkpoint.read_state(folder)["histories"][-1])
        model._initial_epoch, self._replaced_initial_epoch = epochs_done, True

    def end_epoch(self, model: Any, callbacks: Any, *, epochs_done: int, keep_copy: bool) -> None:
        """Save the epoch if a save is due. Otherwise, with `keep_copy`, keep it for a stop."""
        self._kept = None
        is_due = session.stop_requested or time.monotonic() > self._next_save
        if session.rank or not (is_due or keep_copy):
            return
        epoch = self._capture(model, callbacks, epochs_done, finished=bool(model.stop_training))
        if not is_due:
            with contextlib.suppress(MemoryError):  # then it goes to the disk instead
                epoch.state.copy()
                self._kept = epoch
                return
        self._write(epoch)

    def end_fit(self, model: Any, callbacks: Any, *, save: bool) -> None:
        """Note that the call has finished. A stop after it finds only what is on the disk."""
        if save and not session.rank and (self._kept or time.monotonic() > self._next_save):
            self._write(self._capture(model, callbacks, 0, finished=True))
        self._histories.append(_record(getattr(model, "history", None)))

    def close(self, model: Any) -> None:
        """Save the last epoch of a call that has raised an exception."""
        if self._kept and session.active:
            self._write(self._kept)
        self._kept = None
        if self._replaced_initial_epoch:
            model._initial_epoch, self._replaced_initial_epoch = None, False
        missing = self._call - self._first_call_of_model + 1 - len(self._histories)
        self._histories += [_record(getattr(model, "history", None))] * missing

    def save_for_stop(self) -> None:
        if self._kept:
            self._write(self._kept)
        elif not self._has_saved:
            session.notice("no epoch has finished yet, so there is nothing to save")

    def _capture(self, model: Any, callbacks: Any, epochs_done: int, *, finished: bool) -> _Epoch:
        histories = [*self._histories, _record(getattr(model, "history", None))]
        details = {
            "keras_script": script_name(),
            "call": self._call,
            "first_call_of_model": self._first_call_of_model,
            "epochs_done": epochs_done,
            "finished": finished and not epochs_done,
        }
        if finished and epochs_done:  # no more epochs, but the callbacks' last word is to come
            details["epochs_done"] = callbacks.params.get("epochs") or epochs_done
        return _Epoch(EpochState(self._keras, model, callbacks, histories), session.step, details)

    def _write(self, epoch: _Epoch) -> None:
        began, self._kept, self._has_saved = time.monotonic(), None, True
        try:
            self._writer.write(epoch.state.write, step=epoch.step, **epoch.details)
        except OSError as error:
            session.notice(f"cannot save the epoch that ended at step {epoch.step:,}: {error}")
        now = time.monotonic()
        self._next_save = now + max(_MIN_SECONDS_BETWEEN_SAVES, (now - began) / _MAX_SHARE_OF_TIME)

    @contextlib.contextmanager
    def _loading(self, point: ResumePoint) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise RuntimeError(
                f"gputui cannot resume from its checkpoint of step {point.step:,}: {error}. "
                "Undo any change to the model, or start a new run"
            ) from error


def _record(history: Any) -> dict[str, Any]:
    figures = getattr(history, "history", {})
    return {
        "epoch": list(getattr(history, "epoch", ())),
        "history": {name: list(values) for name, values in figures.items()},
        "params": getattr(history, "params", None),
    }


def _say(text: str) -> None:
    """The agent has not connected yet, so this goes to the script's output."""
    print(f"gputui: {text}", file=sys.stderr)
