"""`ChatTemplate`: turns messages into a model's own text, and says which of it is trained on."""

import contextlib
import json
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.chat_turns import Message, Span
from gputui.engine.text import printable

MAX_SECONDS = 10.0
"""The processor time that a template may take over one chat."""

DEFAULT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
"""It needs no special token but the end token, so it suits any model."""


class Chat(NamedTuple):
    """A conversation to render."""

    messages: Sequence[Message]
    variables: Mapping[str, Any] = MappingProxyType({})
    """More for the template, such as `tools`."""
    trained_from: int | None = 0
    """The first message that may be trained on. None asks for a prompt for the next answer."""


class RenderedChat(NamedTuple):
    """A chat's text, and the characters of it that the assistant writes."""

    text: str
    spans: list[Span]


class ChatError(InputError):
    """A template failed on one of the chats that it was given."""

    def __init__(self, reason: str, index: int) -> None:
        super().__init__(f"the chat template failed: {printable(reason)}")
        self.index = index


class ChatTemplate:
    """Renders chats in a process of its own, which lasts as long as this object."""

    def __init__(self, source: str, special: Mapping[str, str], end_tokens: Sequence[str]) -> None:
        """`special` has variables such as `eos_token`. Any of `end_tokens` ends a turn."""
        self._settings = (MAX_SECONDS, source, dict(special), list(end_tokens))
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def render(self, chats: Sequence[Chat]) -> list[RenderedChat]:
        if not chats:
            return []
        requests = [(chat.messages, dict(chat.variables), chat.trained_from) for chat in chats]
        with self._lock:
            # A process that an error interrupts is not used again, as it may have more to say.
            process, self._process = self._process or self._start(), None
            _send(process, requests)
            assert process.stdout
            lines = [process.stdout.readline() for _ in chats]
            self._process = process if lines[-1] else None
        stopped = f"it did not finish within {self._settings[0]:g} s"
        replies = [json.loads(line) if line.endswith(b"\n") else stopped for line in lines]
        for index, reply in enumerate(replies):
            if isinstance(reply, str):
                raise ChatError(reply, index)
        return [RenderedChat(*reply) for reply in replies]

    def _start(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.chat_sandbox"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C in a chat stops an answer, and must not end this
        )
        weakref.finalize(self, _stop, process)
        _send(process, self._settings)
        return process


def _send(process: "subprocess.Popen[bytes]", value: object) -> None:
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # the missing reply reports it
        process.stdin.write(json.dumps(value, default=str).encode() + b"\n")
        process.stdin.flush()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()
