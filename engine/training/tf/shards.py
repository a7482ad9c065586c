"""Splits batches and carried state into shards, one for each tower, and places them on devices."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.jobs import CARRIED, Arrays
from gputui.engine.sharding import split_rows
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.nested import map_arrays
from gputui.engine.training.protocols import Batch, Batches, Objective, Tensor

_PREFETCHED_BATCHES = 2
_BFLOAT16 = tf.bfloat16.as_numpy_dtype

States = list[list[Tensor]]
"""The recurrent state that rows carry from batch to batch: a list of tensors for each shard."""


@dataclass(frozen=True)
class ShardedBatch:
    """A batch split by rows. Each list has an entry for every tower."""

    shards: list[Batch]
    """The tower's rows, as tensors on its device."""
    rows: list[range]
    tokens: list[float]
    padded_tokens: list[float]
    """Real tokens plus padding."""


class Prefetcher:
    """Builds and shards the next batches in a thread, while the towers work on this one."""

    def __init__(
        self, devices: Sequence[str | None], objective: Objective, config: TrainingConfig
    ) -> None:
        """A device of None is another host's, and its shard stays as NumPy arrays."""
        self._devices = devices
        self._prepare = getattr(objective, "prepare_batch", lambda batch: batch)
        self._min_rows = config.train.accumulate if objective.dynamic_axes else 1
        """A shard with fewer rows than this is padded with rows of zero weight."""
        evened = objective.dynamic_axes and config.train.compile and not config.model.own
        self._row_multiple = config.train.accumulate if evened else 1
        """Such rows also make the passes equal, since XLA compiles each size of pass anew."""
        self._thread = ThreadPoolExecutor(1, "feed")
        self._plan: Batches = ()
        self._pending: dict[int, Future[ShardedBatch]] = {}

    def get(self, plan: Batches, position: int) -> ShardedBatch:
        """Returns `plan[position]` in shards, and starts on the batches that follow it."""
        pending = self._pending if plan is self._plan else {}
        positions = range(position, min(position + 1 + _PREFETCHED_BATCHES, len(plan)))
        self._plan = plan
        self._pending = {
            i: pending.get(i) or self._thread.submit(self._shard, plan, i) for i in positions
        }
        return self._pending.pop(position).result()

    def _shard(self, plan: Batches, position: int) -> ShardedBatch:
        batch = self._prepare(plan[position])
        ranges = split_rows(len(batch.weights), len(self._devices))
        sharded = ShardedBatch(shards=[], rows=ranges, tokens=[], padded_tokens=[])
        for device, rows in zip(self._devices, ranges, strict=True):
            padding = max(self._min_rows - len(rows), -len(rows) % self._row_multiple)
            indices = np.pad(np.arange(rows.start, rows.stop), (0, padding))
            shard = map_arrays(itemgetter(indices), batch)
            shard.weights[len(rows) :] = 0
            with tf.device(device):
                sharded.shards.append(map_arrays(tf.constant, shard) if device else shard)
            sharded.tokens.append(float(shard.weights.sum()))
            sharded.padded_tokens.append(shard.weights.size)
        return sharded


def shard_state(
    blank: Sequence[Any], saved: Arrays | None, rows: Sequence[range], devices: Sequence[str | None]
) -> States:
    """Places each range of rows of the `saved` state, or else zeros like `blank`, on its device."""
    parts = None
    if saved:
        parts = [_from_stored(saved[f"{CARRIED}{i}"], part.dtype) for i, part in enumerate(blank)]
    states = []
    for device, shard_rows in zip(devices, rows, strict=True):
        with tf.device(device):
            if parts is None:  # made there, since copying them would take as long as many steps
                count = len(shard_rows)
                states.append([tf.zeros((count, *part.shape[1:]), part.dtype) for part in blank])
            else:
                states.append(
                    [tf.constant(part[shard_rows.start : shard_rows.stop]) for part in parts]
                )
    return states


def gather_state(states: States) -> Arrays:
    """Joins the shards of the carried state into the arrays of a checkpoint."""
    return {
        f"{CARRIED}{index}": _to_stored(np.concatenate(pieces))
        for index, pieces in enumerate(zip(*states, strict=True))
    }


def _to_stored(state: NDArray[Any]) -> NDArray[Any]:
    """Stores bfloat16 as its bits, since NumPy alone has no such type."""
    return state.view(np.uint16) if state.dtype == _BFLOAT16 else state


def _from_stored(stored: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Converts a stored state, which may be from when the run had another precision."""
    state = stored.view(_BFLOAT16) if stored.dtype == np.uint16 else stored
    return state.astype(dtype, copy=False)


def input_signature(inputs: Sequence[Any], dynamic_axes: int) -> list[Any]:
    """Describes `inputs`. The first holds shards, whose first `dynamic_axes` axes have any size."""

    def relax(spec: tf.TensorSpec) -> tf.TensorSpec:
        shape = [None if axis < dynamic_axes else size for axis, size in enumerate(spec.shape)]
        return tf.TensorSpec(shape, spec.dtype)

    shards, *rest = map_arrays(lambda x: tf.TensorSpec(x.shape, x.dtype), tuple(inputs))
    return [map_arrays(relax, shards), *rest]


class TracedFunction:
    """A graph that is traced once, for inputs like the first, whatever the shape of the batch."""

    def __init__(self, graph: Callable[..., Any], inputs: Sequence[Any], dynamic_axes: int) -> None:
        self._function = tf.function(graph, autograph=False)
        self._concrete = self._function.get_concrete_function(
            *input_signature(inputs, dynamic_axes)
        )
        self.graph: tf.Graph = self._concrete.graph

    def __call__(self, *inputs: Any) -> Any:
        # A public call checks its arguments' types for half a millisecond, while the towers idle.
        tensors = [tf.convert_to_tensor(x) for x in tf.nest.flatten(inputs) if x is not None]
        return self._concrete._call_flat(tensors, self._concrete.captured_inputs)
