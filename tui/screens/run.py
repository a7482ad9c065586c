"""The screen of one run."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from textual import work
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.message import Message
from textual.screen import Screen

from gputui.engine import tasks
from gputui.engine.client import GputuiError, Reply, Run, Status, View
from gputui.engine.events import Decision
from gputui.engine.tasks.traits import TaskTraits
from gputui.tui import keys, last_seen
from gputui.tui.keys import actions
from gputui.tui.screens import away, footer_keys, layouts
from gputui.tui.screens.ask import AskDialog, AskSession
from gputui.tui.screens.chart import ChartScreen
from gputui.tui.screens.clusters import ClustersScreen
from gputui.tui.screens.config_edits import edit_config
from gputui.tui.screens.confirm import ConfirmDialog
from gputui.tui.screens.decision import DecisionDialog, ForkForm
from gputui.tui.screens.form import error_message
from gputui.tui.screens.learning_rate import LearningRateDialog
from gputui.tui.screens.logs import LogScreen
from gputui.tui.screens.metric_list import MetricDialog
from gputui.tui.screens.move import MoveDialog
from gputui.tui.text import toast
from gputui.tui.widgets.chart import MetricChart, latest_metrics
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import RunHeader
from gputui.tui.widgets.k_choice import FitTable, pick_settings
from gputui.tui.widgets.ledger import Ledger
from gputui.tui.widgets.panel import Panel
from gputui.tui.widgets.program_panels import ProgramPanels


class RunScreen(Screen[None]):
    """Shows one run live, in the panels that its task's traits ask for, and handles its keys."""

    BINDINGS: ClassVar[list[BindingType]] = [*layouts.ALL_KEYS]
    # The style sheet has a layout for each of these classes.
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (64, "-medium"), (120, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-tiny"), (13, "-low"), (20, "-full")]  # noqa: RUF012

    @dataclass
    class Shown(Message):
        """Posted whenever a run's screen comes to the top."""

        run: Run

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._status: Status | None = None
        self._header = RunHeader(run.name)
        self._traits: TaskTraits | None = None
        self._chooses_k = False
        self._keys = layouts.ALL_KEYS
        self._panels = Vertical()
        self._footer = KeyLine(footer_keys.LAST_KEYS, kept=len(footer_keys.LAST_KEYS))
        self._pending: list[str] = []
        self._toggling = asyncio.Lock()
        self._view: View | None = None
        """The latest view that had the whole history."""
        self._ask_session: AskSession | None = None
        self._in_dialog = self._greeted = False
        self._changed = False
        """Whether this screen has changed the run since that was last seen to be live."""

    def compose(self) -> ComposeResult:
        yield self._header
        yield self._panels
        yield self._footer

    def on_mount(self) -> None:
        self._follow()

    async def on_screen_resume(self) -> None:
        self.post_message(self.Shown(self._run))
        await self._greet()

    async def _greet(self) -> None:
        """Report once on the time away. A dialog that is open delays it, so as not to be hidden."""
        if self._view and self.is_active and not self._greeted:
            self._greeted = True
            await away.announce(self, self._run, self._view)

    async def on_unmount(self) -> None:
        if self._view:
            away.mark_seen(self._run, self._view)
        if self._ask_session:
            await self._ask_session.aclose()

    @work
    async def _follow(self) -> None:
        try:
            async for view in self._run.watch():
                await self._arrange(tasks.traits_of(view.status.task), bool(view.status.k_choice))
                self._show(view)
                if view.whole:
                    first, self._view = self._view is None, view
                    if first:
                        self._recall_metric(view)
                        await self._greet()
        except (GputuiError, OSError) as error:
            exists = await asyncio.to_thread(self._run.folder.exists)
            self._header.show_unreadable(
                error_message(error) if exists else "the run has been removed"
            )
            self._footer.show(footer_keys.LAST_KEYS)

    async def _arrange(self, traits: TaskTraits, chooses_k: bool) -> None:
        if traits is not self._traits or chooses_k != self._chooses_k:
            self._traits, self._chooses_k = traits, chooses_k
            self._keys = layouts.keys_for(traits, chooses_k=chooses_k)
            await self._panels.remove_children()
            await self._panels.mount_all(layouts.panels_for(traits, self._run, chooses_k=chooses_k))
            for ledger in self.query("Ledger, FitTable"):  # none, if the screen has been left
                self.set_focus(ledger if ledger.display else next(iter(self.focus_chain), None))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return all(key in self._keys for key in layouts.ALL_KEYS if key.action == action)

    def _show(self, view: View) -> None:
        status = self._status = view.status
        self._header.show(view)
        for part in (*self.query(ProgramPanels), *self.query(Panel)):
            part.show(view)
        self._changed &= not status.live
        self._offer_keys(view)

    def _offer_keys(self, view: View) -> None:
        offered = footer_keys.offered(view, self._keys, changed=self._changed)
        self._footer.show(offered, "(the run goes on)" if view.status.live else "")

    def action_pause(self) -> None:
        if obstacle := footer_keys.obstacle(self._status, keys.PAUSE):
            toast(self.app, f"cannot pause: {obstacle}", "error")
            return
        self._send(
            "resuming" if self._status and footer_keys.can_resume(self._status) else "pausing",
            self._toggle_pause,
        )

    def action_reload(self) -> None:
        self._send("reloading", self._run.reload)

    def action_stop(self) -> None:
        if self._status and not self._status.live:
            toast(self.app, f"nothing to stop: {self._run.name} is {self._status.state}")
            return

        def on_answer(yes: bool | None) -> None:
            if yes:
                self._send("stopping", self._run.stop)

        detail = "It saves a checkpoint and frees its devices. You can resume it later."
        if self._status and self._status.lost_by_stop:
            detail = f"This loses {self._status.lost_by_stop}."
        self.app.push_screen(ConfirmDialog(f"Stop {self._run.name}?", detail), on_answer)

    def action_rate(self) -> None:
        if obstacle := footer_keys.obstacle(self._status, keys.LEARNING_RATE):
            toast(self.app, f"cannot change the learning rate: {obstacle}", "error")
            return
        current = self._status.lr if self._status else None
        scale_key = self._traits.lr_scale_key if self._traits else ""
        self.app.push_screen(LearningRateDialog(self._run, current, scale_key))

    def action_metric(self) -> None:
        for chart in self.query(MetricChart):
            self._choose_metric(chart.next_metric)

    def action_metric_list(self) -> None:
        if self._view and (latest := latest_metrics(self._view)):
            chosen = self.query_one(MetricChart).metric
            self.app.push_screen(MetricDialog(latest, chosen), self._choose_metric)
        else:
            toast(self.app, "the run has reported no metric other than its loss")

    def _choose_metric(self, name: str | None) -> None:
        if name:
            self.query_one(MetricChart).choose(name)
            if self._view:
                last_seen.save(self._run.folder, self._view, metric=name)

    def _recall_metric(self, view: View) -> None:
        if (last := last_seen.load(self._run.folder, view)) and last.metric:
            for chart in self.query(MetricChart):
                chart.choose(last.metric)

    def action_logs(self) -> None:
        self.app.push_screen(LogScreen(self._run))

    def action_chart(self) -> None:
        self.app.push_screen(ChartScreen(self._run))

    def action_describe(self) -> None:
        self.app.push_screen(ClustersScreen(self._run))

    def action_away(self) -> None:
        if self._view:
            self.app.push_screen(away.AwayDialog(self._run, self._view))

    def action_towers(self) -> None:
        async def choose() -> None:
            status = await self._run.status()
            if status.state == "done":
                toast(self.app, f"{self._run.name} is done, and has no towers to move")
                return
            dialog = MoveDialog(status, await self._run.devices(), await self._run.request())
            if request := await self.app.push_screen_wait(dialog):
                if (await self._run.status()).live:
                    self._send("moving", partial(self._run.move, request))
                else:
                    self._send("resuming", partial(self._run.resume, devices=request))

        self._run_dialogs(choose)

    def action_edit(self) -> None:
        async def edit() -> None:
            if await edit_config(self.app, self._run):
                self._note_change()
                await self._offer_refit()

        self._run_dialogs(edit)

    def action_refit(self) -> None:
        self._run_dialogs(self._offer_refit)

    async def _offer_refit(self) -> None:
        if not (warning := await self._run.schedule_warning()):
            toast(self.app, "nothing to refit: no decay ends before or after the run's limit")
        elif await self.app.push_screen_wait(ConfirmDialog("Refit the decay?", warning)):
            self._send("refitting", partial(self._run.set, {"schedule.fit": True}))

    async def action_ask(self) -> None:
        if not self._traits:
            return
        try:
            session = self._ask_session = self._ask_session or AskSession(
                self._run, self._traits, is_chat=await self._run.trains_on_chats()
            )
        except (GputuiError, OSError) as error:
            toast(self.app, error_message(error), "error")
            return
        self.app.push_screen(
            AskDialog(session, lambda *asked: self.run_worker(session.ask(*asked)))
        )

    def action_lower_k(self) -> None:
        self._pick(lambda kept: kept - 1)

    def action_higher_k(self) -> None:
        self._pick(lambda kept: kept + 1)

    def on_fit_table_picked(self, message: FitTable.Picked) -> None:
        self._pick(lambda _: message.k)

    def _pick(self, wanted: Callable[[int], int]) -> None:
        """Keep the k that `wanted` gives for the one that is kept now. The panels are the reply."""
        app = self.app

        async def pick() -> None:
            try:
                async with self._toggling:  # so that each of several quick presses counts
                    await self._run.set(pick_settings(await self._run.status(), wanted))
            except (GputuiError, OSError) as error:
                toast(app, error_message(error), "error")

        app.run_worker(pick())

    def on_ledger_chosen(self, message: Ledger.Chosen) -> None:
        self._run_dialogs(partial(self._act_on, message.decision))

    async def _act_on(self, decision: Decision) -> None:
        run, show = self._run, self.app.push_screen_wait
        own_checkpoints = bool(self._traits and self._traits.own_checkpoints)
        (checkpoint,) = [None] if own_checkpoints else await run.kept([decision])
        chosen = await show(
            DecisionDialog(
                decision,
                ends_round=decision in (await run.history()).judged,
                has_checkpoint=bool(checkpoint),
                own_checkpoints=own_checkpoints,
                rates=await run.rollback_rates(checkpoint) if checkpoint else None,
            )
        )
        if not (chosen and checkpoint):
            return
        self.query_one(Ledger).action_jump(1)  # scroll to where the outcome will appear
        if chosen in (actions.ROLL_BACK, actions.RESTORE_LR):
            restore_lr = chosen is actions.RESTORE_LR
            self._send("rolling back", partial(run.rollback, checkpoint, restore_lr=restore_lr))
        elif chosen is actions.ACCEPT:
            self._send("accepting", partial(run.accept, decision.round))
        elif fork := await show(ForkForm(run, decision.round, checkpoint, await run.devices())):
            open_run_screen(self.app, fork)

    def _run_dialogs(self, dialogs: Callable[[], Awaitable[None]]) -> None:
        """Run dialogs that first read from the run. Further presses meanwhile are ignored."""

        async def run_dialogs() -> None:
            try:
                await dialogs()
            except (GputuiError, OSError) as error:
                toast(self.app, error_message(error), "error")
            finally:
                self._in_dialog = False

        if not self._in_dialog:
            self._in_dialog = True
            self.run_worker(run_dialogs())

    async def _toggle_pause(self) -> Reply:
        # Take a lock and read a fresh status, so that two quick presses pause and then resume.
        async with self._toggling:
            can_resume = footer_keys.can_resume(await self._run.status())
            return await (self._run.resume() if can_resume else self._run.pause())

    def _send(self, progress_text: str, command: Callable[[], Awaitable[Reply]]) -> None:
        """Send a command in the background, and show its reply in a toast."""
        app = self.app

        async def send() -> None:
            self._pending.append(progress_text)
            self._show_pending()
            try:
                toast(app, str(await command()))
                if command != self._toggle_pause:
                    self._note_change()
            except (GputuiError, OSError) as error:
                toast(app, error_message(error), "error")
            self._pending.remove(progress_text)
            self._show_pending()

        # The app owns the worker, so that going back to the list does not cancel it.
        app.run_worker(send())

    def _note_change(self) -> None:
        self._changed = True
        if self._view and self.is_attached:
            self._offer_keys(self._view)

    def _show_pending(self) -> None:
        if self.is_attached:
            self._header.show_pending(self._pending[0] if self._pending else "")


def open_run_screen(app: App[None], run: Run) -> None:
    """Show a run's screen, in place of every screen above the list of runs."""
    while len(app.screen_stack) > 1:
        app.pop_screen()
    app.push_screen(RunScreen(run))
