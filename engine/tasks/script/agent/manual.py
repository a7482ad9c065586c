"""Carries out the calls that a script makes through the optional module, `gputui_script`.

Users keep copies of that module from any release, so the public methods of `ManualLoop` must keep
their names and arguments.
"""

from __future__ import annotations

import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .channel import FIGURES_PREFIX
from .checkpoints import CheckpointWriter, folder_to_load, script_name
from .session import Figures, session

_Function = Callable[[Path], object]

_STEPS_TO_FIRST_CALL = 8
"""A script that has not called `step` after so many optimiser steps is taken never to call it."""
_NO_LR_SCALE = "the script does not multiply its learning rate by gputui_script.lr_scale()"
_NO_SAFE_POINT = (
    "the script does not call gputui_script.step(), so it is saved just after an optimiser step: "
    "a resume skips the rest of that iteration, such as a scheduler's step"
)


class _LazyFigures(Figures):
    """Figures that may be JAX arrays, which are not read while a device is computing them."""

    def read(self, *, wait: bool) -> Mapping[str, Any] | None:
        ready = (getattr(value, "is_ready", lambda: True)() for value in self.values.values())
        return self.values if wait or all(ready) else None


class ManualLoop:
    """A training loop that tells gputui about itself."""

    def __init__(self) -> None:
        self._save: _Function | None = None
        self._every: int | None = None
        self._writer = CheckpointWriter(all_ranks=True)
        self._iterations = 0
        """The calls of `step`, including those before a resume."""
        self._first_step: int | None = None
        self._calls_step = False
        self._steps_without_call = 0
        self._counts_steps: bool | None = None
        """Whether no framework's integration counts them, once that is known."""
        self._counted_to = 0
        self._offers_lr = False
        self._first_step_began: float | None = time.perf_counter()

    def log(self, figures: Mapping[str, Any]) -> None:
        self._report(_numbers(figures), validation=False)

    def validation(self, figures: Mapping[str, Any]) -> None:
        named = {
            name if name.startswith("val_") else f"val_{name}": value
            for name, value in figures.items()
        }
        self._report(_numbers(named), validation=True)

    def checkpoints(self, save: _Function, load: _Function, every: int | None) -> int:
        if not (callable(save) and callable(load)):
            raise TypeError("gputui_script.checkpoints takes two functions of a folder")
        if every is not None and not (isinstance(every, int) and every > 0):
            raise ValueError(f"gputui_script.checkpoints: every={every!r} is not a count of steps")
        if self._save:
            raise RuntimeError("gputui_script.checkpoints can be called only once in a script")
        self._save, self._every = save, every
        point = session.shield(session.resume_point)()
        # Another script of the same command must not be given this one's checkpoint.
        if point and point.details.get("script") == script_name():
            load(folder_to_load(point, place()[0]))
            self._iterations, self._first_step = point.details["iterations"], point.step
        session.script_saves = True
        session.after_step.append(self._after_optimiser_step)
        session.shield(session.on_connect)(lambda: self._describe_resume(""))
        return self._iterations

    def step(self, loss: Any, lr: Any) -> None:
        self._calls_step = True
        self._iterations += 1
        if session.shield(self._should_count)():
            figures = {"loss": loss, "lr": lr}
            lazy = {name: value for name, value in figures.items() if hasattr(value, "is_ready")}
            plain = _numbers({name: figures[name] for name in figures if name not in lazy})
            session.shield(self._count_step)({**plain, **lazy})
        self._save_if_due()

    def lr_scale(self) -> float:
        if not session.shield(self._should_count)():
            return 1.0
        if not self._offers_lr:
            self._offers_lr = True
            session.shield(session.describe)(controls={"learning_rate": ""})
        return session.lr_scale

    def _report(self, figures: dict[str, float], *, validation: bool) -> None:
        if session.active:
            session.shield(session.log)(figures, validation=validation)
        elif figures and place()[0] == 0:
            # To connect now would settle the rank and the first step too early. The worker reads
            # printed figures too, which also serves a script that never takes a step.
            print(FIGURES_PREFIX + json.dumps(figures), file=sys.stderr, flush=True)

    def _should_count(self) -> bool:
        """Return whether the steps are to be counted here. If so, the session is connected."""
        if self._counts_steps is None:
            self._counts_steps = not session.active and not _has_torch_optimiser()
            rank, ranks, local_ranks = place()
            if self._counts_steps and session.connect(
                rank=rank, ranks=ranks, local_ranks=local_ranks, step=self._first_step
            ):
                session.describe(
                    framework="gputui_script", controls={"learning_rate": _NO_LR_SCALE}
                )
                self._counted_to = session.step
                session.begin_step()
        elif session.step != self._counted_to:  # an optimiser that was made later has stepped
            self._counts_steps = False
        return self._counts_steps and session.active

    def _count_step(self, figures: dict[str, Any]) -> None:
        if self._first_step_began is not None:  # the session's own clock began on connecting
            figures["seconds"] = time.perf_counter() - self._first_step_began
            self._first_step_began = None
        session.end_step(_LazyFigures(figures))
        self._counted_to = session.step
        if not session.stop_requested:
            session.begin_step()

    def _after_optimiser_step(self) -> None:
        if self._calls_step:
            return
        self._steps_without_call += 1
        if self._steps_without_call == _STEPS_TO_FIRST_CALL:
            session.notice(_NO_SAFE_POINT)
        if self._steps_without_call >= _STEPS_TO_FIRST_CALL:
            self._save_if_due()

    def _save_if_due(self) -> None:
        if not self._save or not session.active:
            return
        done = self._iterations + (0 if self._calls_step else self._steps_without_call)
        if not (session.stop_requested or (self._every and done % self._every == 0)):
            return
        try:
            self._writer.write(self._save, step=session.step, iterations=done, script=script_name())
            failure = ""
        except Exception as error:  # alone, the script would not have saved, so it goes on
            traceback.print_exc()
            failure = f"the script's save function failed: {type(error).__name__}: {error}"[:500]
            session.shield(session.notice)(failure)
        session.shield(self._describe_resume)(failure)
        if session.stop_requested:
            session.shield(session.stop_here)()

    def _describe_resume(self, obstacle: str) -> None:
        session.describe(controls={"resume": obstacle}, resumes_from="step")


def _numbers(figures: Mapping[str, Any]) -> dict[str, float]:
    """Convert the figures. One that is no number is named in the output, and left out."""
    numbers = {}
    for name, value in figures.items():
        try:
            if value is not None:
                numbers[name] = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            if name not in _refused:
                _refused.add(name)
                print(f"gputui_script: {name} is not one number, and is left out", file=sys.stderr)
    return numbers


def place() -> tuple[int, int, int]:
    """Return this process's rank, the number of ranks, and how many of them are on this host."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
    else:
        rank, ranks = _variable("RANK", 0), _variable("WORLD_SIZE", 1)
    return (rank, ranks, _variable("LOCAL_WORLD_SIZE", ranks)) if rank < ranks else (0, 1, 1)


def _variable(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else default


def _has_torch_optimiser() -> bool:
    """PyTorch may be imported only for its data loader, and an optimiser may not have stepped."""
    optim = sys.modules.get("torch.optim")
    return bool(optim and any(issubclass(type(one), optim.Optimizer) for one in gc.get_objects()))


_refused: set[str] = set()
loop = ManualLoop()
