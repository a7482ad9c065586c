"""The `chat` command: one answer, or a conversation that keeps its history and its model."""

import asyncio
import contextlib
import importlib
import signal
import sys
from collections.abc import Iterator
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
    start = [] if system is None else [{"role": "system", "content": system}]
    is_typed = prompt is None and bool(sys.stdin) and sys.stdin.isatty()
    # The loop runs only during an answer, so that `input` has the main thread and its Ctrl-C.
    with asyncio.Runner() as runner:
        opened = runner.run(client.open_run(run))
        runner.run(opened.check_chat())
        conversation = opened.conversation(low_priority=False, gpu=gpu)
        try:
            if is_typed:
                print_stderr(f"loading {opened.name}…")
                loaded = runner.run(conversation.chat("Hello", **settings | {"length": 0}))
                print_stderr(f"The weights are those of step {loaded.step:,}. {_HELP}")
            history = start
            lines = _typed_lines() if is_typed else _piped_lines() if prompt is None else [prompt]
            for line in filter(str.strip, lines):
                if prompt is None and line.strip() == _LEAVE:
                    break
                if prompt is None and line.strip() == _AFRESH:
                    history = start
                    print_stderr("started afresh")
                    continue
                history = [*history, {"role": "user", "content": line}]
                reply = runner.run(_answer(conversation, history, settings, stoppable=is_typed))
                history.append({"role": "assistant", "content": reply})
        finally:
            runner.run(conversation.aclose())


async def _answer(
    conversation: client.Conversation,
    history: list[dict[str, str]],
    settings: dict[str, Any],
    *,
    stoppable: bool,
) -> str:
    """Print the model's answer as it comes, and return it."""
    loop = asyncio.get_running_loop()
    if stoppable:
        loop.add_signal_handler(signal.SIGINT, conversation.stop_writing)
    try:
        with print_streamed() as on_text:
            answer = await conversation.chat(history, on_text=on_text, **settings)
    finally:
        loop.remove_signal_handler(signal.SIGINT)
    return print_notices(answer).text.decode()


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
