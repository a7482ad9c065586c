"""The control loop: advance the job, act on its records, and obey commands between steps."""

import contextlib
import time
import traceback
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NoReturn

import msgspec

from gputui.engine.cluster.messages import Farewell
from gputui.engine.config import keys
from gputui.engine.config.schema import End
from gputui.engine.data import code
from gputui.engine.devices import claims
from gputui.engine.devices.device import Device
from gputui.engine.devices.neighbours import Neighbours
from gputui.engine.errors import GputuiError, InputError, explain
from gputui.engine.events import Command, Decision, Ended, Ending, Started, Step
from gputui.engine.jobs import Job, Phase, Portrait, Record, Save, Setup
from gputui.engine.runs import journal, launch
from gputui.engine.runs.checkpoints import FORMAT
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, Flow, Note, Order, Rollback
from gputui.engine.runs.status import Heartbeat
from gputui.engine.text import printable
from gputui.engine.worker import catalogue
from gputui.engine.worker.chief import Chief
from gputui.engine.worker.keeper import Keeper, Recovered
from gputui.engine.worker.pulse import Pulse
from gputui.engine.worker.scribe import Scribe

_PAUSED_POLL_SECONDS = 0.03


class Worker:
    _job: Job
    _setup: Setup

    def __init__(self, folder: RunFolder, handover: launch.Handover) -> None:
        self._folder = folder
        self._handover = handover
        self._claim = handover.claim
        self._paused = handover.paused
        self._retreat = handover.retreat
        self._stop_reason: str | None = None
        self._scribe = Scribe(folder)
        self._ours = partial(folder.is_held_by, handover.lock)
        self._pulse = Pulse(folder.heartbeat, self._ours)
        self._keeper = Keeper(folder)
        self._chief = Chief(handover.member)
        self._devices = folder.devices()
        self._neighbours = Neighbours(self._devices)
        self._step = 0
        self._applying: list[str] = []
        """Ids of the changes that the job's state includes, and that are not answered yet."""

    @property
    def end(self) -> End:
        return self._setup.config.end if hasattr(self, "_setup") else End()

    def stop_soon(self, signal_name: str) -> None:
        self._stop_reason = f"stopped by {signal_name}"

    def run(self) -> int:
        """Work until the run ends, say how it ended, and return the exit code."""
        self._folder.clear_up()  # before the heartbeat has a part of its own there
        self._pulse.start()
        state: Ending = "failed"
        try:
            state, reason = self._chief.guard(self._work)
        except (Exception, SystemExit) as error:
            # No checkpoint here: the step that failed may have updated only some weights.
            traceback.print_exc()
            reason = printable(self._describe(error))
            if self._retreat:
                with contextlib.suppress(OSError, GputuiError):
                    reason = self._go_back(self._retreat, reason)
        try:
            if self._ours():
                self._scribe.use_board(False, self._step)
                self._scribe.write(Ended(state=state, reason=reason, step=self._step), durable=True)
        finally:
            self._chief.part(Farewell(state, reason))
            self._claim.keep([])
            self._pulse.state(state, reason)
        return int(state == "failed")

    def _go_back(self, retreat: launch.Retreat, fault: str) -> str:
        """After a move that did not fit. Returns, with the reason to fail, if there is no way."""
        left = [device for device in retreat.devices if device not in self._devices]
        free = not self._stop_reason and claims.regain(self._claim, left)
        old, new = (", ".join(d.label for d in ds) for ds in (retreat.devices, self._devices))
        then = f"going back to {old}" if free else f"cannot go back to {old} now; resume it later"
        text = f"the run does not work on {new}, and nothing is lost ({then}): {fault}"
        saved = self._folder.checkpoints.resumable()[:1]
        moves = [change for change in self._folder.inbox.changes() if change.devices]
        for change in moves:
            applied = change.values and saved and change.id in saved[0].manifest.applied
            if applied:
                self._folder.write_settings(change.values)
            self._answer(change, text + ". The new settings stay" * bool(applied), ok=False)
        if not free:
            self._folder.assign(retreat.devices)
            return text
        self._scribe.tell([] if moves else [text])
        self._claim.keep(retreat.devices)
        self._restart(retreat.devices, paused=retreat.paused, retreat=None)

    def _restart(
        self, devices: Sequence[Device], *, paused: bool, retreat: launch.Retreat | None
    ) -> NoReturn:
        self._scribe.use_board(False, self._step)
        self._pulse.stop()
        self._chief.part(Farewell("restarting", "the chief was restarting"))
        handover = msgspec.structs.replace(self._handover, paused=paused, retreat=retreat)
        launch.replace_worker(self._folder, devices, handover)

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, GputuiError):
            return str(error)
        if blamed := code.blame(error, self._setup.code if hasattr(self, "_setup") else {}):
            return f"{blamed} (the traceback is in {self._folder.log})"
        if isinstance(error, OSError):
            return f"{explain(error)}; put that right, then resume"
        what = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:300]
        return f"{what} (the traceback is in {self._folder.log})"

    @property
    def _towers(self) -> list[Device]:
        """The devices of all hosts."""
        return self._chief.hosts.devices if self._chief.hosts else self._devices

    def _work(self) -> tuple[Ending, str]:
        def stopping() -> bool:
            for order in self._folder.inbox.pending():
                if isinstance(order, Flow) and order.verb == "stop":
                    self._stop_reason = "stopped on request, before all hosts had come"
                    self._answer(order, "stopped")
            return bool(self._stop_reason)

        self._step = self._pulse.step_before
        if not self._chief.gather(self._devices, self._folder.setup, self._pulse.phase, stopping):
            return "stopped", str(self._stop_reason)
        self._start()
        return self._loop()

    def _start(self) -> None:
        self._pulse.phase(Phase("reading the checkpoint"))
        found = self._keeper.recover()
        saved = found.checkpoint.manifest if found.checkpoint else None
        self._setup = saved.setup if saved else self._folder.first_setup()
        self._step = saved.progress.step if saved else 0
        if saved:
            self._pulse.progress(saved.progress)
        answered = self._announce(found)

        # Changes that came while there was no worker, or that needed this new one.
        changes = []
        for change in self._folder.inbox.changes():
            if change.id in answered:
                self._folder.inbox.remove(change)
            elif saved and change.id in saved.applied:
                self._confirm(change)
            elif revised := self._revised(change):
                self._setup = revised
                moved = change.devices if change.devices == self._devices else None
                changes.append(msgspec.structs.replace(change, devices=moved))
        if not saved:
            self._scribe.tell(text for part in self._setup.data.stored for text in part.notices)

        code.go_beside(self._setup.code)
        self._chief.begin(self._setup, self.stop_soon)
        self._job = catalogue.build(
            self._setup, self._devices, self._folder.data, self._pulse.phase, self._chief.hosts
        )
        if found.latest:
            self._job.restore(found.latest, found.best)
        self._adopt(changes, on_trial=bool(self._retreat))
        self._scribe.tell(self._folder.unapplied_edits())

    def _announce(self, found: Recovered) -> set[str]:
        """Journal this start and what it lost. Returns the ids of commands lately answered."""
        recent = journal.tail(self._folder.journal)
        labels = [device.label for device in self._towers]
        self._pulse.devices(labels)
        host = Heartbeat().host
        self._scribe.write(Started(format=FORMAT, step=self._step, host=host, devices=labels))
        last = next((e.step for e in reversed(recent) if isinstance(e, Step | Started)), None)
        self._scribe.tell((self._folder.first_notices() if last is None else []) + found.notices)
        if (reached := max(last or 0, self._pulse.step_before)) > self._step:
            self._scribe.tell(
                [
                    f"going on from step {self._step}: steps {self._step + 1} to {reached} "
                    "were lost, and will be done again"
                ]
            )
        return {event.id for event in recent if isinstance(event, Command)}

    def _loop(self) -> tuple[Ending, str]:
        while True:
            self._check()
            for order in self._folder.inbox.pending():
                if isinstance(order, Flow):
                    self._steer(order)
                elif isinstance(order, Rollback):
                    self._roll_back(order)
                elif isinstance(order, Note):
                    self._scribe.tell([order.text])
                    self._folder.inbox.remove(order)
                else:
                    self._change(order)
            if (reason := self._job.finished) and not self._paused:
                self._settle()
                return "done", reason
            if self._stop_reason:
                self._settle()
                return "stopped", self._stop_reason
            if self._paused:
                self._pulse.state("paused")
                self._pulse.phase(Phase("paused"))
                time.sleep(_PAUSED_POLL_SECONDS)
                continue
            self._advance()
            if self._keeper.overdue(self._setup.config.checkpoint.minutes):
                self._settle()

    def _advance(self) -> None:
        self._take(self._job.advance())
        self._take(self._neighbours.changes(self._step))
        self._retreat = None
        self._pulse.state("running")

    def _take(self, records: Iterable[Record]) -> None:
        for record in records:
            self._chief.check()
            self._note_progress()
            if isinstance(record, Phase):
                self._pulse.phase(record)
            elif isinstance(record, Save):
                self._save(record)
            elif isinstance(record, Portrait):
                self._scribe.portray(record)
            else:
                if isinstance(record, Decision):
                    self._pulse.write()
                self._scribe.write(record, durable=isinstance(record, Decision))
        self._note_progress()

    def _note_progress(self) -> None:
        progress = self._job.progress
        self._step = progress.step
        self._pulse.progress(progress)

    def _check(self) -> None:
        self._chief.check()
        if not self._ours():
            raise GputuiError("the run's folder has been deleted or moved")

    def _save(self, request: Save) -> None:
        self._check()
        snapshot = self._keeper.save(request, self._job, self._setup, self._applying)
        if request.kind != "rejected":
            self._scribe.show(lambda board: board.weights(self._step, snapshot.arrays))

    def _settle(self) -> None:
        """Report and save all that has been done."""
        self._take(self._job.drain())
        if self._keeper.saved_step != self._step:
            self._save(Save())

    def _steer(self, order: Flow) -> None:
        if order.verb != "resume":
            self._settle()
        if order.verb == "stop":
            self._stop_reason = "stopped on request"
            self._answer(order, "stopped")
            return
        was_paused, self._paused = self._paused, order.verb == "pause"
        if was_paused == self._paused:
            self._answer(order, "already paused" if was_paused else "already running")
        else:
            self._pulse.state("paused" if self._paused else "running")
            self._answer(order, "paused" if self._paused else "resumed")

    def _roll_back(self, order: Rollback) -> None:
        self._settle()
        try:
            rewound = self._keeper.rewind(order, lambda text: self._scribe.tell([text]))
        except InputError as error:
            self._answer(order, str(error), ok=False)
            return
        self._applying = [order.id]
        self._job.restore(rewound.snapshot, rewound.snapshot)
        if rewound.decision:
            self._take([msgspec.structs.replace(rewound.decision, lr=self._job.progress.lr)])
        self._take(self._job.adopt(self._setup, ()))
        self._save(Save())
        self._answer(order, rewound.summary)
        self._applying = []

    def _change(self, change: Change) -> None:
        revised = self._revised(change)
        if revised is None or self._stop_reason:
            return  # refused, or left for the next worker
        moved = change.devices and change.devices != self._devices
        if (
            moved
            or revised.code != self._setup.code
            or keys.needs_restart(self._setup.config, revised.config)
        ):
            # The change stays in the inbox, and the new worker applies it as it starts.
            self._settle()
            if self._stop_reason:
                return
            self._scribe.tell([f"restarting the worker for {change.summary}"])
            devices, retreat, paused = change.devices or self._devices, self._retreat, self._paused
            if moved:  # the old devices stay claimed until the new ones have been tried
                self._claim.add(devices)
                retreat = launch.Retreat(retreat.devices if retreat else self._devices, paused)
                paused = paused and change.verb != "resume"
            self._restart(devices, paused=paused, retreat=retreat)
        self._take(self._job.drain())
        self._setup = revised
        self._adopt([change])

    def _revised(self, change: Change) -> Setup | None:
        """The setup after a change, or None once the change has been refused."""
        try:
            revised = self._setup.revise(change.values, change.data, change.code)
            if change.devices and self._chief.hosts:
                raise InputError("a cluster's towers cannot change as it runs: stop it, and resume")
            revised.check(change.devices or self._towers)
            if change.data:
                self._folder.link_data(change.data)
        except InputError as error:
            self._answer(change, str(error), ok=False)
            return None
        return revised

    def _adopt(self, changes: list[Change], *, on_trial: bool = False) -> None:
        """Apply, save, answer, delete: a crash at any point applies each change exactly once.

        On devices that are `on_trial`, the answer waits for a step, unless the run is paused.
        """
        self._applying = [change.id for change in changes]
        self._scribe.use_board(self._setup.config.tensorboard.enabled, self._step)
        if any(change.data for change in changes):
            self._scribe.tell(text for part in self._setup.data.stored for text in part.notices)
        self._take(self._job.adopt(self._setup, {key for c in changes for key in c.values}))
        if changes:
            self._save(Save())
        if on_trial and self._retreat:
            if self._paused or self._job.finished:
                self._retreat = launch.Retreat(self._retreat.devices, paused=False)
            else:
                self._advance()
            self._claim.keep(self._devices)
        for change in changes:
            self._confirm(change)
        self._applying = []

    def _confirm(self, change: Change) -> None:
        try:
            self._folder.write_settings({} if change.written else change.values)
        except InputError as error:
            self._scribe.tell([f"the change is applied, but could not be written down: {error}"])
        if change.code is not None:
            code.write(self._setup.code, self._folder.source)
        self._answer(change, change.summary)

    def _answer(self, order: Order, reason: str, *, ok: bool = True) -> None:
        self._pulse.write()  # whoever reads the answer finds the status up to date
        answer = Command(id=order.id, ok=ok, step=self._step, reason=printable(reason))
        self._scribe.write(answer, durable=True)
        self._folder.inbox.remove(order)
