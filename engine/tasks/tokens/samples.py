"""`Sampler`: the text that the dashboard shows while a token model trains."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from gputui.engine.events import AnswerPair, Answers, Sample
from gputui.engine.io import cache
from gputui.engine.tasks.tokens.data.opened import OpenedData
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.tasks.tokens.text_writer import TextWriter, opening_text
from gputui.engine.tasks.tokens.tokenizer import Tokenizer

if TYPE_CHECKING:
    from gputui.engine.tasks.tokens.generation import Generator

SAMPLE_SECONDS = 5.0
"""All the answers of one model share this time, since a pause or a stop must wait for them."""
MIN_TOKENS = 16
"""A shorter answer would show nothing, so these are written however long they take."""
CUT_MARK = "…"


class _CachedAnswer(Struct):
    text: str


class Sampler:
    """Gives a base's and its tuned model's answers to held-out prompts, or else a plain sample.

    Build it before a checkpoint is loaded: without an adapter, only then can the base answer.
    Its answers go in the cache, so that later starts need not wait for them.
    """

    def __init__(
        self,
        generator: "Generator",
        tokenizer: Tokenizer,
        opened_data: OpenedData,
        spec: TokenRun,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._writer = TextWriter(generator, tokenizer)
        self._tokenizer = tokenizer
        self._clock = clock
        self._is_warm = False
        self._base_answers: dict[tuple[int, ...], str] = {}
        self.configure(opened_data, spec)
        if not spec.config.lora.rank:
            self._ask_base()

    def configure(self, opened_data: OpenedData, spec: TokenRun) -> None:
        self._config, self._base = spec.config, spec.data.base
        self._opening, sample = opening_text(spec.data), spec.config.sample
        wanted = self._base and sample.length and sample.prompts
        self._prompts = opened_data.held_out_prompts(sample.prompts) if wanted else []

    def warm_up(self) -> None:
        """Do what only the first sample needs, so that it costs as much as later ones."""
        if self._prompts or (self._config.sample.length and not self._base):
            self._trace()
        if self._config.lora.rank:
            self._ask_base()

    def sample(self, step: int) -> Answers | Sample | None:
        if not self._base and self._config.sample.length:
            opening = self._tokenizer.encode_text(self._opening)
            return Sample(step=step, text=self._write(opening, step))
        if not self._prompts:
            return None
        self.warm_up()  # a live change may have brought new prompts
        pairs = [
            AnswerPair(
                prompt=prompt.text,
                reference=prompt.reference,
                base=self._base_answers.get(tuple(prompt.ids)),
                tuned=self._write(prompt.ids),
            )
            for prompt in self._prompts
        ]
        return Answers(step=step, pairs=pairs)

    def _ask_base(self) -> None:
        if self._base is None:
            return
        files, config = self._base.stored, self._config
        for ids in (tuple(prompt.ids) for prompt in self._prompts):
            asked = (self._base.architecture, ids, config.seed, config.sample)
            key = cache.stamp((), ("base answer", [file.digest for file in files], asked))
            if not (answer := cache.recall(key, _CachedAnswer)):
                answer = _CachedAnswer(self._write(ids, adapter=False))
                cache.remember(key, answer, files[0])
            self._base_answers[ids] = answer.text

    def _trace(self) -> None:
        if not self._is_warm:
            self._is_warm = True
            list(self._writer.write([0], 1, temperature=0, seed=()))

    def _write(self, prompt_ids: Sequence[int], step: int = 0, *, adapter: bool = True) -> str:
        """Write until the time is up. Answers share one seed, so only their weights differ."""
        self._trace()
        sample, text = self._config.sample, ""
        deadline = self._clock() + SAMPLE_SECONDS / max(len(self._prompts), 1)
        pieces = self._writer.write(
            prompt_ids,
            sample.length,
            temperature=sample.temperature,
            seed=(self._config.seed, step),
            adapter=adapter,
        )
        for count, piece in enumerate(pieces, 1):
            text += piece
            if self._clock() > deadline and MIN_TOKENS <= count < sample.length:
                return text + CUT_MARK
        return text
