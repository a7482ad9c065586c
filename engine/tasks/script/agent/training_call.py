"""One call of a framework's `train` or `fit`, and its part in stopping and resuming the run.

A script may train several times, and a resume runs it again from its top. So the calls are
numbered, and a checkpoint goes only to the call that made it. Those before it are done again,
unwatched, since the run has their steps already.
"""

from __future__ import annotations

import itertools
import os
import shutil
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from . import pytorch
from .session import ResumePoint, session

_numbers = itertools.count(1)
_PROGRAM = [os.path.basename(word) for word in sys.argv[:1]] + sys.argv[1:]


def next_number() -> int:
    """Count a call. A process that is spawned for the call is given the number by its parent."""
    return next(_numbers)


def _count_parameters(model: Any) -> dict[str, int]:
    """Count all of a module's parameters and the trained ones, unless this rank lacks some."""
    weights = list(model.parameters())
    is_sharded = any(hasattr(module, "_fsdp_wrapped_module") for module in model.modules())
    if is_sharded or any(
        hasattr(weight, "ds_numel") or hasattr(weight, "materialize") for weight in weights
    ):  # DeepSpeed has divided it, or a lazy layer has no shape yet
        return {}
    trained = sum(weight.numel() for weight in weights if weight.requires_grad)
    return {"parameters": sum(weight.numel() for weight in weights), "trained_parameters": trained}


class TrainingCall:
    """Joins the run for one call, and reports that call's checkpoints."""

    _newest_own: str | None = None
    """The folder of the newest checkpoint that was made for a stop, while a resume needs it."""
    _written_before_repeats: float | None = None
    """When the checkpoint to resume from had been written, before any call was done again."""

    def __init__(self, framework: str, number: int, model: Any) -> None:
        self._framework = framework
        self._identity: dict[str, Any] = {
            "program": _PROGRAM,
            "call": number,
            "model": type(model).__name__,
        }
        self._progress: dict[str, Any] = {}
        self._first_notice = ""
        self._is_first_start = True
        self._first_step: int | None = None
        self.resume_point: ResumePoint | None = None
        """The checkpoint that this call goes on from."""
        self.is_repeat = False
        """Whether it only does again what had finished before the run was stopped."""
        point = session.resume_point()
        if point and point.details.get("framework") == framework:
            self._is_first_start = False
            self._match(point)

    def _match(self, point: ResumePoint) -> None:
        number, saved = self._identity["call"], point.details
        # Words may have been added at the end, by `script.resume_args` or by a launcher.
        same_program = all(old == new for old, new in zip(saved["program"], _PROGRAM))
        if same_program and number > saved["call"]:
            return
        if same_program and number < saved["call"]:
            self.is_repeat = True
            if TrainingCall._written_before_repeats is None:
                TrainingCall._written_before_repeats = _last_written(point.path)
            print(
                f"gputui: the checkpoint is of this script's training number {saved['call']}, so "
                f"number {number} is done again first, and is not charted",
                file=sys.stderr,
            )
        elif self._written_before_repeats not in (None, _last_written(point.path)):
            self._first_step = max(point.step - saved["global_step"], 0)
            self._first_notice = (
                f"the script's earlier training has replaced {point.path}, so this one starts "
                "again: give each training a folder of its own"
            )
        elif same_program and saved["model"] == self._identity["model"]:
            self.resume_point = point
            TrainingCall._newest_own = saved.get("own")
        else:
            maker = f"a {saved['model']}" if same_program else f"`{' '.join(saved['program'])}`"
            self._first_notice = f"{point.path} is not given to this training: it is of {maker}"

    def begin(self, model: Any, global_step: int, obstacle: str = "") -> None:
        """Connect, with the framework at `global_step`. `obstacle` is why it cannot resume."""
        step: int | None = global_step
        if point := self.resume_point:
            # A file such as `last.ckpt` may have been written again since it was reported.
            step = max(point.step + global_step - point.details["global_step"], 0)
        elif not self._is_first_start:
            step = self._first_step
        pytorch.connect(step=step)
        pytorch.watch_model(model)
        session.describe(framework=self._framework, **_count_parameters(model))
        if not session.script_saves:
            session.describe(controls={"resume": obstacle}, resumes_from="step")
        if self._first_notice:
            session.notice(self._first_notice)

    def describe_progress(
        self, *, steps_left: int | None, epoch: int, total_epochs: int | None
    ) -> None:
        """Tell the worker how far the training is, if that has changed. Epochs count from 1."""
        total_steps = None if steps_left is None else session.step + max(steps_left, 0)
        progress = {"total_steps": total_steps, "epoch": epoch, "total_epochs": total_epochs}
        if progress != self._progress:
            self._progress = progress
            session.describe(**progress)

    def end(self) -> None:
        """Say that the call has returned, so that a stop no longer waits for it to save."""
        if not session.script_saves:
            session.describe(controls={"resume": "the script's training has ended"})

    def report(self, path: str, global_step: int, own: str | None = None, **details: Any) -> None:
        """Report a checkpoint. `own` is the folder that holds it, if it was made for a stop."""
        if session.script_saves or not session.active:
            return
        session.saved(
            os.path.abspath(path),
            framework=self._framework,
            global_step=global_step,
            own=own,
            **self._identity,
            **details,
        )
        older, TrainingCall._newest_own = TrainingCall._newest_own, own
        if older and older != own and session.rank == 0:
            shutil.rmtree(older, ignore_errors=True)

    @property
    def must_stop(self) -> bool:
        """Whether to save and stop now. All ranks get the same answer after the same step."""
        return session.stop_requested and not session.script_saves

    def stop(self, save: Callable[[], None]) -> NoReturn:
        """Save, and end the process, so that the script cannot go on as if it had trained fully."""
        try:
            save()
        except Exception as error:
            session.notice(f"{self._framework} could not save a checkpoint: {error!r}")
        try:
            session.stop_here()
        finally:  # also if the worker's signal makes a data loader raise an error here
            raise SystemExit(128 + signal.SIGTERM)


def _last_written(path: str) -> float:
    """Return when a file, or the newest file in a folder, was written, or 0 if it is gone."""
    try:
        names = os.listdir(path) if os.path.isdir(path) else []
        return max(map(os.path.getmtime, [path, *(os.path.join(path, name) for name in names)]))
    except OSError:
        return 0.0
