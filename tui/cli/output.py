"""Prints for the commands. Results go to stdout, and everything else to stderr."""

import codecs
import contextlib
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from rich import progress
from rich.cells import cell_len
from rich.console import Console

from gputui.engine.client import Answer, OnProgress
from gputui.engine.text import format_bytes, printable

_LOGGED_BYTES = 2**16
"""Smaller data is slow only to load its reader, which is not worth a line in a log."""
_QUIET_SECONDS = 0.5
_LINE_SECONDS = 5.0


class StdoutClosed(OSError):
    """The reader of stdout has gone.

    It has no errno, as Typer would turn EPIPE into exit code 1.
    """


@contextlib.contextmanager
def _detect_closed_stdout() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise StdoutClosed from None


def print_text(text: str, end: str = "\n") -> None:
    with _detect_closed_stdout():
        print(_encodable(printable(text, keep="\n\t")), end=end)


def print_bytes(data: bytes) -> None:
    with _detect_closed_stdout():
        sys.stdout.buffer.write(data)


@contextlib.contextmanager
def print_streamed(prefix: bytes = b"", *, raw: bool = False) -> Iterator[Callable[[bytes], None]]:
    """Yield a callback that prints each piece of a model's text at once, the first after `prefix`.

    Unless it is `raw`, the text is made printable, and ends with a newline.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    held, has_begun = "", False

    def show(piece: bytes, *, is_last: bool = False) -> None:
        nonlocal held, has_begun
        piece, has_begun = piece if has_begun else prefix + piece, True
        if raw:
            print_bytes(piece)
        else:
            text = (held + decoder.decode(piece, is_last)).replace("\r\n", "\n")
            held = "\r" if text.endswith("\r") and not is_last else ""  # a newline may follow
            print_text(text.removesuffix(held), end="\n" if is_last else "")
        flush()

    try:
        yield show
    except BaseException:
        if has_begun:  # so that the error's message has a line of its own
            show(b"", is_last=True)
        raise
    show(b"", is_last=True)


def flush() -> None:
    with _detect_closed_stdout():
        sys.stdout.flush()


def print_stderr(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(printable(text), file=sys.stderr)


def print_notices(answer: Answer) -> Answer:
    """Print an answer's notices to stderr, and return the answer."""
    for notice in answer.notices:
        print_stderr(notice)
    return answer


def print_json(value: Any) -> None:
    print_bytes(msgspec.json.encode(value) + b"\n")
    flush()


def print_table(rows: Sequence[Sequence[str]], show: Callable[[str], None] = print_text) -> None:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        show("  ".join(cells).rstrip())


def command(*words: str) -> str:
    """Format a gputui command that a user can paste into a shell."""
    return f"`{shlex.join(['gputui', *words])}`"


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextlib.contextmanager
def show_preparation() -> Iterator[OnProgress]:
    """Yield a callback that shows slow data preparation: as a bar, or as lines in a log file."""
    bar = progress.Progress(
        "preparing the data",
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("")
    due = time.monotonic() + _QUIET_SECONDS

    def show(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() < due or (0 < total <= done and not bar.live.is_started):
            return
        if sys.stderr.isatty():
            bar.update(task, completed=done, total=total or None)
            bar.start()
        elif not 0 < total < _LOGGED_BYTES:
            due = time.monotonic() + _LINE_SECONDS
            share = f": {format_bytes(done)} of {format_bytes(total)}" if total else ""
            print_stderr(f"preparing the data{share}")

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
