"""The dashboard, wired together."""

from typing import ClassVar

from textual.binding import BindingType
from textual.command import CommandPalette

from gputui.engine.client import Run
from gputui.tui import keys
from gputui.tui.appearance import Appearance
from gputui.tui.monitor import Monitor
from gputui.tui.palette import Commands
from gputui.tui.screens.gpus import GpuScreen
from gputui.tui.screens.help import Help
from gputui.tui.screens.run import RunScreen
from gputui.tui.screens.run_list import RunList
from gputui.tui.terminal import TerminalDriver


class Dashboard(Appearance):
    """The list of runs, with `run`'s screen on top of it if one is given."""

    TITLE = "gputui"
    CSS_PATH = "dashboard.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [*keys.EVERYWHERE]

    def __init__(self, run: Run | None = None) -> None:
        super().__init__(TerminalDriver)
        self.animation_level = "none"
        self._first_run = run
        self._monitor = Monitor()

    def get_default_screen(self) -> RunList:
        return RunList()

    def on_mount(self) -> None:
        if self._first_run:
            self.push_screen(RunScreen(self._first_run))

    def on_unmount(self) -> None:
        self._monitor.stop()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """No screen opens over itself."""
        opens = {"gpus": GpuScreen}.get(action)
        return not (opens and any(isinstance(screen, opens) for screen in self.screen_stack))

    def action_gpus(self) -> None:
        self.push_screen(GpuScreen(self._monitor))

    def action_help(self) -> None:
        self.push_screen(Help(keys.at_hand(self.screen)))

    def action_command_palette(self) -> None:
        self.push_screen(CommandPalette([Commands], placeholder="a command or a theme"))


def run_dashboard(run: Run | None) -> int:
    """Show the dashboard until the user leaves. The exit code is 0 unless it crashed."""
    app = Dashboard(run)
    app.run()
    return app.return_code or 0
