"""What can be done with a line of the ledger."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from gputui.engine.client import Run
from gputui.engine.devices.device import Device
from gputui.engine.events import Decision
from gputui.tui import formats, keys
from gputui.tui.keys import actions
from gputui.tui.screens.dialog import Dialog
from gputui.tui.screens.form import FormDialog, settings
from gputui.tui.text import safe_text
from gputui.tui.widgets.fields import ChoiceField, FormRow, TextField, key_endings
from gputui.tui.widgets.indicators import labelled
from gputui.tui.widgets.ledger import verdict
from gputui.tui.widgets.picker import DevicePicker


class DecisionDialog(Dialog[Binding]):
    """Its result is the key of what is to be done."""

    BINDINGS: ClassVar[list[BindingType]] = [*actions.ON_DECISION, keys.CANCEL]

    def __init__(self, decision: Decision, *, kept: bool) -> None:
        super().__init__()
        self._decision = decision
        back = actions.ROLL_BACK if decision.accepted else actions.ACCEPT
        self._offered = (back, actions.FORK) if kept else ()

    def compose(self) -> ComposeResult:
        made = self._decision
        symbol, color = verdict(made)
        facts = {"step": f"{made.step:,}"}
        if made.inertia is not None:
            facts["inertia"] = formats.significant(made.inertia)
        else:
            facts |= {"valid": formats.loss(made.valid_loss), "lr": formats.learning_rate(made.lr)}
        lines = [safe_text(f"{symbol} {made.reason}", color), labelled(facts), Content()]
        yield self.frame(
            f"Round {made.round}",
            Static(Content("\n").join([*lines, safe_text(self._advice)])),
            offered=(*self._offered, keys.CANCEL),
        )

    @property
    def _advice(self) -> str:
        made = self._decision
        what = "weights" if made.inertia is None else "centroids"
        if self._offered:
            verb = "Rolling back" if made.accepted else "Accepting it"
            rest = "The step stays as it is." if made.accepted else "Its halving is undone."
            return f"{verb} puts its {what} in place, as the best. {rest} A fork is a new run."
        if not made.accepted and (made.inertia is not None or made.valid_loss is None):
            return f"The {what} of such a round are never saved."
        return "Its checkpoint is no longer kept. checkpoint.keep sets how many are."

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return all(key in self._offered for key in actions.ON_DECISION if key.action == action)

    def action_roll_back(self) -> None:
        self.dismiss(actions.ROLL_BACK)

    def action_accept(self) -> None:
        self.dismiss(actions.ACCEPT)

    def action_fork(self) -> None:
        self.dismiss(actions.FORK)


class ForkForm(FormDialog[Run]):
    BESIDE = 13

    def __init__(self, run: Run, round: int, checkpoint: str, devices: Sequence[Device]) -> None:
        super().__init__()
        self._run = run
        self._round = round
        self._checkpoint = checkpoint
        self._run_name = TextField("the new run's name", value=f"{run.name}-round{round}")
        self._run_name.select_on_focus = True
        self._settings = TextField("KEY=VALUE KEY=VALUE, if any are to differ", key_endings)
        self._picker = DevicePicker(devices)
        self._when = ChoiceField(["now", "in the queue, once the devices are free"])

    def compose(self) -> ComposeResult:
        yield self.frame(
            f"Fork {self._run.name} from round {self._round}",
            FormRow("name", self._run_name),
            FormRow("settings", self._settings),
            FormRow("devices", self._picker),
            FormRow("start", self._when),
            self.answer,
            offered=(actions.START, actions.COMPLETE, *actions.ARROWS, actions.TICK, keys.CANCEL),
        )

    def action_go(self) -> None:
        self.attempt("copying the checkpoint", self._fork)

    async def _fork(self) -> None:
        fork = await self._run.fork(
            self._run_name.value.strip(),
            self._checkpoint,
            settings=settings(self._settings.value),
            devices=replace(self._picker.request, queue=bool(self._when.index)),
            on_progress=self.show_progress,
        )
        self.dismiss(fork)
