"""The dashboard, wired together."""

import os
from typing import ClassVar

from textual.app import App
from textual.binding import BindingType

from gputui.engine.client import InputError, Run
from gputui.tui import keys, theme
from gputui.tui.literal import toast
from gputui.tui.screens.run import RunScreen
from gputui.tui.screens.run_list import RunList
from gputui.tui.terminal import TerminalDriver


class Dashboard(App[None], inherit_bindings=False):
    """The list of runs, with `run`'s screen on top of it if one is given."""

    TITLE = "gputui"
    CSS_PATH = "dashboard.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [keys.INTERRUPT]
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, run: Run | None = None) -> None:
        super().__init__(driver_class=TerminalDriver)
        self.animation_level = "none"
        self._first_run = run
        self._theme_fault = ""
        try:
            chosen = theme.load(os.environ.get("GPUTUI_THEME") or theme.DEFAULT)
        except InputError as error:
            chosen, self._theme_fault = theme.load(theme.DEFAULT), str(error)
        self.register_theme(chosen)
        self.theme = chosen.name

    def get_default_screen(self) -> RunList:
        return RunList()

    def on_mount(self) -> None:
        if self._first_run:
            self.push_screen(RunScreen(self._first_run))
        if self._theme_fault:
            toast(self, self._theme_fault, "warning")


def run_dashboard(run: Run | None) -> int:
    """Show the dashboard until the user leaves. The exit code is 0 unless it crashed."""
    app = Dashboard(run)
    app.run()
    return app.return_code or 0
