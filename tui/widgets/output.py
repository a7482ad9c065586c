"""The panel that shows the last lines that a run's program has printed."""

import asyncio
import contextlib
from collections import deque

from textual import work
from textual.content import Content

from gputui.engine.client import Run, View
from gputui.tui import formats, keys
from gputui.tui.keys import logs
from gputui.tui.widgets.log_view import wrap_line
from gputui.tui.widgets.panel import Panel

_TAIL_BYTES = 2**15
_MAX_LINES = 200
_POLL_SECONDS = 0.25
_MIN_WIDTH_TO_WRAP = 70
"""A narrower panel cuts long lines, or one or two would fill it."""


class LatestOutput(Panel, can_focus=False):
    """Follows the end of the run's logs. The log screen has the rest."""

    BORDER_TITLE = "output"
    EMPTY_TEXT = "nothing printed yet"

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._reader = run.log_reader(_TAIL_BYTES)
        self._finished: deque[str] = deque(maxlen=_MAX_LINES)
        self._unfinished: list[str] = []

    def on_mount(self) -> None:
        self._follow()

    @work
    async def _follow(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # the header says if the run cannot be read
                update = await asyncio.to_thread(self._reader.read)
                if update.lines or update.unfinished != self._unfinished:
                    self._finished += update.lines
                    self._unfinished = update.unfinished
                    self.redraw()
            await asyncio.sleep(_POLL_SECONDS)

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        if command := view.status.command:
            self.set_title(f"output of {formats.short_command(command)}")
        self.set_caption(Content(f"{keys.labels(logs.OPEN)[0]} shows all"))
        rows: list[Content] = []
        for line in reversed([*self._finished, *self._unfinished]):
            if len(rows) >= height:
                break
            if line.strip():
                wrapped = wrap_line(line, width)
                rows[:0] = wrapped if width >= _MIN_WIDTH_TO_WRAP else [Content().join(wrapped)]
        return rows[-height:]
