"""Starts small runs of a task, for tests in which the task does not matter."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gputui.engine import client
from support.runs import flags

EPOCH = 84
"""The steps in an epoch of a `Trainer`'s run, with either task."""

FOREVER = {"train.steps": 10**9, "gate.patience": 0}


def table(rows=750, features=4, noise=0.1):
    """Returns the bytes of a .npy file for the toy: features, then a noisy linear target."""
    random, file = np.random.default_rng(0), io.BytesIO()
    inputs = random.normal(size=(rows, features))
    targets = inputs.mean(axis=1) + random.normal(0, noise, rows)
    np.save(file, np.column_stack([inputs, targets]).astype(np.float32))
    return file.getvalue()


@dataclass(frozen=True)
class Trainer:
    """A task, with a data file and settings that make its runs small."""

    task: str
    data_key: str
    data: Path
    defaults: dict

    def choose(self, **by_task):
        """Returns the argument that is named after this task."""
        return by_task[self.task]

    def settings(self, overrides=None):
        return {self.data_key: self.data} | self.defaults | (overrides or {})

    def flags(self, overrides=None):
        """Returns the arguments with which `gputui train` starts such a run."""
        return flags(self.settings(overrides))

    async def start(self, overrides=None, **options):
        return await client.start(self.task, settings=self.settings(overrides), **options)
