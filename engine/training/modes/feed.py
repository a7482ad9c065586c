"""Getting each tower's rows onto its device before they are needed."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import tensorflow as tf

from gputui.engine.training.protocols import Batch, Plan

_AHEAD = 2


@dataclass(frozen=True)
class Placed:
    parts: list[Batch]
    """Each tower's rows, as tensors on its device."""
    tokens: list[float]


class Feed:
    """Reads and places the next batches in a thread, while the towers work on this one."""

    def __init__(self, devices: Sequence[str], rows: Sequence[range]) -> None:
        self._towers = list(zip(devices, rows, strict=True))
        self._thread = ThreadPoolExecutor(1, "feed")
        self._plan: Plan = ()
        self._coming: dict[int, Future[Placed]] = {}

    def get(self, plan: Plan, position: int) -> Placed:
        coming = self._coming if plan is self._plan else {}
        wanted = range(position, min(position + 1 + _AHEAD, len(plan)))
        self._plan = plan
        self._coming = {
            at: coming.get(at) or self._thread.submit(self._place, plan, at) for at in wanted
        }
        return self._coming.pop(position).result()

    def _place(self, plan: Plan, position: int) -> Placed:
        batch, parts, tokens = plan[position], [], []
        for device, rows in self._towers:
            own = slice(rows.start, rows.stop)
            with tf.device(device):
                parts.append(batch._make(tf.constant(array[own]) for array in batch))
            tokens.append(float(batch.weights[own].sum()))
        return Placed(parts, tokens)
