"""The screen of the machine's cards and of who is using them."""

import asyncio
import socket
import time
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from gputui.engine.client.run_list import Roster
from gputui.engine.text import format_bytes
from gputui.tui import formats, keys, monitor
from gputui.tui.screens.deferred_paint import DeferredPaintScreen
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.cards import CardHistory, CardTable
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import BRAND
from gputui.tui.widgets.line_view import LineView, spread
from gputui.tui.widgets.processes import ProcessTable

_LATE_SECONDS = 10.0
# What the history needs beside the cards' own rows: itself, some processes, and the frames.
_ROWS_FOR_HISTORY = 19


class MachineHeader(LineView):
    def __init__(self, source: monitor.MachineMonitor) -> None:
        super().__init__()
        self._source = source
        self._opened = time.monotonic()

    def draw(self, width: int, height: int) -> list[Content]:
        survey, right = self._source.latest, Content()
        silence = time.monotonic() - (survey.time if survey else self._opened)
        if silence > _LATE_SECONDS:
            words = f"! no answer from the driver for {formats.duration(silence)}"
            right = Content.styled(words, "$warning")
        elif survey and survey.cpu.memory and survey.cpu.memory_total:
            memory = f"{format_bytes(survey.cpu.memory)} of {format_bytes(survey.cpu.memory_total)}"
            right = indicators.labelled(
                {"CPU": formats.share(survey.cpu.utilisation), "RAM": memory}
            )
        return [spread(BRAND + safe_text(socket.gethostname(), "bold"), right, width)]


class GpuScreen(DeferredPaintScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.ON_GPUS]

    class Surveyed(Message):
        """The monitor has new readings."""

    def __init__(self, source: monitor.MachineMonitor) -> None:
        super().__init__(id="gpus")
        self._source = source
        self._header = MachineHeader(source)
        self._cards, self._history, self._processes = CardTable(), CardHistory(), ProcessTable()

    def compose(self) -> ComposeResult:
        yield self._header
        for box in (self._cards, self._history, self._processes):
            yield box.add_class("box")
        yield KeyLine(keys.ON_GPUS)

    def on_mount(self) -> None:
        self._cards.entitle("GPUs")
        self._follow_runs()

    def on_unmount(self) -> None:
        self._source.listen(None)

    def on_resize(self) -> None:
        self._show()

    def on_gpu_screen_surveyed(self) -> None:
        self._show()

    def on_card_table_selected(self) -> None:
        self._show()

    @work
    async def _follow_runs(self) -> None:
        roster = Roster()
        while True:
            self._source.runs = await roster.read()
            self._source.listen(lambda: self.post_message(self.Surveyed()))
            self._header.redraw()
            await asyncio.sleep(monitor.SECONDS)

    def _show(self) -> None:
        survey = self._source.latest
        spare = self.size.height - len(survey.devices) if survey else 0
        self._history.display = spare >= _ROWS_FOR_HISTORY
        if survey:
            lacking = survey.fault or "no NVIDIA GPU here"
            self._cards.entitle(f"CPU · {lacking}" if survey.devices[0].label == "CPU" else "GPUs")
            self._header.redraw()
            self._cards.show(survey)
            self._history.show(survey.history[survey.devices[self._cards.cursor].label])
            self._processes.show(survey.devices)
