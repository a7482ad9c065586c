"""Lets a training script log figures to gputui, and be stopped and resumed by it.

Keep a copy beside the script: `gputui run --print-module > gputui_script.py`. It needs only the
standard library, and does nothing unless the script was started by `gputui run`.

    import gputui_script

    start = gputui_script.checkpoints(save, load)
    for step in range(start, steps):
        ...
        gputui_script.log(accuracy=accuracy)
        if step % 100 == 99:
            gputui_script.validation(loss=evaluate())
        gputui_script.step()
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, SupportsFloat


def log(**figures: SupportsFloat) -> None:
    """Chart figures, at the number of steps that have been counted so far."""
    _forward("log", figures)


def validation(loss: SupportsFloat | None = None, **scores: SupportsFloat) -> None:
    """Report a validation result, which is charted as `val_NAME` and which the gate may judge."""
    _forward("validation", {"loss": loss, **scores})


def checkpoints(
    save: Callable[[Path], object], load: Callable[[Path], object], *, every: int | None = None
) -> int:
    """Say how to save and load all of the training's state, and return the step to go on from.

    A stop calls `save` with an empty folder, and so does each multiple of `every` steps. On a
    resume, `load` is called with that folder at once; otherwise the step is 0. Each rank has a
    folder of its own, and a rank that saved nothing loads from that of rank 0.
    """
    return int(_forward("checkpoints", save, load, every) or 0)


def step(loss: SupportsFloat | None = None, lr: SupportsFloat | None = None) -> None:
    """End an iteration of the loop. This is where a stop saves.

    gputui sees the loss and learning rate of a PyTorch optimiser by itself. With anything else,
    such as NumPy or JAX, this call also reports them, and waits while the run is paused.
    """
    _forward("step", loss, lr)


def lr_scale() -> float:
    """Return what to multiply the learning rate by. It is 1 where gputui scales the rate itself."""
    scale = _forward("lr_scale")
    return 1.0 if scale is None else float(scale)


def _forward(name: str, *arguments: object) -> Any:
    if "_gputui_agent" not in sys.modules:
        return None
    return getattr(importlib.import_module("_gputui_agent.manual").loop, name)(*arguments)
