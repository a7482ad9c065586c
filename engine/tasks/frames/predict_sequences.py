"""Runs a model along new sequences, in chunks that carry its state, as validation does.

A table's sequences may be interleaved, so their features and answers wait in files. Memory holds
only a few indices for each frame.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables.new_table import NewRows
from gputui.engine.tasks.frames.config import FramesTrainConfig
from gputui.engine.tasks.frames.data.raw import starts_of

Arrays = dict[str, NDArray[Any]]


class SequenceAnswers:
    """The answers for every frame. Frames are numbered as they come in the input."""

    def __init__(
        self, blocks: Iterable[NewRows], model: Any, train: FramesTrainConfig, folder: Path
    ) -> None:
        self._folder = folder
        self._answers: Arrays = {}
        features, self.sequences = self._store(blocks)
        """Each frame's sequence, in order of first appearance."""
        order, lengths = np.argsort(self.sequences, kind="stable"), np.bincount(self.sequences)
        starts = starts_of(lengths)
        self.last_frames = order[starts[1:] - 1]
        by_length = np.argsort(lengths, kind="stable")  # so that a batch has little padding
        for first in range(0, len(lengths), train.batch_size):
            chosen = by_length[first : first + train.batch_size, None]
            state = model.blank_state(len(chosen))
            for begin in range(0, int(lengths[chosen].max()), train.seq_length):
                times = begin + np.arange(train.seq_length)
                real = times < lengths[chosen]
                frames = order[(starts[chosen] + times)[real]]
                batch = {name: _padded(each[frames], real) for name, each in features.items()}
                outputs, state = model(batch.get("", batch), state)
                for name, each in outputs.items():
                    self._array(name, each)[frames] = each[real]

    def at(self, frames: Indices) -> Arrays:
        return {name: each[frames] for name, each in self._answers.items()}

    def _store(self, blocks: Iterable[NewRows]) -> tuple[Arrays, Indices]:
        numbers: dict[object, int] = {}
        inputs: Arrays = {}
        sequences = []
        for rows in blocks:
            assert rows.groups is not None
            groups = rows.groups.dictionary_encode()
            known = [
                numbers.setdefault(each, len(numbers)) for each in groups.dictionary.to_pylist()
            ]
            sequences.append(np.array(known, np.int64)[groups.indices.to_numpy()])
            inputs = rows.features if isinstance(rows.features, dict) else {"": rows.features}
            for at, values in enumerate(inputs.values()):
                with (self._folder / f"input{at}").open("ab") as file:
                    file.write(values.tobytes())
        if not numbers:
            raise InputError("every row has a missing cell, and the run drops such rows")
        mapped: Arrays = {
            name: np.memmap(self._folder / f"input{at}", each.dtype, "r").reshape(
                -1, *each.shape[1:]
            )
            for at, (name, each) in enumerate(inputs.items())
        }
        return mapped, np.concatenate(sequences)

    def _array(self, name: str, batch: NDArray[Any]) -> NDArray[Any]:
        if name not in self._answers:
            path, shape = self._folder / f"output{len(self._answers)}", batch.shape[2:]
            self._answers[name] = np.memmap(
                path, batch.dtype, "w+", 0, (len(self.sequences), *shape)
            )
        return self._answers[name]


def _padded(values: NDArray[Any], real: NDArray[np.bool_]) -> NDArray[Any]:
    padded = np.zeros((*real.shape, *values.shape[1:]), values.dtype)
    padded[real] = values
    return padded
