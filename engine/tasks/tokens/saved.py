"""Uses a token model from a checkpoint, outside a run."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.runs.export_features import write_features
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.tasks.tokens.data.batches import PreparedSet, scoring_batches
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.tasks.tokens.generation import Generator
from gputui.engine.tasks.tokens.objective import TokenObjective
from gputui.engine.tasks.tokens.questions import WriteTokens
from gputui.engine.tasks.tokens.text_writer import TextWriter, fit_prompt, opening_text
from gputui.engine.text import pluralize
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.saved import mean_scores, restore

_BATCH_TOKENS = 2048
_MAX_EMBEDDED_TOKENS = 2048
"""Attention's memory grows with the square of a line's length."""


class SavedTokenModel:
    """A checkpoint's model and tokenizer, restored on the devices of a query."""

    def __init__(self, checkpoint: LoadedCheckpoint) -> None:
        spec: TokenRun = checkpoint.spec
        devices, data_folder = checkpoint.devices, checkpoint.folder.data
        names = runtime.open_devices(devices, spec.config)
        build = partial(TokenObjective, data_folder=data_folder)
        objective, self._mode = restore(build, spec, checkpoint.arrays, names, devices)
        self._data_folder, self._opening = data_folder, opening_text(spec.data)
        self._config, self._decoder = spec.config, objective.model
        self._positions = self._decoder.architecture.max_positions
        self._tokenizer = spec.data.tokenizer.open(data_folder)
        self._writer = TextWriter(Generator(self._decoder), self._tokenizer)

    def write(self, question: WriteTokens, notices: list[str]) -> Iterator[str]:
        """Yield the text that continues a prompt or answers a chat, a token at a time."""
        length, written, is_chat = question.length, 0, not isinstance(question.prompt, str)
        prompt = question.prompt or self._opening
        ids = fit_prompt(prompt, self._tokenizer, self._positions, length, notices)
        for piece in self._writer.write(
            ids, length, temperature=question.temperature, seed=(question.seed,), is_chat=is_chat
        ):
            written += 1
            yield piece
        if written == length and is_chat:
            notices.append(f"the answer was cut at {pluralize(length, 'token')}")

    def score(self, examples: PreparedSet) -> dict[str, Any]:
        """Score examples in the batches that validation uses, so that the two losses agree."""
        scores, count = mean_scores(
            self._mode, scoring_batches(examples, self._config, self._data_folder)
        )
        return scores | {"perplexity": math.exp(min(scores["loss"], 700)), "tokens": count}

    def write_features(
        self, lines: Sequence[str], target: Path, notices: list[str]
    ) -> tuple[int, int]:
        """Write each line's mean features to an .npy file, and return its shape."""
        limit = min(self._positions, _MAX_EMBEDDED_TOKENS)
        encoded = [np.array(self._tokenizer.encode_text(line), np.int32) for line in lines]
        if long := [number for number, ids in enumerate(encoded, 1) if len(ids) > limit]:
            notices.append(
                f"read only the first {limit:,} tokens of {pluralize(len(long), 'line')}, "
                f"first at line {long[0]:,}"
            )
        shape = (len(lines), self._decoder.architecture.width)
        write_features(target, shape, self._embed([ids[:limit] for ids in encoded]))
        return shape

    def _embed(
        self, lines: Sequence[NDArray[np.int32]]
    ) -> Iterator[tuple[Any, NDArray[np.float32]]]:
        """Yield batches of line indices, with the mean of those lines' last features."""
        grid = tf.TensorSpec([None, None], tf.int64)
        features = tf.function(self._decoder.features, [grid, grid], autograph=False)
        lengths = np.array([len(ids) for ids in lines])
        # Lines of similar length go together, so that little of a batch is padding.
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            columns = lengths[order[0]]
            indices, order = np.split(order, [max(_BATCH_TOKENS // columns, 1)])
            is_real = np.arange(columns) < lengths[indices, None]
            ids = np.zeros(is_real.shape, np.int64)
            ids[is_real] = np.concatenate([lines[index] for index in indices])
            rows = features(ids, np.arange(columns) * is_real).numpy().astype(np.float32)
            yield indices, rows.mean(axis=1, where=is_real[..., None])
