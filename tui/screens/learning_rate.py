"""The dialog for setting a run's learning rate."""

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from gputui.engine.client import Run
from gputui.engine.config.keys import parse
from gputui.tui import formats, keys
from gputui.tui.screens.form import FormDialog
from gputui.tui.text import safe_text, toast
from gputui.tui.widgets.fields import TextField

_KEY = "optimizer.lr"


class LearningRateDialog(FormDialog[None]):
    """Shows the current learning rate, and sends the run a new one."""

    WIDTH = None

    def __init__(self, run: Run, current: float | None) -> None:
        super().__init__()
        self._run = run
        self._current = current
        self._field = TextField("such as 1e-3")

    def compose(self) -> ComposeResult:
        now = Content.assemble(
            "The rate is now ", (formats.learning_rate(self._current), "bold"), "."
        )
        explanation = f"This sets {_KEY}, the schedule's peak, and undoes the gate's halvings."
        yield self.frame(
            "Learning rate",
            Static(now),
            Static(safe_text(explanation, "$muted")),
            self._field,
            self.message_line,
            footer_keys=(keys.SUBMIT, keys.CANCEL),
        )

    def action_go(self) -> None:
        app, text = self.app, self._field.value

        async def send() -> None:
            toast(app, str(await self._run.set(parse([f"{_KEY}={text}"]))))
            if self.is_active:
                self.dismiss()

        self.run_in_background("waiting for the run", send, outlive_dialog=True)
