"""The state that rows carry: in pieces on devices, and by global row in a checkpoint."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gputui.engine.jobs import CARRIED, Arrays
from gputui.engine.training.protocols import Tensor

States = list[list[Tensor]]
"""For each range of rows, the parts of its state."""


def gather(states: States) -> Arrays:
    return {
        f"{CARRIED}{index}": np.concatenate(pieces)
        for index, pieces in enumerate(zip(*states, strict=True))
    }


def spread(
    blank: Sequence[Any], saved: Arrays | None, rows: Sequence[range], devices: Sequence[str | None]
) -> States:
    """Each range of rows on its device: of the `saved` state, or else of the `blank` one."""
    parts = [saved[f"{CARRIED}{index}"] for index in range(len(blank))] if saved else blank
    states = []
    for device, own in zip(devices, rows, strict=True):
        with tf.device(device):
            states.append([tf.constant(part[own.start : own.stop]) for part in parts])
    return states
