"""The screen of one sweep."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid
from textual.screen import Screen

from gputui.engine import client, tasks
from gputui.engine.client import GputuiError, Sweep, SweepStatus, Trial
from gputui.engine.client.trial_curves import TrialCurveReader
from gputui.tui import keys
from gputui.tui.charts.sweep_view import SweepView
from gputui.tui.keys import sweep as sweep_keys
from gputui.tui.keys.contexts import is_displaced
from gputui.tui.screens.compare import CompareScreen
from gputui.tui.screens.confirm import ConfirmDialog
from gputui.tui.screens.decision import ForkForm
from gputui.tui.screens.form import error_message
from gputui.tui.screens.run import RunScreen
from gputui.tui.text import toast
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.leaderboard import Leaderboard
from gputui.tui.widgets.sweep_panels import SettingPlots, SweepHeader, TrialCurves

_POLL_SECONDS = 1.0
_RESUME = replace(sweep_keys.PAUSE, description="resume")


class SweepScreen(Screen[None]):
    """Shows a sweep's leaderboard and charts live, and steers the sweep and its trials."""

    BINDINGS: ClassVar[list[BindingType]] = [*sweep_keys.ON_SWEEP]
    AUTO_FOCUS = "Leaderboard"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (64, "-medium"), (140, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-low"), (18, "-full")]  # noqa: RUF012

    def __init__(self, sweep: Sweep) -> None:
        super().__init__()
        self._sweep = sweep
        self._view: SweepView | None = None
        self._reader = TrialCurveReader()
        self._header, self._leaderboard = SweepHeader(), Leaderboard()
        self._curves, self._plots = TrialCurves(classes="box"), SettingPlots(classes="box")
        self._footer = KeyLine((keys.RUNS, keys.HELP, keys.LEAVE))
        self._poll_now = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield self._header
        yield Grid(self._leaderboard, self._curves, self._plots)
        yield self._footer

    def on_mount(self) -> None:
        self._follow()

    def on_resize(self) -> None:
        self.call_after_refresh(self._show_selection)  # the footer depends on what has room

    def on_screen_resume(self) -> None:
        self._poll_now.set()

    @work
    async def _follow(self) -> None:
        while True:
            self._poll_now.clear()
            self._header.read_error = ""
            try:
                if self.is_current:
                    await self._read()
            except (GputuiError, OSError) as error:
                self._view, self._header.read_error = None, error_message(error)
                self._header.redraw()
                self._footer.show((keys.RUNS, keys.HELP, keys.LEAVE))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._poll_now.wait(), _POLL_SECONDS)

    async def _read(self) -> None:
        status = await self._sweep.status()
        if not self._view:  # the leaderboard need not wait for the journals
            self._show(SweepView(status))
        assert self._view
        charted, curves = SweepView(status).charted(self._selected_name), self._view.curves
        if status != self._view.status or any(trial.name not in curves for trial in charted):
            self._show(SweepView(status, {**curves, **await self._reader.read(status, charted)}))

    @property
    def _selected_name(self) -> str:
        return trial.name if (trial := self._leaderboard.selected) else ""

    def _show(self, view: SweepView) -> None:
        self._view = view
        self._leaderboard.show(view)
        self._show_selection()

    def on_cursor_list_moved(self) -> None:
        self.call_after_refresh(self._show_selection)  # the cursor need not wait for the charts
        trial = self._leaderboard.selected
        if self._view and trial and trial.step and trial.name not in self._view.curves:
            self._poll_now.set()

    def _show_selection(self) -> None:
        if not (view := self._view):
            return
        for panel in (self._header, self._curves, self._plots):
            panel.show(view, self._selected_name)
        bound = (key for key in sweep_keys.ON_SWEEP if not is_displaced(key.action))
        offered = [key for key in bound if not self._obstacle(key)]
        if view.status.state == "paused" or not view.status.live:
            offered = [_RESUME if key is sweep_keys.PAUSE else key for key in offered]
        note = "(the sweep goes on)" if view.status.live else ""
        self._footer.show([*offered, keys.HELP, keys.LEAVE], note)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not is_displaced(action)

    def _obstacle(self, key: Binding) -> str:
        """Return why this key does not apply now, or an empty string if it does."""
        if not self._view:
            return "the sweep has not been read yet"
        status, trial = self._view.status, self._leaderboard.selected
        if key in (sweep_keys.OPEN, sweep_keys.STOP_TRIAL, sweep_keys.PROMOTE) and not trial:
            return "there are no trials yet"
        obstacles = {
            sweep_keys.PAUSE: status.state == "done" and f"{status.name} is done",
            sweep_keys.STOP: not status.live and f"{status.name} is {status.state} already",
            sweep_keys.FORK_BEST: _fork_obstacle(status),
            sweep_keys.NEXT_SETTING: not self._plots.has_more and "every setting is in view",
            sweep_keys.COMPARE: len(status.trials) < 2 and "there are not yet two trials",
        }
        if trial:
            already = f"{trial.name} is {trial.state} already"
            obstacles[sweep_keys.STOP_TRIAL] = not trial.live and already
            obstacles[sweep_keys.PROMOTE] = _promotion_obstacle(trial)
        return obstacles.get(key) or ""

    def _act(self, key: Binding, action: Callable[[], Awaitable[object]], doing: str = "") -> None:
        """Carry out a key's action in the background, or say why it does not apply."""
        app = self.app

        async def act() -> None:
            try:
                if reply := await action():
                    toast(app, str(reply))
            except (GputuiError, OSError) as error:
                toast(app, error_message(error), "error")
            self._show_pending("")
            self._poll_now.set()

        if obstacle := self._obstacle(key):
            toast(app, obstacle)
        else:
            self._show_pending(doing)
            app.run_worker(act())  # the app owns it, so that leaving the screen does not cancel it

    def _show_pending(self, doing: str) -> None:
        self._header.pending = doing
        if self.is_attached:
            self._header.redraw()

    async def _confirmed(self, question: str, detail: str) -> bool:
        dialog = ConfirmDialog(question, detail)
        if confirmed := self.is_active and await self.app.push_screen_wait(dialog):
            self._show_pending("stopping")
        return bool(confirmed)

    def on_cursor_list_chosen(self) -> None:
        self.action_open_trial()

    def action_open_trial(self) -> None:
        async def open_trial(name: str) -> None:
            run = await client.open_run(name)
            if self.is_active:
                self.app.push_screen(RunScreen(run))

        self._act(sweep_keys.OPEN, partial(open_trial, self._selected_name))

    def action_compare_trials(self) -> None:
        async def compare() -> None:
            runs, status = await self._sweep.runs(), await self._sweep.status()
            if runs and self.is_active:
                self.app.push_screen(CompareScreen(runs, sweep=status))

        self._act(sweep_keys.COMPARE, compare)

    def action_stop_trial(self) -> None:
        async def stop(name: str) -> object:
            detail = "Its devices go to the next trial. It goes on only if you promote it."
            confirmed = await self._confirmed(f"Stop {name}?", detail)
            return confirmed and await self._sweep.stop_trial(name)

        self._act(sweep_keys.STOP_TRIAL, partial(stop, self._selected_name))

    def action_promote(self) -> None:
        promote = partial(self._sweep.promote, self._selected_name)
        self._act(sweep_keys.PROMOTE, promote, "promoting")

    def action_pause_sweep(self) -> None:
        if self._view and self._view.status.live and self._view.status.state != "paused":
            self._act(sweep_keys.PAUSE, self._sweep.pause, "pausing")
        else:
            self._act(sweep_keys.PAUSE, self._sweep.resume, "resuming")

    def action_stop_sweep(self) -> None:
        async def stop() -> object:
            detail = "Its trials stop and free their devices. You can resume it later."
            confirmed = await self._confirmed(f"Stop the sweep {self._sweep.name}?", detail)
            return confirmed and await self._sweep.stop()

        self._act(sweep_keys.STOP, stop)

    def action_fork_best(self) -> None:
        async def fork() -> None:
            assert self._view and self._view.status.best
            run = await client.open_run(self._view.status.best)
            accepted = [one.round for one in (await run.history()).rounds if one.accepted]
            form = ForkForm(run, accepted[-1] if accepted else 0, "best", await run.devices())
            if self.is_active and (forked := await self.app.push_screen_wait(form)):
                self.app.push_screen(RunScreen(forked))

        self._act(sweep_keys.FORK_BEST, fork)

    def action_next_setting(self) -> None:
        self._plots.show_next()


def _promotion_obstacle(trial: Trial) -> str:
    if trial.state in ("done", "failed"):
        return f"{trial.name} is {trial.state} already"
    if trial.live:
        return f"{trial.name} is promoted already" if trial.in_full else ""
    return "" if trial.resumable else f"{trial.name} cannot resume, as its program saves nothing"


def _fork_obstacle(status: SweepStatus) -> str:
    if tasks.traits_of(status.task).own_checkpoints:
        return "a program keeps its own checkpoints, so gputui cannot fork it"
    return "" if status.best else "no trial has a result yet"
