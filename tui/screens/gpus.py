"""The screen that shows the machine's GPUs, who is using them, and who waits."""

import asyncio
import socket
import time
from typing import ClassVar

from textual import events, work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from textual.content import Content
from textual.message import Message

from gputui.engine.client.run_list import RunListReader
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
from gputui.tui.widgets.queue import HolderTable, QueueProblem, WaiterTable

_LATE_SECONDS = 10.0
# The rows that the history needs besides the GPUs' own: for itself, some processes and the borders.
_ROWS_FOR_HISTORY = 19
_ROWS_AROUND_CARDS, _ROWS_AROUND_TABLE = 5, 3
_MIN_PANEL_ROWS = 6
_MIN_WIDTH_SIDE_BY_SIDE = 150


class MachineHeader(LineView):
    """Shows the host's name with its CPU and RAM use, or warns that the driver has gone silent."""

    def __init__(self, machine_monitor: monitor.MachineMonitor) -> None:
        super().__init__()
        self._monitor = machine_monitor
        self._opened = time.monotonic()

    def draw(self, width: int, height: int) -> list[Content]:
        snapshot, right = self._monitor.latest, Content()
        silence = time.monotonic() - (snapshot.time if snapshot else self._opened)
        if silence > _LATE_SECONDS:
            warning = f"! no answer from the driver for {formats.duration(silence)}"
            right = Content.styled(warning, "$warning")
        elif snapshot and snapshot.cpu.memory and snapshot.cpu.memory_total:
            memory = (
                f"{format_bytes(snapshot.cpu.memory)} of {format_bytes(snapshot.cpu.memory_total)}"
            )
            right = indicators.labelled(
                {"CPU": formats.share(snapshot.cpu.utilisation), "RAM": memory}
            )
        return [spread(BRAND + safe_text(socket.gethostname(), "bold"), right, width)]


class GpuScreen(DeferredPaintScreen[None]):
    """Shows a table of the GPUs, their queue, the selected one's history, and their processes.

    Where the tables below the GPUs do not all fit, those without the focus fold to their titles.
    """

    BINDINGS: ClassVar[list[BindingType]] = [*keys.ON_GPUS]

    class Updated(Message):
        """The monitor has new readings."""

    def __init__(self, machine_monitor: monitor.MachineMonitor) -> None:
        super().__init__(id="gpus")
        self._monitor = machine_monitor
        self._header = MachineHeader(machine_monitor)
        self._cards, self._history, self._processes = CardTable(), CardHistory(), ProcessTable()
        self._problem, self._waiters, self._holders = QueueProblem(), WaiterTable(), HolderTable()
        self._queue = Container(self._waiters, self._holders, id="queue")
        self._unfolded: LineView | None = None

    def compose(self) -> ComposeResult:
        yield self._header
        for box in (self._cards, self._waiters, self._holders, self._history, self._processes):
            box.add_class("box")
        self._queue.display = self._problem.display = False
        yield from (self._problem, self._cards, self._queue, self._history, self._processes)
        yield KeyLine(keys.ON_GPUS)

    def on_mount(self) -> None:
        self._cards.set_title("GPUs")
        self._follow_runs()

    def on_unmount(self) -> None:
        self._monitor.listen(None)

    def on_resize(self) -> None:
        self._show()

    def on_gpu_screen_updated(self) -> None:
        self._show()

    def on_card_table_selected(self) -> None:
        self._show()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, WaiterTable | HolderTable | ProcessTable):
            self._unfolded = event.widget
            self._show()

    @work
    async def _follow_runs(self) -> None:
        list_reader = RunListReader()
        while True:
            self._monitor.runs = await list_reader.read()
            self._monitor.listen(lambda: self.post_message(self.Updated()))
            self._header.redraw()
            await asyncio.sleep(monitor.POLL_SECONDS)

    def _show(self) -> None:
        snapshot = self._monitor.latest
        if not snapshot:
            self._history.display = False
        else:
            for widget in (self._problem, self._waiters, self._holders):
                widget.show(snapshot.queue)
            self._problem.display = bool(snapshot.queue.problem)
            self._arrange(self.size.height - len(snapshot.devices) - len(self._problem.lines))
            reason = snapshot.error_text or "no NVIDIA GPU here"
            self._cards.set_title(
                f"CPU · {reason}" if snapshot.devices[0].label == "CPU" else "GPUs"
            )
            self._header.redraw()
            self._cards.show(snapshot)
            self._history.show(snapshot.history[snapshot.devices[self._cards.cursor].label])
            self._processes.show(snapshot)

    def _arrange(self, rows: int) -> None:
        """Divide the rows that the GPUs leave. The queue comes before the history."""
        tables = [table for table in (self._waiters, self._holders) if table.rows]
        beside = self.size.width >= _MIN_WIDTH_SIDE_BY_SIDE
        wanted = [len(table.rows) + _ROWS_AROUND_TABLE for table in tables]
        if beside and tables:
            wanted = [max(wanted)]
        room = rows - _ROWS_AROUND_CARDS
        least = [min(height, _MIN_PANEL_ROWS + 1) for height in wanted]
        crowded = bool(tables) and sum(least) + _MIN_PANEL_ROWS > room
        self._history.display = rows - sum(least) >= _ROWS_FOR_HISTORY
        room -= _ROWS_FOR_HISTORY - _ROWS_AROUND_CARDS if self._history.display else _MIN_PANEL_ROWS
        heights = [min(wanted[0], room - sum(least[1:])), *least[1:]] if tables else []
        if heights[1:]:
            heights[1] = min(wanted[1], room - heights[0])

        panels: list[LineView] = [*tables, self._processes]
        front: LineView = self._waiters if self._waiters.rows else self._processes
        front = next((panel for panel in panels if panel is self._unfolded), front)
        for panel in (self._waiters, self._holders, self._processes):
            panel.display = panel in panels
            panel.set_class(crowded and panel is not front, "-folded")
        for table, height in zip(tables, heights * 2, strict=False):
            table.styles.height = None if crowded else height
        self._queue.display = bool(tables)
        self._queue.set_class(beside and not crowded, "-beside")
        self._queue.set_class(crowded and front in tables, "-filling")
