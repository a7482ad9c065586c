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
from gputui.tui.widgets.sharing_row import SharingRow


class MoveDialog(FormDialog[Request]):
    """Shows a device picker, and returns the request for the chosen devices."""

    RESERVED_LINES = 12
    DEFAULT_CSS = "MoveDialog DevicePicker { margin: 1 0; padding: 0; }"

    def __init__(self, status: Status, current: Sequence[Device], earlier: Request) -> None:
        super().__init__()
        self._status = status
        holds_devices = status.live and status.state != "queued"
        self._picker = DevicePicker(current, holds_devices=holds_devices, earlier=earlier)
        self._sharing = SharingRow(earlier)
        self._earlier = earlier
        self._is_queued = status.state == "queued"

    def compose(self) -> ComposeResult:
        explanation = (
            "The run saves a checkpoint and goes on from it, with the same batches. "
            "If it does not fit there, it comes back."
        )
        if traits_of(self._status).own_checkpoints:
            explanation = "The program is stopped and resumed there, unless that would lose work."
        if self._is_queued:
            explanation = "The run leaves its place, and queues for these devices."
        elif not self._status.live:
            explanation = "The run resumes there, or queues if the cards are in use."
        yield self.frame(
            f"Towers of {self._status.name}",
            Static(safe_text(explanation, "$muted")),
            self._picker,
            self._sharing,
            self.message_line,
            footer_keys=(actions.MOVE, actions.TICK, *actions.ARROWS, keys.CANCEL),
        )

    def on_device_picker_changed(self) -> None:
        fewest, most = self._earlier.towers or 1, self._earlier.max_towers
        ends_range = most and not self._picker.is_elastic
        warning = f"This ends the run's range of {fewest}..{most} towers."
        self.show_message(warning if ends_range else "", "$warning")

    def action_go(self) -> None:
        try:
            request = self._sharing.add_to(self._picker.request)
        except InputError as error:
            self.show_message(str(error), "$bad")
        else:  # a busy GPU is recalled, waited for or refused, and never just taken
            self.dismiss(replace(request, queue=not request.cpu or self._is_queued))
