"""The dialog for setting a run's learning rate."""

import contextlib

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from gputui.engine.client import GputuiError, Run
from gputui.engine.config.keys import flatten, parse
from gputui.tui import formats, keys
from gputui.tui.screens.form import FormDialog
from gputui.tui.text import safe_text, toast
from gputui.tui.widgets.fields import TextField

_KEY = "optimizer.lr"


class LearningRateDialog(FormDialog[None]):
    """Shows the current learning rate, and sends the run a new one."""

    WIDTH = None

    def __init__(self, run: Run, current: float | None, scale_key: str = "") -> None:
        """With a `scale_key`, the user gives a factor on the rate that the program sets."""
        super().__init__()
        self._run = run
        self._current = current
        self._scale_key = scale_key
        self._field = TextField("a factor, such as 0.5" if scale_key else "such as 1e-3")
        self._explanation = Static()

    def compose(self) -> ComposeResult:
        now = Content.assemble(
            "The rate is now ", (formats.learning_rate(self._current), "bold"), "."
        )
        yield self.frame(
            "Learning rate",
            Static(now),
            self._explanation,
            self._field,
            self.message_line,
            footer_keys=(keys.SUBMIT, keys.CANCEL),
        )

    def on_mount(self) -> None:
        self.run_worker(self._explain())

    async def _explain(self) -> None:
        text = f"This sets {_KEY}, the schedule's peak, and undoes the gate's halvings."
        if key := self._scale_key:
            text = f"This sets {key}, which multiplies whatever rate the program sets."
            with contextlib.suppress(GputuiError, OSError):  # setting it will report the error
                text += f" It is now {flatten(await self._run.config())[key]:g}."
        self._explanation.update(safe_text(text, "$muted"))

    def action_go(self) -> None:
        app, text = self.app, self._field.value

        async def send() -> None:
            toast(app, str(await self._run.set(parse([f"{self._scale_key or _KEY}={text}"]))))
            if self.is_active:
                self.dismiss()

        self.run_in_background("waiting for the run", send, outlive_dialog=True)
