"""The dialogs for acting on a round in the ledger: rolling back, accepting or forking."""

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
from gputui.engine.runs.rollback import RollbackRates
from gputui.tui import formats, keys
from gputui.tui.keys import actions
from gputui.tui.screens.dialog import Dialog
from gputui.tui.screens.form import FormDialog, parse_settings
from gputui.tui.text import safe_text
from gputui.tui.widgets.fields import ChoiceField, FormRow, TextField, complete_key
from gputui.tui.widgets.indicators import labelled
from gputui.tui.widgets.ledger import verdict
from gputui.tui.widgets.picker import DevicePicker
from gputui.tui.widgets.sharing_row import SharingRow


class DecisionDialog(Dialog[Binding]):
    """Describes a round and offers actions on it. Returns the binding of the chosen action."""

    BINDINGS: ClassVar[list[BindingType]] = [*actions.ON_DECISION, keys.CANCEL]

    def __init__(
        self,
        decision: Decision,
        *,
        ends_round: bool,
        has_checkpoint: bool,
        own_checkpoints: bool,
        rates: RollbackRates | None = None,
    ) -> None:
        super().__init__()
        self._decision, self._own_checkpoints, self._rates = decision, own_checkpoints, rates
        self._heading = f"Round {decision.round}" if ends_round else f"At step {decision.step:,}"
        restore = [actions.ROLL_BACK if decision.accepted else actions.ACCEPT]
        if decision.accepted and rates and rates.differ:
            restore.append(actions.RESTORE_LR)
        self._offered = (*restore, actions.FORK) if has_checkpoint else ()

    def compose(self) -> ComposeResult:
        decision = self._decision
        symbol, color = verdict(decision)
        fields = {"step": f"{decision.step:,}"}
        if decision.by_guard:
            fields["lr"] = formats.learning_rate(decision.lr)
        elif decision.inertia is not None:
            fields["inertia"] = formats.significant(decision.inertia)
        else:
            fields |= {
                "valid": formats.loss(decision.valid_loss),
                "lr then": formats.learning_rate(decision.lr),
            }
        lines = [safe_text(f"{symbol} {decision.reason}", color), labelled(fields), Content()]
        yield self.frame(
            "The guard" if decision.by_guard else self._heading,
            Static(Content("\n").join([*lines, safe_text(self._advice)])),
            footer_keys=(*self._offered, keys.CANCEL),
        )

    @property
    def _advice(self) -> str:
        decision = self._decision
        what = "weights" if decision.inertia is None else "centroids"
        if self._offered:
            verb = "Rolling back" if decision.accepted else "Accepting it"
            action = f"{verb} puts its {what} in place, as the best."
            return f"{action} {self._effects} A fork is a new run."
        if decision.by_guard:
            return "The data went on, and the weights that the guard dropped are not saved."
        if self._own_checkpoints:
            return "The program keeps its own checkpoints, so gputui cannot go back to this round."
        if not decision.accepted and (decision.inertia is not None or decision.valid_loss is None):
            return f"The {what} of such a round are never saved."
        return "Its checkpoint is no longer kept. checkpoint.keep sets how many are."

    @property
    def _effects(self) -> str:
        """Say which learning rate goes on."""
        if not (rates := self._rates):
            return "The step stays as it is."
        present, restored = map(formats.learning_rate, (rates.present, rates.restored))
        if not self._decision.accepted:
            return f"The learning rate is {present} now, and doubles if this halving still stands."
        text = f"The step stays as it is, and the learning rate stays {present}."
        if rates.differ:
            key = keys.labels(actions.RESTORE_LR)[0]
            text += f" Press {key} to go on at this round's rate instead"
            moved = restored != formats.learning_rate(self._decision.lr)
            text += f", which the schedule has moved to {restored}." if moved else f": {restored}."
        return text

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return all(key in self._offered for key in actions.ON_DECISION if key.action == action)

    def action_roll_back(self) -> None:
        self.dismiss(actions.ROLL_BACK)

    def action_restore_lr(self) -> None:
        self.dismiss(actions.RESTORE_LR)

    def action_accept(self) -> None:
        self.dismiss(actions.ACCEPT)

    def action_fork(self) -> None:
        self.dismiss(actions.FORK)


class ForkForm(FormDialog[Run]):
    """Asks for a fork's name, settings and devices, starts it, and returns the new run."""

    RESERVED_LINES = 14

    def __init__(self, run: Run, round: int, checkpoint: str, devices: Sequence[Device]) -> None:
        super().__init__()
        self._run = run
        self._round = round
        self._checkpoint = checkpoint
        self._run_name = TextField("the new run's name", value=f"{run.name}-round{round}")
        self._run_name.select_on_focus = True
        self._settings = TextField("KEY=VALUE KEY=VALUE, if any are to differ", complete_key)
        self._picker = DevicePicker(devices)
        self._when = ChoiceField(["now", "in the queue, once the devices are free"])
        self._sharing = SharingRow()

    def compose(self) -> ComposeResult:
        yield self.frame(
            f"Fork {self._run.name} from round {self._round}",
            FormRow("name", self._run_name),
            FormRow("settings", self._settings),
            FormRow("devices", self._picker),
            FormRow("start", self._when),
            self._sharing,
            self.message_line,
            footer_keys=(
                actions.START,
                actions.COMPLETE,
                *actions.ARROWS,
                actions.TICK,
                keys.CANCEL,
            ),
        )

    def action_go(self) -> None:
        self.run_in_background("copying the checkpoint", self._fork)

    async def _fork(self) -> None:
        fork = await self._run.fork(
            self._run_name.value.strip(),
            self._checkpoint,
            settings=parse_settings(self._settings.value),
            devices=replace(
                self._sharing.add_to(self._picker.request), queue=bool(self._when.index)
            ),
            on_progress=self.show_progress,
        )
        self.dismiss(fork)
