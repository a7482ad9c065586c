"""A dialog that stays open until what it asks for is done, so that a refusal can be put right."""

import shlex
from collections.abc import Awaitable, Callable
from typing import ClassVar, TypeVar

from textual.binding import BindingType
from textual.widgets import Static

from gputui.engine.client import GputuiError, InputError
from gputui.engine.config.keys import Values, parse
from gputui.engine.errors import describe_os_error
from gputui.engine.text import format_bytes
from gputui.tui import keys
from gputui.tui.keys import actions
from gputui.tui.screens.dialog import Dialog
from gputui.tui.text import safe_text, toast
from gputui.tui.widgets.fields import TextField

_Result = TypeVar("_Result")
_NAMES_SHOWN = 12


def in_words(error: GputuiError | OSError) -> str:
    return describe_os_error(error) if isinstance(error, OSError) else str(error)


def settings(text: str) -> Values:
    """`KEY=VALUE` words, quoted as in a shell."""
    try:
        return parse(shlex.split(text))
    except ValueError as error:
        raise InputError(f"the settings cannot be read: {str(error).lower()}") from None


class ActionDialog(Dialog[_Result]):
    """A subclass puts `answer` in its frame."""

    WIDTH: ClassVar[int | None] = 78
    BESIDE: ClassVar[int] = 10
    """The lines that it needs beside its prose or its picker, which scrolls in what is left."""
    DEFAULT_CSS = "ActionDialog #answer { max-height: 4; }"

    def __init__(self) -> None:
        super().__init__()
        self.answer = Static(id="answer")
        self._busy = False

    def on_mount(self) -> None:
        self.query_one("#frame").styles.width = self.WIDTH
        self.app.clear_notifications()  # they would cover the fields

    def on_resize(self) -> None:
        for part in self.query("WrappedText, DevicePicker"):
            part.styles.max_height = max(self.size.height - self.BESIDE, 2)

    def say(self, text: str, style: str = "$muted") -> None:
        self.answer.update(safe_text(text, style))

    def attempt(
        self, doing: str, work: Callable[[], Awaitable[object]], *, lasting: bool = False
    ) -> None:
        """One at a time. Closing the dialog cancels the work, unless that is `lasting`."""
        app = self.app

        async def attempt() -> None:
            try:
                await work()
            except (GputuiError, OSError) as error:
                if self.is_active:
                    self.say(in_words(error), "$bad")
                else:
                    toast(app, in_words(error), "error")
            finally:
                self._busy = False

        if not self._busy:
            self._busy = True
            self.say(f"{doing}…")
            (app if lasting else self).run_worker(attempt())

    def show_progress(self, done: int, total: int) -> None:
        """Of preparing data. It may be called from any thread."""
        self.call_later(
            self.say, f"preparing the data: {format_bytes(done)} of {format_bytes(total)}"
        )


class FormDialog(ActionDialog[_Result]):
    """A subclass says in `action_go` what the form is for."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(actions.GO, actions.NEXT_FIELD, actions.LAST_FIELD, keys.CANCEL)
    ]

    def action_go(self) -> None:
        raise NotImplementedError

    def on_input_submitted(self) -> None:
        self.action_go()

    def on_input_changed(self) -> None:
        if not self._busy and self.has_class("-listing"):
            self.remove_class("-listing").say("")

    def on_text_field_ambiguous(self, message: TextField.Ambiguous) -> None:
        more = len(message.names) - _NAMES_SHOWN
        listed = "  ".join(message.names[:_NAMES_SHOWN]) + f"  and {more:,} more" * (more > 0)
        self.add_class("-listing").say(listed)

    def action_next_field(self) -> None:
        self.focus_next()

    def action_previous_field(self) -> None:
        self.focus_previous()
