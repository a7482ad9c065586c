"""Puts a compiled optimiser's learning rate, or its Keras schedule, under the loop's control.

The loop works out each step's rate, as it does for gputui's own optimisers. So the gate, the guard
and `optimizer.lr` scale a schedule, and a rollback does not repeat a part of it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule
from numpy.typing import NDArray

_BLOCK = 256
"""A schedule is worked out for this many steps at once, since each call to TensorFlow is slow."""
_PEAK_STEPS = np.unique(np.geomspace(1, 10**6, 1000).astype(np.int64)) - 1
"""The steps among which a schedule's peak is looked for."""


class CompiledRate:
    """The learning rate that `compile` gave, as a peak and each step's share of it."""

    def __init__(self, optimizers: Sequence[keras.Optimizer]) -> None:
        """There are several `optimizers` in a MultiOptimizer, and their rates keep their ratios."""
        self._optimizers = optimizers
        rates = [optimizer._learning_rate for optimizer in optimizers]
        self.peak = max(map(_peak, rates))
        is_schedule = isinstance(rates[0], LearningRateSchedule)
        self._is_replaced = len(rates) == 1 and (is_schedule or not callable(rates[0]))
        self._schedule = _tabulator(rates[0]) if self._is_replaced and is_schedule else None
        self._first_step = int(optimizers[0]._iterations.numpy())  # not 0 in a loaded model
        self._block = lru_cache(maxsize=2)(self._work_out_block)

    def share(self, step: int) -> float:
        """Returns the fraction of the peak for the update that follows this many steps."""
        if self._schedule is None or not self.peak:
            return 1.0
        block, offset = divmod(self._first_step + step, _BLOCK)
        return float(self._block(block)[offset]) / self.peak

    @contextlib.contextmanager
    def set_to(self, learning_rate: tf.Tensor) -> Iterator[None]:
        """Makes the optimisers use the loop's rate, in the graph that is being traced."""

        def rate_of(optimizer: keras.Optimizer) -> tf.Tensor:
            if self._is_replaced:
                return learning_rate
            own_rate = type(optimizer)._get_current_learning_rate(optimizer)
            return tf.cast(own_rate, tf.float32) * (learning_rate / (self.peak or 1.0))

        for optimizer in self._optimizers:
            vars(optimizer)["_get_current_learning_rate"] = partial(rate_of, optimizer)
        try:
            yield
        finally:
            for optimizer in self._optimizers:
                del vars(optimizer)["_get_current_learning_rate"]

    def _work_out_block(self, block: int) -> NDArray[np.float32]:
        assert self._schedule
        return self._schedule(np.arange(block * _BLOCK, (block + 1) * _BLOCK))


def _tabulator(schedule: LearningRateSchedule) -> Callable[[Any], NDArray[np.float32]]:
    """Returns a function from steps to rates. A schedule itself takes only one step at a time."""

    def rate_at(step: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(schedule(step), tf.float32), [])

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None], tf.int64)])
    def graph(steps: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(rate_at, steps, fn_output_signature=tf.float32)

    def tabulate(steps: Any) -> NDArray[np.float32]:
        with tf.device("/CPU:0"):
            return np.asarray(graph(steps))

    return tabulate


def _peak(rate: Any) -> float:
    if isinstance(rate, LearningRateSchedule):
        rates = _tabulator(rate)(np.append(_PEAK_STEPS, int(getattr(rate, "warmup_steps", 0) or 0)))
        # Rounding makes it the same number on every machine. `share` makes up the difference.
        return float(f"{rates[np.isfinite(rates)].max(initial=0):.4g}")
    # The shortest decimal that is this float32 is most likely what the user wrote.
    return float(str(np.float32(np.asarray(rate() if callable(rate) else rate.numpy()))))
