"""Setting a run's learning rate."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.widgets import Input, Static

from gputui.engine.client import GputuiError, Run
from gputui.engine.config.keys import parse
from gputui.engine.errors import explain
from gputui.engine.text import printable
from gputui.tui import figures, keys
from gputui.tui.literal import literal, toast
from gputui.tui.screens.dialog import Dialog

_KEY = "optimizer.lr"


class RateDialog(Dialog[None]):
    """It stays open until a value is taken, so that a refused one can be corrected."""

    BINDINGS: ClassVar[list[BindingType]] = [keys.CANCEL]

    def __init__(self, run: Run, current: float | None) -> None:
        super().__init__()
        self._run = run
        self._current = current
        self._answer = Static(id="answer")
        self._sending = False

    def compose(self) -> ComposeResult:
        now = Content.assemble(
            "The rate is now ", (figures.learning_rate(self._current), "bold"), "."
        )
        about = f"This sets {_KEY}, the schedule's peak, and undoes the gate's halvings."
        yield self.frame(
            "Learning rate",
            Static(now),
            Static(literal(about, "$muted")),
            Input(placeholder="such as 1e-3", compact=True),
            self._answer,
            offered=(keys.SUBMIT, keys.CANCEL),
        )

    def on_input_changed(self, event: Input.Changed) -> None:
        event.input.value = printable(event.value)  # a paste may hold anything

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self._sending:
            self._sending = True
            self._answer.update(literal("waiting for the run…", "$muted"))
            self.app.run_worker(self._set(event.value))  # the app's: it outlives the dialog

    async def _set(self, text: str) -> None:
        app = self.app
        try:
            reply = await self._run.set(parse([f"{_KEY}={text}"]))
        except (GputuiError, OSError) as error:
            refusal = explain(error) if isinstance(error, OSError) else str(error)
            if self.is_active:
                self._answer.update(literal(refusal, "$bad"))
            else:
                toast(app, refusal, "error")
        else:
            toast(app, str(reply))
            if self.is_active:
                self.dismiss()
        self._sending = False
