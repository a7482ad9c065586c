"""The control loop: start the job, advance it, and obey commands between steps."""

import contextlib
import time
import traceback
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import msgspec

from gputui.engine.config import keys
from gputui.engine.config.schema import EndConfig
from gputui.engine.devices import claims
from gputui.engine.devices.device import Device
from gputui.engine.devices.neighbours import NeighbourMonitor
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.events import Ended, Ending
from gputui.engine.io import user_code
from gputui.engine.jobs import Phase, RunSpec, Save
from gputui.engine.multihost.messages import Farewell
from gputui.engine.runs import cleanup, launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand, Note, Rollback
from gputui.engine.text import printable
from gputui.engine.worker import catalogue
from gputui.engine.worker.checkpointer import Checkpointer
from gputui.engine.worker.chief import Chief
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter
from gputui.engine.worker.job_runner import JobRunner
from gputui.engine.worker.responder import CommandResponder

_PAUSED_POLL_SECONDS = 0.03
_LOOK_SECONDS = 0.1
"""The longest that steps go on without a full look at the inbox and the folder."""


class Worker:
    def __init__(self, folder: RunFolder, handover: launch.WorkerArgs) -> None:
        self._folder = folder
        self._handover = handover
        self._claim = handover.claim
        self._paused = handover.paused
        self._retreat = handover.retreat
        self._stop_reason: str | None = None
        self._scribe = EventWriter(folder)
        self._ours = partial(folder.is_held_by, handover.lock)
        self._pulse = HeartbeatWriter(folder.heartbeat, self._ours)
        self._keeper = Checkpointer(folder)
        self._chief = Chief(handover.member)
        self._devices = folder.devices()
        self._neighbours = NeighbourMonitor(self._devices)
        self._harness = JobRunner(self._scribe, self._pulse, self._keeper, self._chief, self._ours)
        self._clerk = CommandResponder(folder, self._scribe, self._pulse, self._harness)

    @property
    def end(self) -> EndConfig:
        return self._harness.spec.config.end if hasattr(self._harness, "spec") else EndConfig()

    def stop_soon(self, signal_name: str) -> None:
        self._stop_reason = f"stopped by {signal_name}"

    def run(self) -> int:
        """Work until the run ends, say how it ended, and return the exit code."""
        cleanup.clear_up(self._folder)  # before the heartbeat has a part of its own there
        self._pulse.start()
        state: Ending = "failed"
        try:
            state, reason = self._chief.guard(self._work)
        except (Exception, SystemExit) as error:
            # No checkpoint here: the step that failed may have updated only some weights.
            traceback.print_exc()
            reason = printable(self._clerk.describe(error))
            if self._retreat:
                with contextlib.suppress(OSError, GputuiError):
                    reason = self._go_back(self._retreat, reason)
        try:
            if self._ours():
                self._scribe.use_board(False, self._harness.step)
                ended = Ended(state=state, reason=reason, step=self._harness.step)
                self._scribe.write(ended, durable=True)
        finally:
            self._chief.part(Farewell(state, reason))
            self._claim.release_except([])
            self._pulse.state(state, reason)
        return int(state == "failed")

    def _go_back(self, retreat: launch.FallbackDevices, fault: str) -> str:
        """After a move that did not fit. Returns, with the reason to fail, if there is no way."""
        left = [device for device in retreat.devices if device not in self._devices]
        free = not self._stop_reason and claims.reacquire(self._claim, left)
        old, new = (", ".join(d.label for d in ds) for ds in (retreat.devices, self._devices))
        then = f"going back to {old}" if free else f"cannot go back to {old} now; resume it later"
        text = f"the run does not work on {new}, and nothing is lost ({then}): {fault}"
        saved = self._folder.checkpoints.latest()
        moves = [change for change in self._folder.inbox.changes() if change.devices]
        for change in moves:
            applied = change.values and saved and change.id in saved.manifest.applied
            if applied:
                self._folder.write_settings(change.values)
            self._clerk.answer(change, text + ". The new settings stay" * bool(applied), ok=False)
        if not free:
            self._folder.assign(retreat.devices)
            return text
        self._scribe.tell([] if moves else [text])
        self._claim.release_except(retreat.devices)
        self._restart(retreat.devices, paused=retreat.paused, retreat=None)

    def _restart(
        self, devices: Sequence[Device], *, paused: bool, retreat: launch.FallbackDevices | None
    ) -> NoReturn:
        self._scribe.use_board(False, self._harness.step)
        self._pulse.stop()
        self._chief.part(Farewell("restarting", "the chief was restarting"))
        handover = msgspec.structs.replace(self._handover, paused=paused, retreat=retreat)
        launch.replace_worker(self._folder, devices, handover)

    @property
    def _towers(self) -> list[Device]:
        """The devices of all hosts."""
        return self._chief.hosts.devices if self._chief.hosts else self._devices

    def _work(self) -> tuple[Ending, str]:
        def stopping() -> bool:
            for order in self._folder.inbox.pending():
                if isinstance(order, ControlCommand) and order.verb == "stop":
                    self._stop_reason = "stopped on request, before all hosts had come"
                    self._clerk.answer(order, "stopped")
            return bool(self._stop_reason)

        self._harness.step = self._pulse.step_before
        if not self._chief.gather(self._devices, self._folder.spec, self._pulse.phase, stopping):
            return "stopped", str(self._stop_reason)
        self._start()
        return self._loop()

    def _start(self) -> None:
        harness = self._harness
        self._pulse.phase(Phase("reading the checkpoint"))
        found = self._keeper.recover()
        saved = found.checkpoint.manifest if found.checkpoint else None
        harness.spec = saved.spec if saved else self._folder.first_spec()
        harness.step = saved.progress.step if saved else 0
        if saved:
            self._pulse.progress(saved.progress)
        answered = self._clerk.announce(found, self._towers)

        # Changes that came while there was no worker, or that needed this new one.
        changes = []
        for change in self._folder.inbox.changes():
            if change.id in answered:
                self._folder.inbox.remove(change)
            elif saved and change.id in saved.applied:
                self._clerk.confirm(change)
            elif revised := self._revised(change):
                harness.spec = revised
                moved = change.devices if change.devices == self._devices else None
                changes.append(msgspec.structs.replace(change, devices=moved))
        if not saved:
            self._clerk.tell_of_data()

        user_code.go_beside(harness.spec.code)
        self._chief.begin(harness.spec, self.stop_soon)
        harness.job = catalogue.build(
            harness.spec, self._devices, self._folder.data, self._pulse.phase, self._chief.hosts
        )
        if found.latest:
            harness.job.restore(found.latest, found.best)
        self._configure(changes, on_trial=bool(self._retreat))
        self._scribe.tell(self._folder.unapplied_edits())

    def _loop(self) -> tuple[Ending, str]:
        while True:
            stamp, orders = self._folder.inbox.stamp(), self._folder.inbox.pending()
            self._harness.check()  # a folder in the place of ours has another run's commands
            for order in orders:
                if isinstance(order, ControlCommand):
                    self._steer(order)
                elif isinstance(order, Rollback):
                    self._roll_back(order)
                elif isinstance(order, Note):
                    self._scribe.tell([order.text])
                    self._folder.inbox.remove(order)
                else:
                    self._change(order)
            if (reason := self._harness.job.finished) and not self._paused:
                self._harness.settle()
                return "done", reason
            if self._stop_reason:
                self._harness.settle()
                return "stopped", self._stop_reason
            if self._paused:
                self._pulse.state("paused")
                self._pulse.phase(Phase("paused"))
                time.sleep(_PAUSED_POLL_SECONDS)
                continue
            self._advance_until_news(stamp)

    def _advance_until_news(self, stamp: int) -> None:
        """A step may take a few milliseconds, so between two there is only one system call."""
        harness, inbox, until = self._harness, self._folder.inbox, time.monotonic() + _LOOK_SECONDS
        while True:
            self._advance()
            if self._keeper.overdue(harness.spec.config.checkpoint.minutes):
                harness.settle()
            if self._stop_reason or harness.job.finished:
                return
            if inbox.stamp() != stamp or time.monotonic() >= until:
                return

    def _advance(self) -> None:
        self._harness.take(self._harness.job.advance())
        if changes := self._neighbours.poll(self._harness.step):
            self._harness.take(changes)
        self._retreat = None
        self._pulse.state("running")

    def _steer(self, order: ControlCommand) -> None:
        if order.verb != "resume":
            self._harness.settle()
        if order.verb == "stop":
            self._stop_reason = "stopped on request"
            self._clerk.answer(order, "stopped")
            return
        was_paused, self._paused = self._paused, order.verb == "pause"
        if was_paused == self._paused:
            self._clerk.answer(order, "already paused" if was_paused else "already running")
        else:
            self._pulse.state("paused" if self._paused else "running")
            self._clerk.answer(order, "paused" if self._paused else "resumed")

    def _roll_back(self, order: Rollback) -> None:
        harness = self._harness
        harness.settle()
        try:
            rewound = self._keeper.rewind(order, lambda text: self._scribe.tell([text]))
        except InputError as error:
            self._clerk.answer(order, str(error), ok=False)
            return
        harness.applying = [order.id]
        harness.job.restore(rewound.snapshot, rewound.snapshot)
        if rewound.decision:
            harness.take([msgspec.structs.replace(rewound.decision, lr=harness.job.progress.lr)])
        harness.take(harness.job.configure(harness.spec, ()))
        harness.save(Save())
        self._clerk.answer(order, rewound.summary)
        harness.applying = []

    def _change(self, change: Change) -> None:
        revised = self._revised(change)
        if revised is None or self._stop_reason:
            return  # refused, or left for the next worker
        moved = change.devices and change.devices != self._devices
        if (
            moved
            or revised.code != self._harness.spec.code
            or keys.needs_restart(self._harness.spec.config, revised.config)
        ):
            # The change stays in the inbox, and the new worker applies it as it starts.
            self._harness.settle()
            if self._stop_reason:
                return
            self._scribe.tell([f"restarting the worker for {change.summary}"])
            devices, retreat, paused = change.devices or self._devices, self._retreat, self._paused
            if moved:  # the old devices stay claimed until the new ones have been tried
                self._claim.add(devices)
                retreat = launch.FallbackDevices(
                    retreat.devices if retreat else self._devices, paused
                )
                paused = paused and change.verb != "resume"
            self._restart(devices, paused=paused, retreat=retreat)
        self._harness.take(self._harness.job.drain())
        self._harness.spec = revised
        self._configure([change])

    def _revised(self, change: Change) -> RunSpec | None:
        """The setup after a change, or None once the change has been refused."""
        try:
            revised = self._harness.spec.revise(change.values, change.data, change.code)
            if change.devices and self._chief.hosts:
                raise InputError("a cluster's towers cannot change as it runs: stop it, and resume")
            revised.check(change.devices or self._towers)
            if change.data:
                self._folder.link_data(change.data)
        except InputError as error:
            self._clerk.answer(change, str(error), ok=False)
            return None
        return revised

    def _configure(self, changes: list[Change], *, on_trial: bool = False) -> None:
        """Apply, save, answer, delete: a crash at any point applies each change exactly once.

        On devices that are `on_trial`, the answer waits for a step, unless the run is paused.
        """
        harness = self._harness
        harness.applying = [change.id for change in changes]
        self._scribe.use_board(harness.spec.config.tensorboard.enabled, harness.step)
        if any(change.data for change in changes):
            self._clerk.tell_of_data()
        harness.take(
            harness.job.configure(harness.spec, {key for c in changes for key in c.values})
        )
        if changes:
            harness.save(Save())
        if on_trial and self._retreat:
            if self._paused or harness.job.finished:
                self._retreat = launch.FallbackDevices(self._retreat.devices, paused=False)
            else:
                self._advance()
            self._claim.release_except(self._devices)
        for change in changes:
            self._clerk.confirm(change)
        harness.applying = []
