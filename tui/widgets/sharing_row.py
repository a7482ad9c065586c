"""The row of a form that asks whether a run yields, and how much of a card's memory it needs."""

from dataclasses import replace

from textual.widgets import Static

from gputui.engine.client import Request
from gputui.engine.devices.request_text import WHOLE, format_memory, parse_memory
from gputui.tui.widgets.fields import ChoiceField, FormRow, TextField


class SharingRow(FormRow):
    """Asks for what `--yield` and `--memory` give. It starts as the `earlier` request has them."""

    DEFAULT_CSS = """
    SharingRow > ChoiceField { width: 24; }
    SharingRow > .-inline { width: 6; color: $muted; }
    """

    def __init__(self, earlier: Request | None = None) -> None:
        self._earlier = earlier = earlier or Request()
        self._yields = ChoiceField(["keep devices", "yield"], int(bool(earlier.yields)))
        self._earlier_memory = format_memory(earlier.memory) if earlier.memory else ""
        self._memory = TextField("whole GPUs, or as 10G", value=self._earlier_memory)
        super().__init__("sharing", self._yields, Static("memory", classes="-inline"), self._memory)

    def add_to(self, request: Request) -> Request:
        """Return the request with these terms. Raises InputError if the memory is not a size."""
        text, yields = self._memory.value.strip(), bool(self._yields.index)
        memory = self._earlier.memory
        if text != self._earlier_memory:
            memory = parse_memory(text or WHOLE)
        # Only a choice that has been taken back is False or 0, which is what ends it.
        keeps = False if self._earlier.yields else None
        return replace(request, yields=yields or keeps, memory=memory)
