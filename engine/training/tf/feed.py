"""Getting each tower's rows onto its device before they are needed."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from gputui.engine.sharding import split_rows
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batch, Batches, Objective

_AHEAD = 2


@dataclass(frozen=True)
class Placed:
    parts: list[Batch]
    """Each tower's rows, as tensors on its device."""
    rows: list[range]
    tokens: list[float]
    places: list[float]
    """Tokens and padding."""


class Feed:
    """Makes and places the next batches in a thread, while the towers work on this one."""

    def __init__(
        self, devices: Sequence[str | None], objective: Objective, config: TrainingConfig
    ) -> None:
        """Rows for a device of None, which is another host's, stay as NumPy arrays."""
        self._devices = devices
        self._least_rows = config.train.accumulate if objective.dynamic_axes else 1
        """A tower whose share is under this is topped up with rows of no weight."""
        self._thread = ThreadPoolExecutor(1, "feed")
        self._plan: Batches = ()
        self._coming: dict[int, Future[Placed]] = {}

    def get(self, plan: Batches, position: int) -> Placed:
        coming = self._coming if plan is self._plan else {}
        wanted = range(position, min(position + 1 + _AHEAD, len(plan)))
        self._plan = plan
        self._coming = {
            at: coming.get(at) or self._thread.submit(self._place, plan, at) for at in wanted
        }
        return self._coming.pop(position).result()

    def _place(self, plan: Batches, position: int) -> Placed:
        batch = plan[position]
        placed = Placed([], split_rows(len(batch.weights), len(self._devices)), [], [])
        for device, rows in zip(self._devices, placed.rows, strict=True):
            chosen = np.pad(
                np.arange(rows.start, rows.stop), (0, max(self._least_rows - len(rows), 0))
            )
            own = batch._make(array[chosen] for array in batch)
            own.weights[len(rows) :] = 0
            with tf.device(device):
                placed.parts.append(own._make(map(tf.constant, own)) if device else own)
            placed.tokens.append(float(own.weights.sum()))
            placed.places.append(own.weights.size)
        return placed
