"""The widget for choosing devices: a number of GPUs, particular GPUs, or towers on the CPU."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from textual import events
from textual.actions import SkipAction
from textual.binding import BindingType
from textual.content import Content

from gputui.engine import client
from gputui.engine.devices.choice import MAX_TOWERS
from gputui.engine.devices.device import Device
from gputui.engine.text import format_bytes
from gputui.tui.keys import actions
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import LineView

_Option = Literal["any", "cpu"] | Device


class DevicePicker(LineView, can_focus=True, inherit_bindings=False):
    """A list of tick boxes for the machine's devices. `request` gives the user's choice."""

    BINDINGS: ClassVar[list[BindingType]] = [
        actions.TICK,
        actions.MORE,
        actions.FEWER,
        actions.NEXT_FIELD,
        actions.PREVIOUS_FIELD,
    ]
    DEFAULT_CSS = "DevicePicker { padding-left: 1; }"

    def __init__(self, current: Sequence[Device] = (), *, holds_devices: bool = False) -> None:
        """Start like the `current` devices. With `holds_devices`, tick exactly those GPUs."""
        super().__init__()
        self.styles.overflow_y = "auto"
        self._held_by_run = [device for device in current if holds_devices and device.kind == "gpu"]
        self._on_cpu = bool(current) and current[0].kind == "cpu"
        self._counts = dict.fromkeys(("any", "cpu"), max(len(current), 1))
        self._free: dict[Device, bool] = {}
        self._choices: list[_Option] = []
        self._ticked: list[_Option] = []
        self._cursor = 0
        self._error = ""

    async def on_mount(self) -> None:
        try:
            self._free = {offer.device: offer.free for offer in await client.cards()}
        except client.GputuiError as error:
            self._error = str(error)
        self._choices = ["any", *self._free, "cpu"] if self._free else ["cpu"]
        self._ticked = [
            card for held in self._held_by_run for card in self._free if card.uuid == held.uuid
        ]
        self._held_by_run = [card for card in self._free if card in self._ticked]
        self._ticked = self._ticked or ["cpu" if self._on_cpu else self._choices[0]]
        self._cursor = self._choices.index(self._ticked[0])
        self.redraw()

    @property
    def request(self) -> client.Request:
        """The request for the ticked devices. Raises InputError if nothing is ticked."""
        match self._ticked:
            case []:
                raise client.InputError("tick at least one device")
            case [str(kind)]:
                return client.Request(self._counts[kind], cpu=kind == "cpu")
        return client.Request(gpus=[card.uuid for card in self._ticked if isinstance(card, Device)])

    def draw(self, width: int, height: int) -> list[Content]:
        lines = []
        for index, line in enumerate(self._choices):
            box = "[x]" if line in self._ticked else "[ ]"
            at_cursor = self.has_focus and index == self._cursor
            lines.append(
                safe_text(box, "reverse $accent" if at_cursor else "") + " " + self._describe(line)
            )
        return lines + (safe_text(self._error, "$bad").wrap(width) if self._error else [])

    def _describe(self, line: _Option) -> Content:
        if isinstance(line, str):
            name = "CPU" if line == "cpu" else "any idle GPUs"
            count = self._counts[line]
            return safe_text(f"{name}  < {count} > ") + safe_text(
                "towers" if count > 1 else "tower", "$muted"
            )
        use = ("free", "$good") if self._free[line] else ("in use", "$warning")
        word, color = ("this run", "$accent") if line in self._held_by_run else use
        card = f"{line.name}, {format_bytes(line.memory)}" if line.memory else line.name
        return (
            safe_text(f"{line.label:7}")
            + safe_text(f"{word:10}", color)
            + safe_text(card, "$muted")
        )

    def action_tick(self) -> None:
        line = self._choices[self._cursor]
        cards: list[_Option] = [card for card in self._ticked if isinstance(card, Device)]
        if isinstance(line, str):
            self._ticked = [line]
        else:
            self._ticked = [c for c in cards if c != line] if line in cards else [*cards, line]
        self.redraw()

    def action_more(self, by: int = 1) -> None:
        if isinstance(line := self._choices[self._cursor], str):
            limit = MAX_TOWERS if line == "cpu" else len(self._free)
            self._counts[line] = min(max(self._counts[line] + by, 1), limit)
            self.action_tick()

    def action_fewer(self) -> None:
        self.action_more(-1)

    def action_next_field(self, by: int = 1) -> None:
        if not 0 <= self._cursor + by < len(self._choices):
            raise SkipAction  # on to the form's next field
        self._cursor += by
        self._reveal()

    def action_previous_field(self) -> None:
        self.action_next_field(-1)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and self.index_at(offset.y) < len(self._choices):
            self._cursor = self.index_at(offset.y)
            self.action_tick()

    def watch_has_focus(self, has_focus: bool) -> None:
        super().watch_has_focus(has_focus)
        self._reveal()

    def _reveal(self) -> None:
        self.redraw()
        self.reveal(self._cursor)
