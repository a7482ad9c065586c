"""The one way for text from users and models to reach the screen.

Textual reads a plain string as markup, and passes escape characters on to the terminal.
"""

from textual.app import App
from textual.content import Content
from textual.notifications import SeverityLevel

from gputui.engine.text import printable

_REPLY_SECONDS = 4
_REFUSAL_SECONDS = 10


def safe_text(text: str, style: str = "", *, multiline: bool = False) -> Content:
    """`text` as it is written: brackets are no markup, and control characters are spelled out."""
    safe = printable(text.expandtabs(4), keep="\n") if multiline else printable(text)
    return Content.styled(safe, style) if style else Content(safe)


def toast(app: App[None], text: str, severity: SeverityLevel = "information") -> None:
    """Show `text` for a few seconds. Bad news stays longer."""
    seconds = _REPLY_SECONDS if severity == "information" else _REFUSAL_SECONDS
    message = safe_text(text, multiline=True).plain
    app.notify(message, severity=severity, timeout=seconds, markup=False)
