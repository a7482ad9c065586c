"""What the agent does in the course of one Lightning `fit`: it reports, saves, and resumes."""

from __future__ import annotations

import functools
import math
import os
import re
import signal
import threading
import time
from collections.abc import Mapping
from typing import Any

from . import pytorch
from .lightning_position import Position
from .session import session
from .training_call import TrainingCall

_IN_EACH_STEP = re.compile(
    r"(train(ing)?[_/ ])?(loss|lr|learning_rate|grad_norm)(_step)?|step|epoch"
)
_DEVICE_READ_SECONDS = 5.0


class Fit:
    """One call of `fit` on one rank. It stops just before a batch or an epoch, or at its end."""

    def __init__(self, trainer: Any, call: TrainingCall) -> None:
        self.call = call
        self._trainer = trainer
        self._position = Position(trainer)
        self._resuming = call.resume_point.details if call.resume_point else None
        """The details of the checkpoint, until the first batch after it."""
        self._has_position = False

    @property
    def fetcher(self) -> Any:
        """Lightning's iterator over the training batches."""
        return self._trainer.fit_loop._data_fetcher

    def begin(self, loop: Any) -> None:
        """Connect. The checkpoint is loaded by now, and the sanity check is over."""
        trainer = self._trainer
        self.call.begin(trainer.lightning_module, trainer.global_step)
        if self._resuming:
            self._has_position = self._position.load()
            # The callback that changes this does so only at the start of an epoch.
            trainer.accumulate_grad_batches = self._resuming["accumulate"]

    def before_iterator(self, fetcher: Any) -> None:
        if fetcher is self.fetcher:
            self._position.mark("iterator")

    def before_epoch(self, loop: Any) -> None:
        if self._resuming and self._resuming["stopped_before"] == "epoch":
            self._end_resume()
        if self.call.must_stop:
            self._stop("epoch")
        trainer = self._trainer
        # With manual optimisation, a batch may make any number of steps.
        is_automatic = trainer.lightning_module.automatic_optimization
        total = trainer.estimated_stepping_batches if is_automatic else -1
        self.call.describe_progress(
            steps_left=int(total) - trainer.global_step if 0 <= total < math.inf else None,
            epoch=trainer.current_epoch + 1,
            total_epochs=trainer.max_epochs if trainer.max_epochs >= 0 else None,
        )

    def rewind_data(self) -> bool:
        """On a resume, prepare to make the epoch's order again. Returns whether to do that."""
        if not self._resuming:
            return False
        if not self._has_position:
            session.notice("the checkpoint's random state is lost: this epoch is shuffled anew")
            return False
        if self._batches_done >= self._trainer.num_training_batches:
            self.fetcher.done = True
            return False
        if self._position.loaders_keep_state:
            return False
        self._position.restore("iterator" if self._batches_done else "checkpoint")
        return True

    def prepare_skip(self) -> int:
        """With the epoch's iterator made again, return how many of its batches to skip."""
        if done := self._batches_done:
            session.notice(f"reading past the batches of this epoch that are done: {done:,}")
            self._position.restore("first batch")
        else:
            self._has_position = False  # the checkpoint's state has been used
        return done

    def before_first_batch(self) -> None:
        if self._resuming:
            self._end_resume()
        if not self._batches_done or not self._has_position:
            self._position.mark("first batch")

    def before_batch(self, loop: Any, *fetcher: Any) -> None:
        trainer = self._trainer
        done, accumulate = self._batches_done, trainer.accumulate_grad_batches
        if done % accumulate:
            return
        if self.call.must_stop:
            self._stop("batch")
        if trainer.lightning_module.automatic_optimization:
            # Lightning divides each loss by `accumulate`, even in an epoch's shorter last step.
            batches = min(accumulate, max(trainer.num_training_batches - done, 1))
            pytorch.sum_losses(accumulate / batches)

    def after_training(self, loop: Any) -> None:
        if self._resuming and self._position.load():  # nothing was left to train
            self._position.restore("checkpoint")
        session.begin_step()  # learns of a stop that came during the last step or validation
        if self.call.must_stop:
            self._stop("end")

    def after_checkpoint(self, callback: Any, trainer: Any, filepath: Any) -> None:
        """Report what a `ModelCheckpoint` has saved, if it is whole and training can go on."""
        is_whole = not callback.save_weights_only and not self._writes_in_background
        if is_whole and trainer is self._trainer and session.active:
            self._report(str(filepath))

    @property
    def _batches_done(self) -> int:
        return int(self._trainer.fit_loop.epoch_loop.batch_progress.current.ready)

    @property
    def _writes_in_background(self) -> bool:
        return type(self._trainer.strategy.checkpoint_io).__name__ == "AsyncCheckpointIO"

    def _end_resume(self) -> None:
        assert self._resuming
        if self._has_position:
            self._position.restore("checkpoint")
        if self._resuming["stopped_before"]:
            # Nothing was half done. Left to itself, Lightning would make up for what it takes to
            # be unfinished, and skip this epoch's step of `ReduceLROnPlateau`.
            fit_loop = self._trainer.fit_loop
            fit_loop.epoch_loop.restarting = fit_loop._restarting = False
            for loop in (fit_loop, fit_loop.epoch_loop):
                if hasattr(loop, "on_iteration_done"):
                    loop.on_iteration_done()
        self._resuming = None

    def _stop(self, before: str) -> None:
        self.call.stop(functools.partial(self._save_for_stop, before))

    def _save_for_stop(self, before: str) -> None:
        if threading.current_thread() is threading.main_thread():
            # Lightning's handler would start a broadcast, which the other ranks may never join.
            signal.signal(signal.SIGTERM, lambda *_: None)
        own = os.path.join(session.checkpoint_folder, f"stop-{session.step}-before-{before}")
        path = os.path.join(own, "lightning.ckpt")
        self._trainer.save_checkpoint(path, weights_only=False)
        if self._writes_in_background:
            self._trainer.strategy.checkpoint_io.teardown()  # waits for it
        self._report(path, own, before)

    def _report(self, path: str, own: str | None = None, stopped_before: str = "") -> None:
        trainer = self._trainer
        self._position.save()
        if os.path.exists(path):  # and not in a cloud's store
            self.call.report(
                path,
                trainer.global_step,
                own,
                stopped_before=stopped_before,
                finished=stopped_before == "end" or bool(trainer.should_stop),
                accumulate=trainer.accumulate_grad_batches,
            )


class FigureLogger:
    """Reports what a module logs, as often as Lightning hands it to its own loggers."""

    def __init__(self) -> None:
        self._device_read_at = -math.inf

    def log(self, trainer: Any, metrics: Mapping[str, Any]) -> None:
        """Report figures of the training, except those that each step has already."""
        figures = {name: v for name, v in metrics.items() if not _IN_EACH_STEP.fullmatch(name)}
        if not figures or not trainer.training:
            return
        # A logger makes Lightning wait for the device here anyway. Without one, we seldom do.
        on_device = any(not getattr(value, "is_cpu", True) for value in figures.values())
        if on_device and not trainer.loggers:
            if time.monotonic() - self._device_read_at < _DEVICE_READ_SECONDS:
                return
            self._device_read_at = time.monotonic()
        session.log(figures)

    def log_result(self, trainer: Any, metrics: Mapping[str, Any]) -> None:
        """Report the result of a validation or a test. The gate judges only those within `fit`."""
        figures = {name: v for name, v in metrics.items() if name not in ("step", "epoch")}
        if figures and not trainer.sanity_checking:
            session.log(figures, validation=trainer.state.fn == "fit")
