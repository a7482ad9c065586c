"""The screen of one run."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.screen import Screen

from gputui.engine.client import GputuiError, Reply, Run, Status, View
from gputui.engine.errors import explain
from gputui.tui import keys
from gputui.tui.literal import toast
from gputui.tui.screens.confirm import Confirm
from gputui.tui.screens.help import Help
from gputui.tui.screens.rate import RateDialog
from gputui.tui.widgets.chart import LossChart
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import RunHeader
from gputui.tui.widgets.ledger import Ledger
from gputui.tui.widgets.log import RunLog
from gputui.tui.widgets.panel import Panel
from gputui.tui.widgets.sample import LatestSample
from gputui.tui.widgets.towers import Towers

_WHILE_HELD = tuple(
    replace(key, description="resume") if key is keys.PAUSE else key for key in keys.ON_RUN
)


class RunScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.ON_RUN]
    # The style sheet gives each stage its layout.
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (64, "-medium"), (120, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-tiny"), (13, "-low"), (20, "-full")]  # noqa: RUF012

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._status: Status | None = None
        self._header = RunHeader(run.name)
        self._footer = KeyLine(keys.ON_RUN)
        self._awaited: list[str] = []
        self._toggling = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield self._header
        yield Horizontal(LossChart(), Ledger(), id="learning")
        yield Towers()
        yield Horizontal(LatestSample(), RunLog(), id="words")
        yield self._footer

    def on_mount(self) -> None:
        self._follow()

    @work
    async def _follow(self) -> None:
        try:
            async for view in self._run.watch():
                self._show(view)
        except (GputuiError, OSError) as error:
            there = await asyncio.to_thread(self._run.folder.exists)
            self._header.show_lost(_words(error) if there else "the run has been removed")
            self._footer.show((keys.RUNS, keys.HELP, keys.LEAVE))

    def _show(self, view: View) -> None:
        status = self._status = view.status
        self._header.show(view)
        for panel in self.query(Panel):
            panel.show(view)
        offered = _WHILE_HELD if _held(status) else keys.ON_RUN
        self._footer.show(offered, "(the run goes on)" if status.live else "")

    def action_pause(self) -> None:
        self._send("resuming" if self._status and _held(self._status) else "pausing", self._toggle)

    def action_reload(self) -> None:
        self._send("reloading", self._run.reload)

    def action_stop(self) -> None:
        if self._status and not self._status.live:
            toast(self.app, f"nothing to stop: {self._run.name} is {self._status.state}")
            return

        def answered(yes: bool | None) -> None:
            if yes:
                self._send("stopping", self._run.stop)

        detail = "It saves a checkpoint and frees its devices. You can resume it later."
        self.app.push_screen(Confirm(f"Stop {self._run.name}?", detail), answered)

    def action_rate(self) -> None:
        self.app.push_screen(RateDialog(self._run, self._status.lr if self._status else None))

    def action_help(self) -> None:
        self.app.push_screen(Help(keys.ON_RUN))

    async def _toggle(self) -> Reply:
        # In turn and on a fresh status, so that two quick presses pause and then resume.
        async with self._toggling:
            held = _held(await self._run.status())
            return await (self._run.resume() if held else self._run.pause())

    def _send(self, doing: str, command: Callable[[], Awaitable[Reply]]) -> None:
        """Carry a command out in the background, and show what came of it."""
        app = self.app

        async def send() -> None:
            self._awaited.append(doing)
            self._show_awaited()
            try:
                toast(app, str(await command()))
            except (GputuiError, OSError) as error:
                toast(app, _words(error), "error")
            self._awaited.remove(doing)
            self._show_awaited()

        app.run_worker(send())  # the app's, so that going back to the list does not cancel it

    def _show_awaited(self) -> None:
        if self.is_attached:
            self._header.show_awaited(self._awaited[0] if self._awaited else "")


def _held(status: Status) -> bool:
    return status.state == "paused" or not status.live


def _words(error: GputuiError | OSError) -> str:
    return explain(error) if isinstance(error, OSError) else str(error)
