"""Makes text from users and models safe to show. All such text goes through this module.

Textual reads a plain string as markup, and passes escape characters on to the terminal.
"""

from textual.app import App
from textual.content import Content
from textual.notifications import SeverityLevel

from gputui.engine.text import printable

_REPLY_SECONDS = 4
_REFUSAL_SECONDS = 10


def safe_text(text: str, style: str = "", *, multiline: bool = False) -> Content:
    """Return `text` with brackets taken literally and control characters spelled out."""
    safe = printable(text.expandtabs(4), keep="\n") if multiline else printable(text)
    return Content.styled(safe, style) if style else Content(safe)


def toast(app: App[None], text: str, severity: SeverityLevel = "information") -> None:
    """Show `text` for a few seconds. Warnings and errors stay longer."""
    seconds = _REPLY_SECONDS if severity == "information" else _REFUSAL_SECONDS
    message = safe_text(text, multiline=True).plain
    app.notify(message, severity=severity, timeout=seconds, markup=False)
