"""Adds to the PyTorch integration what Hugging Face's `Trainer` knows: its end, figures and saves.

A checkpoint for a stop is saved in a folder of its own inside `output_dir`, since one more
`checkpoint-N` there would make `save_total_limit` delete one of the user's. Until training goes
on, a link with the usual name stands for it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from . import pytorch, training_call
from .session import session

_NOT_FIGURES = ("loss", "learning_rate", "grad_norm", "epoch", "step", "total_flos", "train_loss")
"""Each step has these already, or they sum up the whole training."""
_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")
_STATE_FILE = "trainer_state.json"


def attach(module: Any) -> None:
    """Wrap `Trainer.train`, which subclasses inherit or call."""
    train = module.Trainer.train

    @functools.wraps(train)
    def watched_train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        prepared = session.shield(_prepare)(train, trainer, args, kwargs)
        if not prepared:
            return train(trainer, *args, **kwargs)
        cleanup, arguments = prepared
        with cleanup:
            return train(*arguments.args, **arguments.kwargs)

    module.Trainer.train = watched_train


def _prepare(
    train: Any, trainer: Any, args: Any, kwargs: Any
) -> tuple[contextlib.ExitStack, inspect.BoundArguments] | None:
    """Add the callback. Returns what to undo afterwards, and the arguments to train with."""
    try:
        arguments = inspect.signature(train).bind(trainer, *args, **kwargs)
    except TypeError:  # the script's mistake, which the call itself will raise
        return None
    call = training_call.TrainingCall("Trainer", training_call.next_number(), trainer.model)
    cleanup = contextlib.ExitStack()
    if call.is_repeat:
        cleanup.enter_context(pytorch.ignoring_steps())
        return cleanup, arguments
    if point := call.resume_point:
        arguments.arguments["resume_from_checkpoint"] = point.path
        if point.details["finished"]:  # Trainer looks for its end only after taking a step
            cleanup.enter_context(_replaced(trainer, get_batch_samples=lambda *_: ([], None)))
    callback = GputuiCallback(trainer, call, is_trial=arguments.arguments.get("trial") is not None)
    callbacks = trainer.callback_handler.callbacks
    callbacks[:] = [*(old for old in callbacks if not isinstance(old, GputuiCallback)), callback]
    cleanup.callback(session.shield(callback.release))
    return cleanup, arguments


class GputuiCallback:
    """Follows one call of `train`. It stays afterwards, to report the script's last evaluations.

    It stops just before a step or an epoch, when all that was due after the step before is done.
    """

    def __init__(self, trainer: Any, call: training_call.TrainingCall, *, is_trial: bool) -> None:
        self._trainer = trainer
        self._call = call
        self._is_trial = is_trial
        self._resumed = call.resume_point.details if call.resume_point else {}
        self._link: str | None = self._resumed.get("link")
        self._newest: str | None = None

    def __getattr__(self, event: str) -> Any:
        """Answer every event, as versions differ in which they have."""
        if not event.startswith("on_"):
            raise AttributeError(event)
        handler = getattr(self, f"_{event[3:]}", None)

        def handle(args: Any, state: Any, control: Any, **details: Any) -> None:
            if handler and (self._trainer or event == "on_log"):
                session.shield(handler)(state, control, details.get("logs"))

        return handle

    def release(self) -> None:
        """Let go of the trainer, whose memory the script may want back."""
        self._trainer = None
        self._call.end()

    def _train_begin(self, state: Any, control: Any, logs: None) -> None:
        obstacle = "a search for hyperparameters has no checkpoint" if self._is_trial else ""
        self._call.begin(self._trainer.model, state.global_step, obstacle)
        pytorch.sum_losses()
        if self._resumed:
            self._restore_state(state, control)

    def _restore_state(self, state: Any, control: Any) -> None:
        """Put back what Trainer's own resume forgets, such as the patience of early stopping."""
        best = self._resumed["best"]
        state.best_model_checkpoint = best if best and os.path.isdir(best) else None
        for callback in self._trainer.callback_handler.callbacks:
            saved = (getattr(state, "stateful_callbacks", None) or {}).get(type(callback).__name__)
            if isinstance(saved, dict):
                for name, value in saved.get("attributes", {}).items():
                    setattr(callback, name, value)
        control.should_training_stop = self._resumed["finished"]

    def _step_begin(self, state: Any, control: Any, logs: None) -> None:
        if self._call.must_stop:
            self._call.stop(self._save_for_stop)
        self._call.describe_progress(
            steps_left=state.max_steps - state.global_step,
            epoch=int(state.epoch or 0) + 1,
            # Data of no known length give the largest integer.
            total_epochs=int(state.num_train_epochs) if state.num_train_epochs < 2**31 else None,
        )

    _epoch_begin = _step_begin

    def _step_end(self, state: Any, control: Any, logs: None) -> None:
        if control.should_save or control.should_evaluate:  # an evaluation may lead to a save
            self._remove_link()

    def _epoch_end(self, state: Any, control: Any, logs: None) -> None:
        if self._resumed.get("finished") and self._resumed["own"]:  # all this has been done
            control.should_save = control.should_evaluate = False
        self._step_end(state, control, logs)

    def _log(self, state: Any, control: Any, logs: Mapping[str, Any]) -> None:
        figures = {
            name: float(value)
            for name, value in logs.items()
            if isinstance(value, Real) and name not in _NOT_FIGURES and not name.endswith(_TIMINGS)
        }
        if figures:
            is_evaluation = any(name.startswith("eval") for name in figures)
            session.log(figures, validation=is_evaluation and self._trainer is not None)

    def _save(self, state: Any, control: Any, logs: None) -> None:
        args = self._trainer.args
        path = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        if not self._is_trial and not getattr(args, "save_only_model", False):
            self._report(path, finished=control.should_training_stop)

    def _train_end(self, state: Any, control: Any, logs: None) -> None:
        session.begin_step()  # learns of a stop that came during the last step or evaluation
        if self._call.must_stop:
            self._call.stop(functools.partial(self._save_for_stop, finished=True))
        if self._newest and not os.path.isdir(self._newest) and state.best_model_checkpoint:
            self._report(state.best_model_checkpoint, finished=True)  # Trainer has kept only that

    def _save_for_stop(self, *, finished: bool = False) -> None:
        trainer, state = self._trainer, self._trainer.state
        name, best = f"checkpoint-{state.global_step}", state.best_model_checkpoint
        own = os.path.abspath(os.path.join(trainer.args.output_dir, f"gputui-stop-{session.step}"))
        self._remove_link()
        with contextlib.ExitStack() as changes:
            changes.enter_context(_replaced(trainer, _get_output_dir=lambda trial: own))
            changes.enter_context(_replaced(trainer.args, save_only_model=False, push_to_hub=False))
            trainer._save_checkpoint(trainer.model_wrapped, None)
        state.best_model_checkpoint = best
        link = os.path.join(os.path.dirname(own), name)
        if trainer.args.should_save and not finished:  # by then the best weights may be loaded
            with contextlib.suppress(OSError):  # the name is taken, or this disk has no links
                os.symlink(os.path.join(os.path.basename(own), name), link)
                self._link = link
        self._report(os.path.join(own, name), finished=finished, own=own)

    def _report(self, path: str, *, finished: bool, own: str | None = None) -> None:
        state = self._trainer.state
        if os.path.exists(os.path.join(path, _STATE_FILE)):
            self._newest = path
            details = {"finished": finished, "best": state.best_model_checkpoint}
            self._call.report(path, state.global_step, own, link=self._link, **details)

    def _remove_link(self) -> None:
        link, self._link = self._link, None
        if link:
            with contextlib.suppress(OSError):  # another rank has done it
                os.unlink(link)


@contextlib.contextmanager
def _replaced(target: Any, **attributes: Any) -> Iterator[None]:
    """Give an object other attributes for a while."""
    own = vars(target)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)
