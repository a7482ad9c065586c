"""Turns examples into token ids, and says which of those are trained on."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from gputui.engine.tasks.tokens.chat import Chat, ChatError, RenderedChat
from gputui.engine.tasks.tokens.chat_turns import Span, shared_start
from gputui.engine.tasks.tokens.data.examples import Completion, Example, Passage
from gputui.engine.tasks.tokens.tokenizer import Tokenizer


class Encoded(NamedTuple):
    """An example's tokens."""

    ids: list[int]
    trained: list[Span]
    question: Span = (0, 0)
    """The tokens that the first trained ones answer, without the template around them."""


class Encoder:
    """Encodes the examples of one set, in order."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._sizes: list[int] = tokenizer.spelled_bytes.tolist()
        self._writes_tool_calls = "tool_calls" in tokenizer.template_or_default
        self._after_passage = False

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        """Raises ChatError with the index of an example that the template fails on."""
        chats = {n: example for n, example in enumerate(examples) if isinstance(example, Chat)}
        for number, chat in chats.items():
            if not self._writes_tool_calls and any(m.get("tool_calls") for m in chat.messages):
                raise ChatError("it has no way to write this chat's tool_calls", number)
        try:
            results = self._tokenizer.chat.render(list(chats.values())) if chats else []
        except ChatError as error:
            error.index = list(chats)[error.index]
            raise
        rendered = dict(zip(chats, results, strict=True))
        texts = [rendered[n].text if n in chats else _text(e) for n, e in enumerate(examples)]
        return [
            self._chat(chats[n], rendered[n], ids) if n in chats else self._plain(examples[n], ids)
            for n, ids in enumerate(self._tokenizer.encode_all(texts))
        ]

    def _plain(self, example: Example, ids: list[int]) -> Encoded:
        start, eos = self._tokenizer.start, self._tokenizer.eos
        if isinstance(example, Passage):
            if example.is_first:  # an end token parts a file from the one before it
                ids = [eos] * self._after_passage + start + ids
            self._after_passage = True
            return Encoded(ids, [(0, len(ids))])
        start = [] if ids[: len(start)] == start else start
        whole = start + ids + ([] if ids[-1:] == [eos] else [eos])
        if not isinstance(example, Completion):
            return Encoded(whole, [(0, len(whole))])
        spans = [(len(example.prompt), len(_text(example)))]
        first = len(start) + self._token_spans(_text(example), ids, spans)[0][0]
        trained = [(first, len(whole))] if example.completion else []
        return Encoded(whole, trained, (len(start), first))

    def _chat(self, chat: Chat, rendered: RenderedChat, ids: list[int]) -> Encoded:
        text, spans = rendered
        answers = [m for m in chat.messages[chat.trained_from :] if m["role"] == "assistant"]
        if len(answers) == len(spans):  # OpenAI's format gives a weight of 0 to an answer to skip
            spans = [span for span, m in zip(spans, answers, strict=True) if m.get("weight") != 0]
            answers = [m for m in answers if m.get("weight") != 0]
        # An end token alone would only teach the model to say nothing.
        if not (spans and any(m["content"].strip() or m.get("tool_calls") for m in answers)):
            return Encoded(ids, [])
        before = chat.messages[: next(n for n, m in enumerate(chat.messages) if m is answers[0])]
        asked = before[-1]["content"].strip() if before else ""
        at = text.rfind(asked, 0, spans[0][0])
        question = (at, at + len(asked)) if at >= 0 else (0, spans[0][0])
        question, *trained = self._token_spans(text, ids, [question, *spans])
        return Encoded(ids, trained, question)

    def _token_spans(self, text: str, ids: list[int], spans: Sequence[Span]) -> list[Span]:
        """Return the tokens that overlap each span of characters. `tokenizers` has no offsets."""
        offsets = [0, *accumulate(map(self._sizes.__getitem__, ids))]
        is_spelled_out = offsets[-1] == len(text.encode(errors="replace"))

        def offset(character: int) -> int:
            if is_spelled_out:
                return len(text[:character].encode(errors="replace"))
            # The tokenizer has added spaces or composed accents, and does so to a prefix too.
            prefix = self._tokenizer.encode_all([text[:character]])[0]
            shared = shared_start(prefix, ids)
            return offsets[shared] + sum(map(self._sizes.__getitem__, prefix[shared:]))

        return [
            (bisect_right(offsets, offset(a)) - 1, min(bisect_left(offsets, offset(b)), len(ids)))
            for a, b in spans
        ]


def _text(example: Example) -> str:
    if isinstance(example, Completion):
        return example.prompt + example.completion
    return example.text if isinstance(example, Passage) else str(example)
