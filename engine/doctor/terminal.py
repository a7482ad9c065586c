"""Checks whether the terminal can show the dashboard."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from gputui.engine.doctor.checks import Check

_COLUMNS, _LINES = 80, 24


@dataclass(frozen=True)
class TerminalSupport:
    """What the terminal can show. The caller detects this, because it takes UI libraries."""

    utf8: bool
    braille: bool
    colours_256: bool


def examine(
    detect: Callable[[], TerminalSupport], descriptors: tuple[int, ...] = (1, 2, 0)
) -> list[Check]:
    """Checks the first of `descriptors` that is a terminal, since stdout may be a pipe."""
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            return _check_terminal(os.get_terminal_size(descriptor), detect())
    return [Check("terminal", "skipped", "there is none, so runs are followed as JSON lines")]


def _check_terminal(size: os.terminal_size, support: TerminalSupport) -> list[Check]:
    kind = os.environ.get("TERM", "")
    if kind in ("dumb", "unknown"):
        text = f"TERM is {kind}: such a terminal cannot show the dashboard"
        return [Check("terminal", "failed", text, "use another terminal, or --headless")]
    warnings = []

    def warn(text: str, fix: str) -> None:
        warnings.append(Check("terminal", "warning", text, fix))

    if size.columns < _COLUMNS or size.lines < _LINES:
        text = f"it is {size.columns}x{size.lines}, and the dashboard needs {_COLUMNS}x{_LINES}"
        warn(text, "make the window larger, or the font smaller")
    if not support.utf8:
        warn("the locale is not UTF-8, so charts are in ASCII", "export LC_ALL=C.UTF-8")
    elif not support.braille:
        warn("its font has no braille, so charts are in ASCII", "connect over SSH")
    if not support.colours_256:
        text = f"TERM is {kind or 'not set'}, so the dashboard keeps to 16 colours"
        warn(text, "export TERM=xterm-256color, if the terminal has them")
    return warnings or [Check("terminal", "ok", f"{kind}, {size.columns}x{size.lines}, UTF-8")]
