"""The worker's control loop, which advances the job and handles commands between steps."""

import contextlib
import time
from collections.abc import Sequence

from gputui.engine.config import keys
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Ending
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import logs
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand, InboxCommand, PendingNotice, Rollback
from gputui.engine.runs.launch import AT_RUNG, Displacement
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter
from gputui.engine.worker.job_runner import JobRunner
from gputui.engine.worker.responder import CommandResponder
from gputui.engine.worker.restarter import Restarter
from gputui.engine.worker.rungs import RungHold
from gputui.engine.worker.sharing import SharingMonitor
from gputui.engine.worker.stop_flag import StopFlag

_PAUSED_POLL_SECONDS = 0.03
_FULL_CHECK_SECONDS = 0.1
"""The longest that steps continue without listing the inbox and checking the folder."""


class ControlLoop:
    """Decides what a running job does next: take a step, handle a command, wait, or end."""

    def __init__(
        self,
        folder: RunFolder,
        runner: JobRunner,
        *,
        events: EventWriter,
        heartbeat: HeartbeatWriter,
        responder: CommandResponder,
        restarter: Restarter,
        stop: StopFlag,
        rungs: RungHold,
        sharing: SharingMonitor,
        towers: Sequence[Device],
        paused: bool,
    ) -> None:
        self._folder = folder
        self._runner = runner
        self._events = events
        self._heartbeat = heartbeat
        self._responder = responder
        self._restarter = restarter
        self._stop = stop
        self._rungs = rungs
        self._sharing = sharing
        self._towers = towers
        self._paused = paused

    def start(self, changes: Sequence[Change]) -> None:
        """Configure the new job, then save and answer the `changes` that its spec includes."""
        self._apply(self._runner.spec, changes, try_devices=self._restarter.on_trial)
        self._sharing.elastic.report_arrival()
        self._events.notice(*self._folder.unapplied_edits())
        self._wait_if_at_rung()

    def run(self) -> tuple[Ending, str]:
        """Loop until the job is finished or stopped. Returns that state, and the reason."""
        inbox, runner = self._folder.inbox, self._runner
        while True:
            stamp, commands = inbox.mtime_ns(), inbox.pending()
            runner.check()  # if the folder was replaced, these are another run's commands
            logs.trim(self._folder.log)  # a user's hook may print at every step
            if commands or self._paused:
                self._sharing.yielding.end_watch()
            for command in commands:
                self._handle(command)
            if (reason := runner.finished) and not self._paused:
                runner.flush_and_save()
                return "done", reason
            if self._rungs.is_unanswered:
                self._stop.set("stopped at a rung, since its sweep's driver did not answer")
            if not self._stop.reason:
                self._share_devices()
            if self._stop.reason:
                runner.stop()
                return "stopped", self._stop.reason
            if self._paused:
                self._heartbeat.set_state("paused")
                runner.idle()
                self._obey_pause_request()
                time.sleep(_PAUSED_POLL_SECONDS)
            elif not runner.finished:
                self._advance_until_interrupted(stamp)

    def close(self) -> None:
        """End any work of the job's that is still going on."""
        self._runner.close()

    def _share_devices(self) -> None:
        """Give back the devices that others want, or borrow idle ones."""
        for warning in self._sharing.take_warnings():
            self._events.notice(warning)
        if not (move := self._sharing.poll(self._runner, paused=self._paused)):
            return
        lost, was_finished = self._runner.progress.lost_by_stop, self._runner.finished
        self._runner.stop()
        if self._stop.reason:
            return
        if not isinstance(move, Displacement):
            setbacks = self._sharing.elastic.setbacks
            self._restarter.restart_for_move(move, setbacks, paused=self._paused)
        if self._runner.finished and not was_finished:  # its program has ended meanwhile
            self._paused = False
            return
        if lost:
            self._events.notice(f"to yield, the run loses {lost}")
        self._heartbeat.write()  # the queued worker shows this step
        # The next worker finds for itself that it is at a rung.
        self._restarter.requeue(move, paused=self._paused and not self._rungs.is_held)

    def _advance_until_interrupted(self, stamp: int) -> None:
        """Take steps until the inbox changes, the run should end, or a full check is due.

        A step may take only a few milliseconds, so there is just one system call between two.
        """
        deadline = time.monotonic() + _FULL_CHECK_SECONDS
        while True:
            self._advance()
            self._runner.save_if_overdue()
            if self._stop.reason or self._runner.finished or self._paused:
                return
            if self._folder.inbox.mtime_ns() != stamp or time.monotonic() >= deadline:
                return

    def _advance(self) -> None:
        self._runner.advance()
        self._sharing.yielding.end_watch()
        self._restarter.end_trial()
        self._heartbeat.set_state("running")
        self._obey_pause_request()
        self._wait_if_at_rung()

    def _wait_if_at_rung(self) -> None:
        runner = self._runner
        is_between_rounds = runner.step == runner.round_ended_at and not runner.finished
        if is_between_rounds and not self._paused and self._rungs.begins(runner.progress):
            self._set_paused(True, AT_RUNG)

    def _obey_pause_request(self) -> None:
        request = self._runner.take_pause_request()
        if request and request.paused != self._paused:
            with contextlib.suppress(InputError):  # the job's program has ended meanwhile
                self._set_paused(request.paused, request.reason)

    def _set_paused(self, paused: bool, reason: str = "") -> None:
        if paused:
            self._runner.pause()
        else:
            self._runner.resume()
            self._rungs.end()
        self._paused = paused
        self._heartbeat.set_state("paused" if paused else "running", reason)

    def _handle(self, command: InboxCommand) -> None:
        self._runner.wait_until_saved()  # or its pruning could delete data that a change links in
        match command:
            case ControlCommand(verb="stop"):
                self._runner.stop()
                self._stop.set(command.reason or "stopped on request")
                self._responder.answer(command, "stopped")
            case ControlCommand():
                self._pause_or_resume(command)
            case Rollback():
                self._roll_back(command)
            case PendingNotice():
                self._events.notice(command.text)
                self._folder.inbox.remove(command)
            case Change():
                self._change(command)

    def _pause_or_resume(self, command: ControlCommand) -> None:
        pause = command.verb == "pause"
        if pause == self._paused:
            self._responder.answer(command, "already paused" if pause else "already running")
            return
        try:
            self._set_paused(pause)
        except InputError as error:
            self._responder.answer(command, str(error), ok=False)
            return
        self._responder.answer(command, "paused" if pause else "resumed")

    def _roll_back(self, command: Rollback) -> None:
        self._runner.flush_and_save()
        try:
            rolled_back = self._runner.roll_back_checkpoints(command)
        except InputError as error:
            self._responder.answer(command, str(error), ok=False)
            return
        with self._runner.applying([command]):
            self._runner.restore(rolled_back)
            self._responder.answer(command, rolled_back.summary)

    def _change(self, change: Change) -> None:
        spec = self._runner.spec
        revised = self._responder.accept_or_refuse(change, spec, self._towers)
        if revised is None or self._stop.reason:
            return  # the change was refused, or is left for the next worker
        try:
            self._runner.check_change(revised, moving=self._restarter.is_move(change))
        except InputError as error:
            self._responder.answer(change, str(error), ok=False)
            return
        if (
            self._restarter.is_move(change)
            or revised.code != spec.code
            or keys.needs_restart(spec.config, revised.config)
        ):
            # The change stays in the inbox, and the new worker applies it as it starts.
            self._runner.stop()
            if not self._stop.reason:
                self._restarter.restart_for(change, paused=self._paused)
        else:
            self._runner.flush()
            self._restarter.adopt(change.request, self._towers)
            self._apply(revised, [change])

    def _apply(
        self, spec: RunSpec, changes: Sequence[Change], *, try_devices: bool = False
    ) -> None:
        """Apply, save, answer, delete: a crash at any point applies each change exactly once.

        With `try_devices`, the answers wait for one step on the new devices, if one can be taken.
        """
        with self._runner.applying(changes):
            self._runner.configure(spec, changes)
            if try_devices:
                if self._paused or self._runner.finished:
                    self._restarter.postpone_trial()
                else:
                    self._advance()
                self._restarter.release_old_devices()
            for change in changes:
                self._responder.confirm(change, spec)
