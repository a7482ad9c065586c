"""The widget for choosing devices: a number or range of GPUs, particular GPUs, or the CPU."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from textual import events
from textual.actions import SkipAction
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from gputui.engine import client
from gputui.engine.devices.choice import MAX_TOWERS
from gputui.engine.devices.device import Device
from gputui.engine.text import format_bytes
from gputui.tui import queue_text
from gputui.tui.keys import actions
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import LineView

_Option = Literal["any", "borrow", "cpu"] | Device
_MIN_USE_WIDTH, _MAX_USE_WIDTH = 8, 30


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

    class Changed(Message):
        """Posted when the user changes the choice."""

    def __init__(
        self,
        current: Sequence[Device] = (),
        *,
        holds_devices: bool = False,
        earlier: client.Request | None = None,
    ) -> None:
        """Start like the `current` devices. With `holds_devices`, tick exactly those GPUs.

        A range of towers in the run's `earlier` request comes before either.
        """
        super().__init__()
        self.styles.overflow_y = "auto"
        self._held_by_run = [device for device in current if holds_devices and device.kind == "gpu"]
        self._on_cpu = bool(current) and current[0].kind == "cpu"
        self._counts = dict.fromkeys(("any", "cpu"), max(len(current), 1))
        self._earlier = earlier = earlier or client.Request()
        if earlier.max_towers:
            self._counts["any"] = earlier.towers or 1
        self._counts["borrow"] = earlier.max_towers or 0
        self._offers: dict[Device, client.Offer] = {}
        self._choices: list[_Option] = []
        self._ticked: list[_Option] = []
        self._cursor = 0
        self._error = ""

    async def on_mount(self) -> None:
        try:
            self._offers = {offer.device: offer for offer in await client.cards()}
        except client.GputuiError as error:
            self._error = str(error)
        cards = list(self._offers)
        counts: list[_Option] = ["any", "borrow"]
        self._choices = [*counts[: len(cards)], *cards, "cpu"]
        self._counts["borrow"] = self._counts["borrow"] or len(cards)
        held = [card for used in self._held_by_run for card in cards if card.uuid == used.uuid]
        named = [c for n in self._earlier.gpus for c in cards if str(n) in (c.uuid, c.number)]
        self._held_by_run, self._ticked = held, [*(held or named)]
        if self._earlier.max_towers and "borrow" in self._choices:
            self._ticked = [*counts]
        self._ticked = self._ticked or ["cpu" if self._on_cpu else self._choices[0]]
        self._cursor = self._choices.index(self._ticked[0])
        self.redraw()

    @property
    def is_elastic(self) -> bool:
        return "borrow" in self._ticked and self._counts["borrow"] > self._counts["any"]

    @property
    def request(self) -> client.Request:
        """The request for the ticked devices. Raises InputError if nothing is ticked."""
        match self._ticked:
            case []:
                raise client.InputError("tick at least one device")
            case [str(kind), *_]:
                most = self._counts["borrow"] if self.is_elastic else None
                return client.Request(self._counts[kind], cpu=kind == "cpu", max_towers=most)
        return client.Request(gpus=[card.uuid for card in self._ticked if isinstance(card, Device)])

    def draw(self, width: int, height: int) -> list[Content]:
        lines = []
        uses = {card: self._use(offer) for card, offer in self._offers.items()}
        widest = max([_MIN_USE_WIDTH, *(use.cell_length for use in uses.values())])
        room = min(widest, _MAX_USE_WIDTH)
        uses = {card: use.truncate(room, ellipsis=True, pad=True) for card, use in uses.items()}
        for index, line in enumerate(self._choices):
            box = "[x]" if line in self._ticked else "[ ]"
            at_cursor = self.has_focus and index == self._cursor
            row = safe_text(box, "reverse $accent" if at_cursor else "") + " "
            lines.append((row + self._describe(line, uses)).pad_left(4 * (line == "borrow")))
        return lines + (safe_text(self._error, "$bad").wrap(width) if self._error else [])

    def _describe(self, line: _Option, uses: dict[Device, Content]) -> Content:
        if line == "borrow":
            text = f"and borrow idle ones, up to < {self._counts['borrow']} >"
            return safe_text(text, "" if line in self._ticked else "$muted")
        if isinstance(line, str):
            name = "CPU" if line == "cpu" else "any idle GPUs"
            count = self._counts[line]
            return safe_text(f"{name}  < {count} > ") + safe_text(
                "towers" if count > 1 else "tower", "$muted"
            )
        card = f"{line.name}, {format_bytes(line.memory)}" if line.memory else line.name
        return safe_text(f"{line.label:6} ") + uses[line] + safe_text(f"  {card}", "$muted")

    def _use(self, offer: client.Offer) -> Content:
        holders = ", ".join(offer.holders)
        if offer.device in self._held_by_run:
            return safe_text("this run", "$accent")
        if offer.free:
            return safe_text("free", "$good")
        if offer.recallable:
            return safe_text(f"can be had from {holders}", "$good")
        if offer.room and not offer.kept_for:
            return safe_text(f"{queue_text.size(offer.room)} left by {holders}", "$warning")
        if holders or not offer.kept_for:
            return safe_text(f"held by {holders}" if holders else "in use", "$warning")
        return safe_text(f"kept for {offer.kept_for}", "$warning")

    def action_tick(self) -> None:
        line = self._choices[self._cursor]
        cards: list[_Option] = [card for card in self._ticked if isinstance(card, Device)]
        if line == "borrow":
            self._tick(["any"] if line in self._ticked else ["any", line])
        elif isinstance(line, str):
            self._tick(self._ticked if line in self._ticked else [line])
        else:
            self._tick([c for c in cards if c != line] if line in cards else [*cards, line])

    def _tick(self, options: list[_Option]) -> None:
        self._ticked = options
        if "borrow" in options:  # leave room for at least one borrowed card
            self._counts["any"] = min(self._counts["any"], len(self._offers) - 1)
            self._counts["borrow"] = max(self._counts["borrow"], self._counts["any"] + 1)
        self.post_message(self.Changed())
        self.redraw()

    def action_more(self, by: int = 1) -> None:
        if isinstance(line := self._choices[self._cursor], str):
            limit = MAX_TOWERS if line == "cpu" else len(self._offers)
            self._counts[line] = min(max(self._counts[line] + by, 1), limit)
            if line == "borrow":
                self._tick(["any", line])
            else:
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
