"""The dialog for choosing the devices that a run moves to."""

from collections.abc import Sequence
from dataclasses import replace

from textual.app import ComposeResult
from textual.widgets import Static

from gputui.engine.client import InputError, Request, Status
from gputui.engine.devices.device import Device
from gputui.tui import keys
from gputui.tui.keys import actions
from gputui.tui.run_traits import traits_of
from gputui.tui.screens.form import FormDialog
from gputui.tui.text import safe_text
from gputui.tui.widgets.picker import DevicePicker


class MoveDialog(FormDialog[Request]):
    """Shows a device picker, and returns the request for the chosen devices."""

    DEFAULT_CSS = "MoveDialog DevicePicker { margin-top: 1; padding: 0; }"

    def __init__(self, status: Status, current: Sequence[Device]) -> None:
        super().__init__()
        self._status = status
        holds_devices = status.live and status.state != "queued"
        self._picker = DevicePicker(current, holds_devices=holds_devices)

    def compose(self) -> ComposeResult:
        explanation = (
            "The run saves a checkpoint and goes on from it, with the same batches. "
            "If it does not fit there, it comes back."
        )
        if traits_of(self._status).own_checkpoints:
            explanation = "The program is stopped and resumed there, unless that would lose work."
        if self._status.state == "queued":
            explanation = "The run leaves its place, and queues for these devices."
        elif not self._status.live:
            explanation = "The run resumes there, or queues if the cards are in use."
        yield self.frame(
            f"Towers of {self._status.name}",
            Static(safe_text(explanation, "$muted")),
            self._picker,
            self.message_line,
            footer_keys=(actions.MOVE, actions.TICK, *actions.ARROWS, keys.CANCEL),
        )

    def action_go(self) -> None:
        try:
            request = self._picker.request
        except InputError as error:
            self.show_message(str(error), "$bad")
        else:  # a busy GPU is waited for or refused, and never shared
            self.dismiss(replace(request, queue=not request.cpu or self._status.state == "queued"))
