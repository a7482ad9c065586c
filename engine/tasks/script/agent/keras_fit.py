"""Turns the batches and epochs of one call of Keras's `fit` into the session's steps."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from . import keras_step
from .keras_figures import FigureReader
from .keras_resume import Resumer
from .keras_state import KerasWeights, is_sharded
from .manual import place
from .session import Figures, session

_SHORT_EPOCH_SECONDS = 1.0
"""A stop lets so short an epoch finish, which costs less than a copy at the end of each."""
_KERAS_2 = "this needs Keras 3, and the script uses Keras 2"
_SHARDED = "the model's weights are sharded over several devices"
_NEW_MODEL = "the script has gone on to another model or optimiser, on several ranks"
_OUTSIDE_FIT = "the script is not in model.fit"


class Fit:
    """One call of `fit`. A step is an update of the weights, which may take several batches."""

    def __init__(
        self, keras: Any, model: Any, resumer: Resumer | None, initial_epoch: int, *, is_new: bool
    ) -> None:
        """`is_new` says that an earlier call trained another model, or with another optimiser."""
        self.callbacks: Any = None
        self._keras, self._model, self._resumer = keras, model, resumer
        self._initial_epoch, self._is_new = initial_epoch, is_new
        self._saves = False
        self._reader = FigureReader()
        self._per_step = self._per_execution = 1
        self._accumulated = 0
        """The batches whose gradients await the next update."""
        self._first_batch = self._batches_in_epoch = self._step_before = 0
        self._epoch_began = 0.0
        self._finishes_epoch = False

    def begin(self, callbacks: Any, begin_callbacks: Callable[[], object]) -> None:
        """Start the script's callbacks, load the checkpoint on a resume, and join the run."""
        self.callbacks = callbacks
        if self._resumer:
            session.shield(self._resumer.prepare)(callbacks)
        begin_callbacks()
        if self._resumer:
            self._resumer.load(self._model, callbacks, self._initial_epoch)
        session.shield(self._connect)()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        epochs = self.callbacks.params.get("epochs")
        batches = self.callbacks.params.get("steps") or self._batches_in_epoch
        total = None
        if batches and epochs:
            total = (
                session.step + (self._accumulated + (epochs - epoch) * batches) // self._per_step
            )
        session.describe(epoch=epoch + 1, total_epochs=epochs, total_steps=total)
        self._batches_in_epoch, self._epoch_began = 0, time.perf_counter()
        self._reader.begin_epoch()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._first_batch = batch
        if self._accumulated < self._per_execution:
            session.begin_step()
        if session.stop_requested and not session.script_saves and not self._finishes_epoch:
            self._stop()
        if self._resumer:
            keras_step.configure(self._model, session.lr_scale, session.measures_updates)
        self._step_before = session.step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        count, length = self._per_execution, self.callbacks.params.get("steps")
        count = max(1, min(count, length - self._first_batch)) if length else count
        if not self._batches_in_epoch and self._model.built:  # the first batch may have built it
            session.describe(parameters=self._model.count_params() or None)
        self._batches_in_epoch += count
        if session.step != self._step_before:  # its `train_step` uses an optimiser of PyTorch's
            return
        steps, self._accumulated = divmod(self._accumulated + count, self._per_step)
        self._reader.add(keras_step.take_execution(), logs, count)
        if not steps:
            return
        figures = self._reader.take_step(is_undone=session.will_restore)
        # Only the last batch of an execution has figures. Those after a restore would be stale.
        is_stale = steps > 1 and session.will_restore
        for _ in range(steps - 1):
            session.end_step(Figures({}))
        session.end_step(Figures({}) if is_stale else figures)

    def on_epoch_end(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        scores = {
            name: value
            for name, value in (logs or {}).items()
            if name.startswith("val_") and isinstance(value, (int, float))
        }
        session.flush()
        if scores:
            session.log(scores, validation=True)
        seconds = time.perf_counter() - self._epoch_began
        if not self._accumulated:
            session.begin_step()  # to hear of a stop now, when it loses nothing
        if not (self._saves and self._resumer and session.active):
            return
        self._finishes_epoch = session.ranks == 1 and seconds < _SHORT_EPOCH_SECONDS
        self._resumer.end_epoch(
            self._model,
            self.callbacks,
            epochs_done=epoch + 1,
            keep_copy=not self._finishes_epoch,
        )
        if session.stop_requested:
            self._stop()

    def finish(self) -> None:
        """`fit` has returned."""
        if self._resumer:
            self._resumer.end_fit(self._model, self.callbacks, save=self._saves and session.active)
        if session.stop_requested and not session.script_saves:
            self._stop()

    def close(self) -> None:
        """`fit` has returned or raised."""
        session.flush()
        if self._resumer:
            self._resumer.close(self._model)
        if self._saves:
            session.describe(controls={"resume": _OUTSIDE_FIT})

    def _connect(self) -> None:
        if self._is_new and session.ranks == 1:
            session.leave()  # the guard and the gate must not compare one model with another
        rank, ranks, local_ranks = place()
        step = None
        if self._resumer:  # the worker may have counted the printed steps of a repeated call
            step, self._resumer.first_step = self._resumer.first_step, None
        if not session.connect(rank=rank, ranks=ranks, local_ranks=local_ranks, step=step):
            return
        model, obstacle = self._model, ""
        if self._resumer:
            optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
            self._per_execution = int(model.steps_per_execution)
            self._per_step = getattr(optimizer, "gradient_accumulation_steps", None) or 1
            if self._per_step > 1:
                done = getattr(optimizer, "_iterations", optimizer.iterations)
                self._accumulated = int(done.numpy()) % self._per_step
            obstacle = _SHARDED if is_sharded(self._keras) else ""
        else:
            self._per_execution = int(model._steps_per_execution.numpy())
            obstacle = _KERAS_2
        controls = {
            "learning_rate": "" if self._resumer else _KERAS_2,
            "rollback": obstacle or (_NEW_MODEL if self._is_new and session.weights else ""),
        }
        if session.weights is None:
            session.weights = KerasWeights(self._keras, model)
        if not session.script_saves:
            self._saves = not obstacle
            session.describe(controls={"resume": obstacle}, resumes_from="epoch")
        session.describe(framework="Keras", controls=controls)
        if self._per_execution > 1:
            self._reader.notice_once(
                f"with steps_per_execution={self._per_execution}, gputui sees the figures of one "
                f"batch in {self._per_execution}, and acts between executions"
            )

    def _stop(self) -> None:
        if self._resumer:
            self._resumer.save_for_stop()
        session.stop_here()
