"""The process that renders a chat template, in Jinja's sandbox.

A template is a stranger's program. The sandbox keeps it from files and from Python, but not from
looping or allocating without end, so it runs here, under the kernel's limits on time and memory.
Each line of input is a list of requests, and each request is answered by one line of JSON.
"""

import contextlib
import json
import resource
import secrets
import signal
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, ext, nodes
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gputui.engine.tasks.tokens import chat_turns
from gputui.engine.tasks.tokens.chat_turns import Message, Span

_MAX_MEMORY = 2**30
_MARK = secrets.token_hex(16)
"""Stands on both sides of a `generation` block while it is rendered. No message can hold it."""


class _GenerationTag(ext.Extension):
    """`{% generation %}`, with which a template says what the assistant writes."""

    tags: ClassVar = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_enclose"), [], [], body, lineno=line)

    def _enclose(self, caller: Callable[[], str]) -> str:
        return _MARK + caller() + _MARK


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


class _Renderer:
    def __init__(self, source: str, special: dict[str, str], end_tokens: list[str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        helpers = {"raise_exception": _raise_exception, "strftime_now": datetime.now().strftime}
        unset = {"tools": None, "documents": None}
        self._template = environment.from_string(source, {**helpers, **unset, **special})
        # Jinja copies the globals for each rendering, which is slow while they are a ChainMap.
        self._template.globals = dict(self._template.globals)
        self._end_tokens = end_tokens

    def answer(
        self, messages: list[Message], variables: dict[str, Any], trained_from: int | None
    ) -> tuple[str, list[Span]]:
        def marked(count: int, prompt: bool) -> str:
            given = {"messages": messages[:count], "add_generation_prompt": prompt}
            text = self._template.render(variables | given)
            if len(text) > 2**20 and len(text) > 2**20 + 10 * len(json.dumps([given, variables])):
                raise TemplateError(f"it writes {len(text):,} characters for a far shorter chat")
            return text

        def render(count: int, prompt: bool) -> str:
            return marked(count, prompt).replace(_MARK, "")

        if trained_from is None:
            return render(len(messages), True), []
        parts = marked(len(messages), False).split(_MARK)
        text = "".join(parts)
        if len(parts) > 1:
            skipped = len(render(trained_from, False)) if trained_from else 0
            return text, [span for span in chat_turns.odd_parts(parts) if span[1] > skipped]
        return text, chat_turns.find(text, messages, trained_from, render, self._end_tokens)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it needs over 1 GiB of memory"
    if isinstance(error, TemplateSyntaxError):
        return f"its line {error.lineno} is not valid Jinja: {error.message}"
    return str(error)[:300] or type(error).__name__


def main() -> None:
    with contextlib.suppress(ValueError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    # The timer's signal ends the process, even within one long call into C.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    seconds, *settings = json.loads(sys.stdin.buffer.readline())
    renderer = None
    for line in sys.stdin.buffer:
        for request in json.loads(line):
            signal.setitimer(signal.ITIMER_PROF, seconds)
            try:
                renderer = renderer or _Renderer(*settings)
                reply = json.dumps(renderer.answer(*request))
            except Exception as error:  # a template can raise anything
                reply = json.dumps(_describe(error))
            signal.setitimer(signal.ITIMER_PROF, 0)
            print(reply, flush=True)


if __name__ == "__main__":
    main()
