"""Where a Lightning training is in its data and its random numbers, which its checkpoints lack.

Resumed within an epoch, Lightning shuffles the data anew and takes as many batches as were left
from the start of that order. So some rows come twice and others never. With the random state from
the start of the epoch, the same order is made again, and the batches that were done are skipped.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import sys
from collections import deque
from typing import Any

import torch

from .session import session


class Position:
    """One rank's random states, as its epoch began and at a checkpoint, and its last figures."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._states: dict[str, Any] = {}
        # After a crash, the newest checkpoint that the worker knows of may not be the very last.
        self._saved: deque[tuple[int, dict[str, Any]]] = deque(maxlen=4)

    def mark(self, moment: str) -> None:
        """Keep the random state, as that before the epoch's "iterator" or its "first batch"."""
        numpy, device = sys.modules.get("numpy"), self._trainer.strategy.root_device
        self._states[moment] = {
            "python": random.getstate(),
            "numpy": numpy and numpy.random.get_state(),
            "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
            "generators": [generator.get_state() for generator in self._generators()],
        }

    def save(self) -> None:
        """Write the states into the run's folder, for a checkpoint that is being made now."""
        self.mark("checkpoint")
        metrics = self._trainer.callback_metrics
        self._states["metrics"] = {
            name: value.detach().cpu().clone()
            for name, value in metrics.items()
            if isinstance(value, torch.Tensor)
        }
        self._saved.append((self._trainer.global_step, dict(self._states)))
        os.makedirs(session.checkpoint_folder, exist_ok=True)
        with open(f"{self._path}.part", "wb") as file:
            pickle.dump(dict(self._saved), file)
        os.replace(f"{self._path}.part", self._path)

    def load(self) -> bool:
        """Read what `save` wrote. Returns whether that is there for the trainer's present step.

        The last logged figures are put back at once: a scheduler or early stopping may ask for
        one before the next validation, and raises an error if it is missing.
        """
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            if states := pickle.load(file).get(self._trainer.global_step):
                self._saved.append((self._trainer.global_step, dict(states)))
                self._states = states
                device = self._trainer.strategy.root_device
                for name, value in states["metrics"].items():
                    self._trainer.callback_metrics[name] = value.to(device)
                return True
        return False

    def restore(self, moment: str) -> None:
        """Go back to a random state."""
        state = self._states[moment]
        random.setstate(state["python"])
        if state["numpy"]:
            sys.modules["numpy"].random.set_state(state["numpy"])
        device = self._trainer.strategy.root_device
        if state["cuda"] is not None and device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda"], device)
        for generator, generator_state in zip(self._generators(), state["generators"]):
            generator.set_state(generator_state)

    @property
    def loaders_keep_state(self) -> bool:
        """Whether a loader saves its own place, which Lightning then restores."""
        return any(hasattr(loader, "load_state_dict") for loader in self._loaders())

    @property
    def _path(self) -> str:
        name = f"random-state-{self._trainer.global_rank}.pickle"
        return os.path.join(session.checkpoint_folder, name)

    def _loaders(self) -> list[Any]:
        return list(getattr(self._trainer.fit_loop._combined_loader, "flattened", ()))

    def _generators(self) -> list[Any]:
        """Return PyTorch's own generator, and any that the script has given to its loaders."""
        owners = [
            owner
            for loader in self._loaders()
            for owner in (loader, getattr(loader, "sampler", None))
        ]
        given = [getattr(owner, "generator", None) for owner in owners]
        return [torch.default_generator, *(g for g in given if isinstance(g, torch.Generator))]
