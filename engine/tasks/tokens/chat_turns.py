"""Finds the assistant's turns in a rendered chat, where the template does not mark them.

A turn starts where the prompt for it would end, and runs through its end token. It cannot be found
by rendering ever longer chats alone, because templates change earlier turns as a chat grows: Qwen3
drops their reasoning, and Mistral moves the system message to the last question.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

Message = dict[str, Any]
Span = tuple[int, int]
"""The first character or token of a passage, and one past its last."""
Render = Callable[[int, bool], str]
"""Renders this many of the messages, with or without the prompt for the next answer."""


def odd_parts(parts: Sequence[str]) -> list[Span]:
    """Return where the second, the fourth and so on of these parts lie, once they are joined."""
    ends = list(accumulate(map(len, parts)))
    return list(zip(ends[::2], ends[1::2], strict=False))


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """Return how many characters or tokens two sequences start with alike."""
    shortest = min(len(first), len(second))
    return bisect_left(range(shortest), True, key=lambda at: first[: at + 1] != second[: at + 1])


def find(
    text: str, messages: Sequence[Message], first: int, render: Render, end_tokens: Sequence[str]
) -> list[Span]:
    """Return the spans in `text` of the assistant's turns, from message number `first` on."""
    spans, end = [], 0
    for number, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        answer = str(message.get("content", "")).rpartition("</think>")[2].strip()
        start = _start(text, number, render, end) if number else max(text.find(answer), 0)
        is_plain = number + 1 < len(messages) and not message.get("tool_calls")
        following = str(messages[number + 1].get("content", "")).strip() if is_plain else ""
        end = _end(text, start, answer, following, end_tokens)
        if number >= first:
            spans.append((start, end))
    return spans


def _start(text: str, number: int, render: Render, after: int) -> int:
    prompt = render(number, True)
    if text.startswith(prompt):
        return len(prompt)
    history = render(number, False)
    if len(history) < len(prompt) and text.startswith(history):
        return shared_start(text, prompt)  # the prompt opens a block that the turn lacks
    # Something earlier has changed, so look for the longest ending of the prompt that is left.
    cut = bisect_left(range(len(prompt)), True, key=lambda at: text.find(prompt[at:], after) >= 0)
    if cut == len(prompt):
        raise ValueError(
            f"message {number + 1} cannot be found in what it writes: "
            "mark the assistant's turns with {% generation %}"
        )
    return text.find(prompt[cut:], after) + len(prompt) - cut


def _end(text: str, start: int, answer: str, following: str, end_tokens: Sequence[str]) -> int:
    """`following` is the next message. An end token that comes after it is another turn's."""
    found = text.find(answer, start)
    answer_end = found + len(answer) if found >= 0 else start
    # An answer may quote an end token, and tool calls may follow it.
    after = answer_end if any(token in answer for token in end_tokens) else start
    places = [(at, token) for token in end_tokens if (at := text.find(token, after)) >= 0]
    at, token = min(places, default=(answer_end, ""))
    return answer_end if following and following in text[answer_end:at] else at + len(token)
