"""`TrainedModel`: a checkpoint with its base and its tokenizer, as the exports read it."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy its bfloat16)
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.cache import OnProgress
from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.tasks.tokens.architecture import Shapes
from gputui.engine.tasks.tokens.base import read_weights
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.text import format_bytes


class TrainedModel:
    """Gives a run's weights one at a time, so that a base need never be in memory as a whole."""

    def __init__(
        self, spec: TokenRun, arrays: Arrays, data_folder: Path, on_progress: OnProgress
    ) -> None:
        self.config, self.base, self.is_chat = spec.config, spec.data.base, spec.data.is_chat
        self.architecture = spec.data.architecture(spec.config)
        self.tokenizer = spec.data.tokenizer.open(data_folder)
        self._arrays, self._data_folder, self._on_progress = arrays, data_folder, on_progress

    @property
    def stop_tokens(self) -> list[int]:
        """The tokens that end an answer, with the tokenizer's own end token first."""
        ends = [self.tokenizer.eos, *self.tokenizer.stop_tokens]
        return [token for token in dict.fromkeys(ends) if token is not None]

    def generation_config(self) -> dict[str, Any]:
        """Return the base's defaults for generation, with the tokens that this run stops at."""
        defaults = json.loads(self.base.generation) if self.base else {}
        for key in ("_from_model_config", "transformers_version"):
            defaults.pop(key, None)
        start = {"bos_token_id": self.tokenizer.bos}
        return start | defaults | {"eos_token_id": self.stop_tokens or None}

    def trained(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._arrays[WEIGHTS + name], np.float32)

    def merged_weights(self) -> Iterator[tuple[str, NDArray[np.float32]]]:
        """Yield each weight in the order of `weight_shapes`, with its adapter added to it."""
        shapes = self.architecture.weight_shapes()
        done, total = 0, 4 * count_values(shapes)
        if self.base and self.config.lora.rank:
            stored = read_weights(self.base, self._data_folder)
            weights = ((name, self._merge(name, weight)) for name, weight in stored)
        else:
            weights = ((name, self.trained(name)) for name in shapes)
        for name, weight in weights:
            yield name, weight
            done += weight.nbytes
            self._on_progress(done, total)

    def _merge(self, name: str, frozen: NDArray[Any]) -> NDArray[np.float32]:
        weight = frozen.astype(np.float32, copy=False)
        layer, _, part = name.rpartition(".")
        if part != "weight" or f"{WEIGHTS}{layer}.lora_A.weight" not in self._arrays:
            return weight
        down, up = (self.trained(f"{layer}.lora_{side}.weight") for side in "AB")
        change = (self.config.lora.scale * up) @ down
        merged: NDArray[np.float32] = weight + (change.T if self.architecture.is_gpt2 else change)
        return merged


def count_values(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def cast(name: str, weight: NDArray[np.float32], dtype: str) -> NDArray[Any]:
    """Return a contiguous weight of this type, or raise InputError if it does not fit that."""
    if dtype == "float16" and np.abs(weight).max() > np.finfo(np.float16).max:
        raise InputError(f"{name} has values too large for float16: use bfloat16 or float32")
    return np.ascontiguousarray(weight, dtype)


def check_room(folder: Path, size: float) -> None:
    """Refuse at once an export that would fill the disk after minutes of writing."""
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the export needs {format_bytes(size)}, and its disk has {format_bytes(free)} free. "
            "Free some space, or choose a smaller --dtype"
        )
