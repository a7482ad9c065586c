"""The widgets of a form: a text field with completion, a choice field, and a labelled row."""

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

_MAX_ENTRIES = 20_000

CompleteFunction = Callable[[str], tuple[str, list[str]]]
"""Takes the typed text. Returns its last part, and the names that start with that part."""

_TYPING_SECONDS = 2.0


def complete_path(typed: str) -> tuple[str, list[str]]:
    folder, _, prefix = typed.rpartition("/")
    try:
        with os.scandir(os.path.expanduser(folder + "/" if "/" in typed else ".")) as entries:
            return prefix, sorted(
                f"{entry.name}/" if entry.is_dir() else entry.name
                for entry in islice(entries, _MAX_ENTRIES)
                if entry.name.startswith(prefix)
                and (prefix or not entry.name.startswith("."))
                and printable(entry.name) == entry.name
            )
    except (OSError, ValueError):
        return prefix, []


def complete_key(typed: str) -> tuple[str, list[str]]:
    prefix = typed.rpartition(" ")[2]
    return prefix, [
        f"{name}=" for name in config_keys.every() if prefix and name.startswith(prefix)
    ]


class _Suggester(Suggester):
    def __init__(self, complete: CompleteFunction) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.complete = complete

    async def get_suggestion(self, value: str) -> str | None:
        """Extend `value` as far as all the candidates agree, as a shell does."""
        prefix, names = await asyncio.to_thread(self.complete, value)
        rest = os.path.commonprefix(names)[len(prefix) :]  # noqa: RUF071
        return value + rest if value and rest and prefix not in names else None


class TextField(Input):
    """A one-line input. Tab completes its text, or else moves to the next field."""

    BINDINGS: ClassVar[list[BindingType]] = [actions.COMPLETE]

    class Ambiguous(Message):
        """Posted when tab finds several possible completions."""

        def __init__(self, names: list[str]) -> None:
            super().__init__()
            self.names = names

    def __init__(
        self, hint: str, complete: CompleteFunction | None = None, value: str = ""
    ) -> None:
        self._completions = _Suggester(complete) if complete else None
        super().__init__(
            value, hint, suggester=self._completions, compact=True, select_on_focus=False
        )
        self.cursor_blink = False

    def validate_value(self, value: str) -> str:
        return printable(value)  # a paste may hold anything

    async def action_complete(self) -> None:
        # The app's own task runs this action, so wait until the field has handled the keys typed
        # before it.
        typed = asyncio.Event()
        self.call_later(typed.set)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(typed.wait(), _TYPING_SECONDS)
        if self._completions and self.value:
            if longer := await self._completions.get_suggestion(self.value):
                self.value, self.cursor_position = longer, len(longer)
                return
            prefix, names = await asyncio.to_thread(self._completions.complete, self.value)
            if names and prefix not in names:
                self.post_message(self.Ambiguous(names))
                return
        self.screen.focus_next()


class ChoiceField(LineView, can_focus=True, inherit_bindings=False):
    """A row of options, of which the arrow keys select one."""

    BINDINGS: ClassVar[list[BindingType]] = [actions.MORE, actions.FEWER]

    class Changed(Message):
        """Posted when another option is selected."""

    def __init__(self, options: Iterable[str], index: int = 0) -> None:
        super().__init__()
        self._options = list(options)
        self.index = index

    def draw(self, width: int, height: int) -> Sequence[Content]:
        options = [
            safe_text(f"[{text}]", "bold") if i == self.index else safe_text(f" {text} ", "$muted")
            for i, text in enumerate(self._options)
        ]
        if (line := Content(" ").join(options)).cell_length <= width:
            return [line]
        first = 0  # scroll far enough to show the selected option
        while first < self.index and sum(map(len, options[first : self.index + 1])) >= width:
            first += 1
        return [Content("…" if first else "") + Content().join(options[first:])]

    def action_more(self, by: int = 1) -> None:
        self.index = (self.index + by) % len(self._options)
        self.redraw()
        self.post_message(self.Changed())

    def action_fewer(self) -> None:
        self.action_more(-1)


class FormRow(Horizontal):
    """A field with its label, which is highlighted while the field has the focus."""

    DEFAULT_CSS = """
    FormRow { height: auto; }
    FormRow > Label { width: 14; color: $muted; }
    FormRow.-current > Label { color: $accent; text-style: bold reverse; }
    FormRow > ChoiceField { padding-left: 1; }
    FormRow > TextField { width: 1fr; }
    FormRow > TextField > .input--suggestion { color: $muted; }
    """

    def __init__(self, label: str, field: Widget, *more: Widget) -> None:
        super().__init__(Label(safe_text(label)), field, *more)
        for widget in (field, *more):
            widget.styles.margin = (0, 0, 0, 1)

    def on_descendant_focus(self) -> None:
        self.add_class("-current")

    def on_descendant_blur(self) -> None:
        self.remove_class("-current")
