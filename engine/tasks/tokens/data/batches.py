"""Builds batches from rows. A batch is a pure function of the data, seed, epoch and shape."""

from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gputui.engine.io import cache
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data.batch import TokenBatch
from gputui.engine.tasks.tokens.data.rows import Piece, Rows, Shuffle, all_rows, refuse_empty
from gputui.engine.tasks.tokens.data.token_set import TokenSet
from gputui.engine.tasks.tokens.tokenizer import StoredTokenizer


def steps_in(rows: Rows, batch_size: int) -> int:
    return -(-len(rows) // batch_size)


class TokenBatches:
    """One pass over some rows. They are shared evenly among the steps, and the rest is padding."""

    def __init__(
        self, rows: Rows, batch_size: int, token_bytes: NDArray[np.int64], shuffle: Shuffle
    ) -> None:
        self.rows, self._batch_size, self._token_bytes = rows, batch_size, token_bytes
        self._order = rows.order(shuffle)

    def __len__(self) -> int:
        return steps_in(self.rows, self._batch_size)

    def pieces(self, position: int) -> list[list[Piece]]:
        """Return what each row of a batch holds. Rows of padding alone are left off."""
        if not 0 <= position < len(self):
            raise IndexError(position)
        first, stop = (len(self.rows) * at // len(self) for at in (position, position + 1))
        return [self._order(number) for number in range(first, stop)]

    def __getitem__(self, position: int) -> TokenBatch:
        shape = (self._batch_size, self.rows.length)
        inputs, targets, positions = (np.zeros(shape, np.int64) for _ in range(3))
        weights = np.zeros(shape, np.float32)
        for row, pieces in enumerate(self.pieces(position)):
            end = 0
            for start, count in pieces:
                first = self.rows.shared if end else 0
                ids, is_trained = self.rows.tokens.read(start + first, start + count + 1)
                place, end = (row, slice(end, end + count - first)), end + count - first
                inputs[place], targets[place], weights[place] = ids[:-1], ids[1:], is_trained[1:]
                positions[place] = np.arange(first, count)
        ratio = np.full(self._batch_size, self._tokens_per_byte(targets[weights > 0]), np.float32)
        shared = np.full(self._batch_size, self.rows.shared, np.int64)
        return TokenBatch(inputs, targets, weights, positions, shared, ratio)

    def _tokens_per_byte(self, trained: NDArray[np.int64]) -> float:
        return len(trained) / max(int(self._token_bytes[trained].sum()), 1)


class ScoringBatches(TokenBatches):
    """The batches of a set that is scored, of which only the first `limit` count if that is set."""

    def __init__(
        self, rows: Rows, batch_size: int, token_bytes: NDArray[np.int64], limit: int = 0
    ) -> None:
        super().__init__(rows, batch_size, token_bytes, None)
        self._limit = limit

    @cached_property
    def totals(self) -> tuple[int, int]:
        """The tokens that are scored, and the bytes of their text."""
        tokens = size = 0
        for position in range(min(self._limit or len(self), len(self))):
            for start, count in (piece for row in self.pieces(position) for piece in row):
                ids, is_trained = self.rows.tokens.read(start + 1, start + count + 1)
                tokens += int(is_trained.sum())
                size += int(self._token_bytes[ids[is_trained]].sum())
        return tokens, size

    def _tokens_per_byte(self, trained: NDArray[np.int64]) -> float:
        return self.totals[0] / max(self.totals[1], 1)


class PreparedSet(Struct, frozen=True):
    """Files that `evaluate` has tokenised."""

    tokens: TokenSet
    tokenizer: StoredTokenizer

    @property
    def notices(self) -> list[str]:
        return [notice for file in self.tokens.files for notice in file.notices]


def scoring_batches(prepared: PreparedSet, config: TokenConfig, folder: Path) -> ScoringBatches:
    """Return the batches of a set as validation lays them out, so that the two losses agree."""
    rows = all_rows(prepared.tokens.open(cache.folder()), config.train.seq_length)
    refuse_empty(rows, "the data to score")
    token_bytes = prepared.tokenizer.open(folder).scored_bytes
    return ScoringBatches(rows, config.train.batch_size, token_bytes)
