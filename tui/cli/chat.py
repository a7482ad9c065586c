"""The `chat` command: one answer, or a conversation that keeps its history and its model."""

import asyncio
import contextlib
import importlib
import signal
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer
from typer import Option

from gputui.engine import client, text
from gputui.tui.cli import options
from gputui.tui.cli.output import print_notices, print_stderr, print_streamed

commands = typer.Typer()

_AFRESH, _LEAVE = "/new", "/exit"
_HELP = f"{_AFRESH} starts afresh, Ctrl-C stops an answer, and Ctrl-D or {_LEAVE} leaves."


@commands.command()
def chat(
    run: options.RunName,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="Answer this one message, and exit.")
    ] = None,
    system: Annotated[
        str | None, Option(metavar="TEXT", help="A system message to begin with.")
    ] = None,
    length: Annotated[int, Option(metavar="N", help="The most tokens in an answer.")] = 500,
    temperature: options.Temperature = 0.8,
    seed: options.Seed = None,
    checkpoint: options.From = "best",
    gpu: options.Gpu = None,
) -> None:
    """Talk with a run's model, through its chat template.

    Without --prompt, each line of stdin is a message of one conversation. The line /new starts
    afresh, Ctrl-C stops an answer, and Ctrl-D or /exit leaves. The run may be training meanwhile.

    \b
    gputui chat my-run
    gputui chat my-run --prompt 'Say hello.' --temperature 0
    """
    if prompt is not None and not prompt.strip():
        raise client.InputError("--prompt is empty: leave it out to hold a conversation")
    settings = {
        "length": length,
        "temperature": temperature,
        "seed": seed,
        "checkpoint": checkpoint,
    }
    # The loop runs only during an answer, so that `input` has the main thread and its Ctrl-C.
    with asyncio.Runner() as runner:
        opened = runner.run(client.open_run(run))
        runner.run(opened.check_chat())
        conversation = opened.conversation(low_priority=False, gpu=gpu)
        session = _ChatSession(runner, conversation, system, settings)
        try:
            if prompt is not None:
                session.say(prompt)
            elif sys.stdin and sys.stdin.isatty():
                print_stderr(f"loading {opened.name}…")
                print_stderr(f"The weights are those of step {session.load():,}. {_HELP}")
                session.converse(_typed_lines(), is_typed=True)
            else:
                session.converse(_piped_lines(), is_typed=False)
        finally:
            runner.run(conversation.aclose())


class _ChatSession:
    """Keeps a chat's history, and prints each answer as it is written."""

    def __init__(
        self,
        runner: asyncio.Runner,
        conversation: client.Conversation,
        system: str | None,
        settings: dict[str, Any],
    ) -> None:
        self._runner, self._conversation, self._settings = runner, conversation, settings
        self._start = [] if system is None else [{"role": "system", "content": system}]
        self._history = self._start

    def load(self) -> int:
        """Load the model by asking it for one token, and return the step of its weights."""
        chat = [*self._start, {"role": "user", "content": "Hello"}]
        settings: dict[str, Any] = self._settings | {"length": min(self._settings["length"], 1)}
        return self._runner.run(self._conversation.chat(chat, **settings)).step

    def converse(self, lines: Iterable[str], *, is_typed: bool) -> None:
        for line in filter(str.strip, lines):
            if line.strip() == _LEAVE:
                return
            if line.strip() == _AFRESH:
                self._history = self._start
                print_stderr("started afresh")
            elif is_typed:
                self._say_typed(line)
            else:
                self.say(line)

    def say(self, message: str) -> None:
        chat = [*self._history, {"role": "user", "content": message}]
        with print_streamed() as on_text:
            asked = self._conversation.chat(chat, on_text=on_text, **self._settings)
            answer = self._runner.run(asked)
        print_notices(answer)
        self._history = [*chat, {"role": "assistant", "content": answer.text.decode()}]

    def _say_typed(self, message: str) -> None:
        """Let Ctrl-C stop the answer, and go on after a refusal."""
        before = signal.signal(signal.SIGINT, lambda *_: self._conversation.stop_writing())
        try:
            self.say(message)
        except client.InputError as error:
            print_stderr(f"error: {error}")
        finally:
            signal.signal(signal.SIGINT, before)


def _typed_lines() -> Iterator[str]:
    """Yield what the user types. Ctrl-C discards the line, as in a shell."""
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # gives `input` line editing and a history
    while True:
        try:
            line = input("> " if sys.stdout.isatty() else "")
        except KeyboardInterrupt:
            print_stderr("")
            print_stderr(_HELP)
        except EOFError:
            print_stderr("")
            return
        else:
            yield line


def _piped_lines() -> Iterator[str]:
    """Yield each line as it arrives, since a program may wait for an answer before the next."""
    if not sys.stdin:
        raise client.InputError("stdin is closed: give a message with --prompt")
    stdin = sys.stdin.buffer
    first = stdin.readline()
    if text.detect_encoding(first) in text.WIDE_ENCODINGS:  # its lines do not end at a byte
        first += stdin.read()
    if not first:
        raise client.InputError("stdin is empty: give a message on each line, or with --prompt")
    while first:
        yield from text.decode(first).split("\n")
        first = stdin.readline()
