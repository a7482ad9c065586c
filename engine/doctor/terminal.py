"""`gputui doctor`'s check of the terminal."""

import contextlib
import os

from rich.console import Console

from gputui.engine.doctor.checks import Check

_COLUMNS, _LINES = 80, 24


def examine(descriptors: tuple[int, ...] = (1, 2, 0)) -> list[Check]:
    """Of the first of these that is a terminal, since the report itself may go to a pipe."""
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            return _findings(os.get_terminal_size(descriptor))
    return [Check("terminal", "skipped", "there is none, so runs are followed as JSON lines")]


def _findings(size: os.terminal_size) -> list[Check]:
    from gputui.tui.filters import glyphs  # which loads Textual

    kind = os.environ.get("TERM", "")
    if kind in ("dumb", "unknown"):
        text = f"TERM is {kind}: such a terminal cannot show the dashboard"
        return [Check("terminal", "failed", text, "use another terminal, or --headless")]
    faults = []
    if size.columns < _COLUMNS or size.lines < _LINES:
        text = f"it is {size.columns}x{size.lines}, and the dashboard needs {_COLUMNS}x{_LINES}"
        faults.append((text, "make the window larger, or the font smaller"))
    if not glyphs.locale_is_utf8():
        faults.append(("the locale is not UTF-8, so charts are in ASCII", "export LC_ALL=C.UTF-8"))
    elif glyphs.needed():
        faults.append(("its font has no braille, so charts are in ASCII", "connect over SSH"))
    if Console(force_terminal=True).color_system in ("standard", None):
        text = f"TERM is {kind or 'not set'}, so the dashboard keeps to 16 colours"
        faults.append((text, "export TERM=xterm-256color, if the terminal has them"))
    found = [Check("terminal", "warning", text, fix) for text, fix in faults]
    return found or [Check("terminal", "ok", f"{kind}, {size.columns}x{size.lines}, UTF-8")]
