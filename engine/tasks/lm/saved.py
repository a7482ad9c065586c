"""Uses a language model from a checkpoint, outside a run."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.runs.export_features import write_features
from gputui.engine.tasks.lm import features
from gputui.engine.tasks.lm.batches import ScoringRows
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.objective import LanguageObjective
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.saved import mean_scores, restore


class SavedLanguageModel:
    """A checkpoint's language model, restored on the devices of a query."""

    def __init__(self, checkpoint: LoadedCheckpoint) -> None:
        spec, devices = checkpoint.spec, checkpoint.devices
        self._config: LMConfig = spec.config
        names = runtime.open_devices(devices, spec.config)
        self._objective, self._mode = restore(
            LanguageObjective, spec, checkpoint.arrays, names, devices
        )

    def generate(self, prompt: bytes, length: int, temperature: float, seed: int) -> bytes:
        """Return `length` bytes that continue the prompt."""
        return self._objective.generate(prompt, length, temperature, (seed, 0))

    def score(self, text: NDArray[np.uint8]) -> dict[str, Any]:
        """Score a text in the rows that validation uses, so that the two losses agree."""
        train = self._config.train
        scores, count = mean_scores(
            self._mode, ScoringRows(text, train.batch_size, train.seq_length)
        )
        return scores | {"bits_per_byte": scores["loss"] / math.log(2), "bytes": count}

    def write_features(self, lines: Sequence[bytes], target: Path) -> tuple[int, int]:
        """Write a row of features for each line to an .npy file, and return its shape."""
        shape = (len(lines), self._config.model.width)
        write_features(target, shape, features.embed(self._objective, lines))
        return shape
