"""The parts of a form: a line of text that completes itself, a choice, and a label for either."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import ClassVar

from textual.binding import BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.message import Message
from textual.suggester import Suggester
from textual.widget import Widget
from textual.widgets import Input, Label

from gputui.engine.config import keys as config_keys
from gputui.engine.text import printable
from gputui.tui.keys import actions
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import LineView

_MOST_ENTRIES = 20_000

Endings = Callable[[str], tuple[str, list[str]]]
"""From what is typed: its last part, and the names that this may be the start of."""

_TYPING_SECONDS = 2.0


def path_endings(typed: str) -> tuple[str, list[str]]:
    folder, _, start = typed.rpartition("/")
    try:
        with os.scandir(os.path.expanduser(folder + "/" if "/" in typed else ".")) as entries:
            return start, sorted(
                entry.name + "/" * entry.is_dir()
                for entry in islice(entries, _MOST_ENTRIES)
                if entry.name.startswith(start)
                and (start or not entry.name.startswith("."))
                and printable(entry.name) == entry.name
            )
    except (OSError, ValueError):
        return start, []


def key_endings(typed: str) -> tuple[str, list[str]]:
    start = typed.rpartition(" ")[2]
    return start, [f"{name}=" for name in config_keys.every() if start and name.startswith(start)]


class _Completer(Suggester):
    def __init__(self, endings: Endings) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.endings = endings

    async def get_suggestion(self, value: str) -> str | None:
        """As far as all the candidates agree, as in a shell."""
        start, names = await asyncio.to_thread(self.endings, value)
        rest = os.path.commonprefix(names)[len(start) :]  # noqa: RUF071
        return value + rest if value and rest and start not in names else None


class TextField(Input):
    BINDINGS: ClassVar[list[BindingType]] = [actions.COMPLETE]

    class Ambiguous(Message):
        def __init__(self, names: list[str]) -> None:
            super().__init__()
            self.names = names

    def __init__(self, hint: str, endings: Endings | None = None, value: str = "") -> None:
        self._completer = _Completer(endings) if endings else None
        super().__init__(
            value, hint, suggester=self._completer, compact=True, select_on_focus=False
        )
        self.cursor_blink = False

    def validate_value(self, value: str) -> str:
        return printable(value)  # a paste may hold anything

    async def action_complete(self) -> None:
        # The app's own task runs this, ahead of any keys that the field has yet to take in.
        typed = asyncio.Event()
        self.call_later(typed.set)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(typed.wait(), _TYPING_SECONDS)
        if self._completer and self.value:
            if longer := await self._completer.get_suggestion(self.value):
                self.value, self.cursor_position = longer, len(longer)
                return
            start, names = await asyncio.to_thread(self._completer.endings, self.value)
            if names and start not in names:
                self.post_message(self.Ambiguous(names))
                return
        self.screen.focus_next()


class ChoiceField(LineView, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [actions.MORE, actions.FEWER]

    class Changed(Message):
        pass

    def __init__(self, options: Iterable[str]) -> None:
        super().__init__()
        self._options = list(options)
        self.index = 0

    def draw(self, width: int, height: int) -> Sequence[Content]:
        return [
            Content(" ").join(
                safe_text(f"[{text}]", "bold")
                if i == self.index
                else safe_text(f" {text} ", "$muted")
                for i, text in enumerate(self._options)
            )
        ]

    def action_more(self, by: int = 1) -> None:
        self.index = (self.index + by) % len(self._options)
        self.redraw()
        self.post_message(self.Changed())

    def action_fewer(self) -> None:
        self.action_more(-1)


class FormRow(Horizontal):
    DEFAULT_CSS = """
    FormRow { height: auto; }
    FormRow > Label { width: 14; color: $muted; }
    FormRow.-current > Label { color: $accent; text-style: bold reverse; }
    FormRow > ChoiceField { padding-left: 1; }
    FormRow > TextField { width: 1fr; }
    FormRow > TextField > .input--suggestion { color: $muted; }
    """

    def __init__(self, label: str, field: Widget) -> None:
        super().__init__(Label(safe_text(label)), field)
        field.styles.margin = (0, 0, 0, 1)

    def on_descendant_focus(self) -> None:
        self.add_class("-current")

    def on_descendant_blur(self) -> None:
        self.remove_class("-current")
