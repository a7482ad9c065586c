"""`TextWriter`: turns the tokens that a model generates into text, as they come."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from gputui.engine.queries import Message
from gputui.engine.tasks.tokens.data.record import TokenData
from gputui.engine.tasks.tokens.tokenizer import Tokenizer
from gputui.engine.text import pluralize

if TYPE_CHECKING:
    from gputui.engine.tasks.tokens.generation import Generator


class TextWriter:
    """Writes text of any length. Once the model's positions are full, it rereads the last half."""

    def __init__(self, generator: "Generator", tokenizer: Tokenizer) -> None:
        self._generator = generator
        self._tokenizer = tokenizer

    def write(
        self,
        prompt_ids: Sequence[int],
        max_tokens: int,
        *,
        temperature: float,
        seed: Sequence[int],
        adapter: bool = True,
        is_chat: bool = False,
    ) -> Iterator[str]:
        """Yield the text of each token, which is empty for the first part of a character."""
        positions = self._generator.max_positions
        # Some tokenizers drop the space that a text starts with, which only an answer can spare.
        decode = self._tokenizer.decode_stream(() if is_chat else prompt_ids)
        context, written = list(prompt_ids[-positions:]), 0
        while written < max_tokens:
            for token in self._generator.stream(
                tuple(context),
                max_tokens - written,
                temperature=temperature,
                seed=(*seed, written),
                stop_tokens=self._tokenizer.stop_tokens,
                adapter=adapter,
            ):
                context.append(token)
                written += 1
                yield decode(token)
            if len(context) <= positions:  # it had room to go on
                return
            context = context[-max(positions // 2, 1) :]


def opening_text(data: TokenData) -> str:
    """Return what stands for an empty prompt. Plain text has many lines, but few starts."""
    return "\n" if data.base is None and data.train.is_continuous else ""


def fit_prompt(
    prompt: str | Sequence[Message],
    tokenizer: Tokenizer,
    positions: int,
    max_tokens: int,
    notices: list[str],
) -> list[int]:
    """Encode a text or a chat, and cut its start if the model has too few positions for it.

    A chat loses its oldest turns first, but not its system message, and keeps room for the answer.
    """
    if isinstance(prompt, str):
        ids = tokenizer.encode_text(prompt)
    else:
        chat = msgspec.to_builtins(list(prompt))
        system = chat[:1] if chat[0]["role"] == "system" else []
        ids, dropped = tokenizer.encode_chat(chat), 0
        for start in range(len(system) + 1, len(chat)):
            if len(ids) <= positions - min(max_tokens, positions // 4):
                break
            if chat[start]["role"] == "user":
                ids, dropped = tokenizer.encode_chat(system + chat[start:]), start - len(system)
        if dropped:
            notices.append(
                f"the model has {positions:,} positions, so it did not read "
                f"the oldest {pluralize(dropped, 'message')}"
            )
    if len(ids) > positions:
        notices.append(
            f"the prompt has {len(ids):,} tokens, and the model read only the last {positions:,}"
        )
    return ids[-positions:]
