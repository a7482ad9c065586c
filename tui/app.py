"""The Textual app: its default screen, and the actions that work on every screen."""

from typing import TYPE_CHECKING, ClassVar

from textual.binding import BindingType

from gputui.engine.client import InputError, Run, Sweep
from gputui.tui import keys
from gputui.tui.appearance import ThemedApp
from gputui.tui.screens.help import HelpDialog
from gputui.tui.screens.run import RunScreen
from gputui.tui.screens.run_list import RunListScreen
from gputui.tui.terminal import TerminalDriver
from gputui.tui.text import toast

if TYPE_CHECKING:
    from gputui.tui.monitor import MachineMonitor


class Dashboard(ThemedApp):
    """The app. It shows the list of runs, with the screen of a run or a sweep on top if given."""

    TITLE = "gputui"
    CSS_PATH = "dashboard.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [*keys.EVERYWHERE]

    def __init__(self, run: Run | Sweep | None = None) -> None:
        super().__init__(TerminalDriver)
        self.animation_level = "none"
        self._first_run = run
        self._monitor: MachineMonitor | None = None

    def get_default_screen(self) -> RunListScreen:
        return RunListScreen()

    def on_mount(self) -> None:
        if isinstance(self._first_run, Sweep):
            from gputui.tui.screens.sweep import SweepScreen  # other first frames do not need it

            self.push_screen(SweepScreen(self._first_run))
        elif self._first_run:
            self.push_screen(RunScreen(self._first_run))

    def on_run_screen_shown(self, message: RunScreen.Shown) -> None:
        run_list = self.screen_stack[0]
        assert isinstance(run_list, RunListScreen)
        run_list.select(message.run)

    def on_unmount(self) -> None:
        if self._monitor:
            self._monitor.stop()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "gpus" or not any(screen.id == "gpus" for screen in self.screen_stack)

    def action_help(self) -> None:
        self.push_screen(HelpDialog(keys.active_on(self.screen)))

    # These actions import their screens on demand, to keep the first frame fast.

    def action_new_run(self) -> None:
        from gputui.tui.screens.new_run import NewRunForm

        try:
            self.push_screen(NewRunForm())
        except InputError as error:  # a task in GPUTUI_TASKS cannot be loaded
            toast(self, str(error), "error")

    def action_gpus(self) -> None:
        from gputui.tui.monitor import MachineMonitor
        from gputui.tui.screens.gpus import GpuScreen

        self._monitor = self._monitor or MachineMonitor()
        self.push_screen(GpuScreen(self._monitor))

    def action_command_palette(self) -> None:
        from gputui.tui.palette import Palette

        self.clear_notifications()  # they would cover it
        self.push_screen(Palette())


def run_dashboard(run: Run | Sweep | None) -> int:
    """Show the dashboard until the user leaves. Returns 0 unless the app crashed."""
    app = Dashboard(run)
    app.run()
    return app.return_code or 0
