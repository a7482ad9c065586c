"""`OpenedData`: a run's data as a worker uses it, in batches and held-out prompts."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gputui.engine.io.sampling import sample
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data.batches import ScoringBatches, TokenBatches
from gputui.engine.tasks.tokens.data.rows import CutRows, PackedRows, Rows
from gputui.engine.tasks.tokens.tokenizer import Tokenizer

_TEXT_PROMPT_TOKENS = 24
_REFERENCE_TOKENS = 256


class RunRows(NamedTuple):
    """The rows of each of a run's sets."""

    train: Rows
    valid: Rows | None
    sets: Mapping[str, Rows]


class Prompt(NamedTuple):
    """The start of a held-out example, for a model to go on from."""

    ids: list[int]
    text: str
    """What to show of it: a chat's question, without the template."""
    reference: str
    """How the example goes on."""


class OpenedData:
    """Gives a run's batches for one config."""

    def __init__(self, rows: RunRows, tokenizer: Tokenizer, config: TokenConfig) -> None:
        self.rows, self.tokenizer, self._config = rows, tokenizer, config

        def scored(each: Rows) -> ScoringBatches:
            size, limit = config.train.batch_size, config.valid.batches
            return ScoringBatches(each, size, tokenizer.scored_bytes, limit)

        self.validation = None if rows.valid is None else scored(rows.valid)
        self.sets = {name: scored(each) for name, each in rows.sets.items()}
        self.examples = len(rows.train.used) if isinstance(rows.train, PackedRows) else None
        self._last_plan: tuple[int, TokenBatches] | None = None

    def plan(self, epoch: int) -> TokenBatches:
        """Return an epoch's batches. The loop asks at every step, so the last are kept."""
        if self._last_plan is None or self._last_plan[0] != epoch:
            size, shuffle = self._config.train.batch_size, (self._config.seed, epoch)
            batches = TokenBatches(self.rows.train, size, self.tokenizer.scored_bytes, shuffle)
            self._last_plan = epoch, batches
        return self._last_plan[1]

    def held_out_prompts(self, count: int) -> list[Prompt]:
        """Return the same prompts at every call. A run with no validation has none."""
        rows = self.rows.valid
        if rows is None or not count or not len(rows):
            return []
        if isinstance(rows, CutRows):
            end = rows.start + rows.inputs + 1
            starts = rows.start + sample(len(rows), count) * rows.length
            return [self._text_prompt(rows, start, end) for start in starts.tolist()]
        return [self._prompt(rows, n) for n in rows.used[sample(len(rows.used), count)].tolist()]

    def _prompt(self, rows: PackedRows, example: int) -> Prompt:
        entry, decode = rows.tokens.index[example], self.tokenizer.decode
        start, first = int(entry["start"]), int(entry["first_trained"])
        if entry["is_text"]:
            return self._text_prompt(rows, start, start + int(entry["length"]))
        ids, is_trained = rows.tokens.read(start, start + int(entry["length"]))
        answer = ids[first : first + int(np.argmin(np.append(is_trained[first:], False)))]
        question = decode(ids[entry["question_start"] : entry["question_end"]])
        return Prompt(ids[:first].tolist(), question.strip(), self._plain_text(answer.tolist()))

    def _text_prompt(self, rows: Rows, start: int, end: int) -> Prompt:
        ids = rows.tokens.read(start, min(end, start + _REFERENCE_TOKENS))[0].tolist()
        cut = max(min(_TEXT_PROMPT_TOKENS, len(ids) // 2, rows.length // 2), 1)
        return Prompt(ids[:cut], self._plain_text(ids[:cut]), self._plain_text(ids[cut:]))

    def _plain_text(self, ids: list[int]) -> str:
        hidden = {self.tokenizer.eos, *self.tokenizer.special_ids}
        return self.tokenizer.decode(number for number in ids if number not in hidden)
