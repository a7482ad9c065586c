"""Waits in the queue for a run's devices, without loading any heavy library."""

import contextlib
import signal
import time

import msgspec

from gputui.engine.devices import claims
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Command, Ended
from gputui.engine.runs import journal, rollback, status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand, InboxCommand, PendingNotice, Rollback
from gputui.engine.runs.launch import STOP_SIGNALS, Displacement, WorkerArgs
from gputui.engine.text import printable
from gputui.engine.worker.elastic_run import await_wind_down
from gputui.engine.worker.expectations import StartForecast
from gputui.engine.worker.poll_timer import PollTimer
from gputui.engine.worker.stop_flag import StopFlag
from gputui.engine.worker.yielding import RecentUse

_INBOX_POLL_SECONDS = 0.05


class QueuedWorker:
    """Holds a run's place in the queue, and answers its commands meanwhile."""

    def __init__(self, folder: RunFolder, args: WorkerArgs, stop: StopFlag) -> None:
        if args.displaced:
            _leave_devices(folder, args.claim, args.displaced)
        self.paused = args.paused
        """Whether the run is to be paused once it has its devices."""
        self._displaced = args.displaced
        self._folder = folder
        self._lock = args.lock
        self._claim = args.claim
        self._request = claims.queued_for(args.claim)
        self._forecast = StartForecast(folder, args.claim, self._request)
        self._stop = stop
        saved = folder.checkpoints.latest()
        self._step = saved.step if saved else 0
        self._handled_ids = {e.id for e in journal.tail(folder.journal) if isinstance(e, Command)}
        """Commands that an earlier worker handled. It may have died before deleting them."""
        self._handled_ids.update(saved.manifest.applied if saved else ())

    def wait_for_devices(self) -> list[Device]:
        """Return the devices once the claim holds them, or none if the run is stopped or gone."""
        self._folder.append_to_journal([f"queued: waiting for {self._request}"])
        timer, recent_use = PollTimer(), RecentUse(self._request, self._displaced)
        idle_seconds = self._idle_seconds()
        while True:
            commands = self._folder.inbox.pending()
            if not self._folder.is_held_by(self._lock):
                return []  # the folder is deleted or moved, so any commands are another run's
            for command in commands:
                self._handle(command)
                idle_seconds = self._idle_seconds()
            if self._stop.reason:
                self._end(self._stop.reason)
                return []
            if timer.is_due:
                not_yet = recent_use.within(idle_seconds) if idle_seconds else ()
                with timer.polling():
                    devices, position = claims.try_dequeue(self._claim, self._request, not_yet)
                    timer.position = position
                if warnings := self._claim.take_warnings():
                    with contextlib.suppress(OSError):
                        self._folder.append_to_journal(warnings)
                if devices:
                    # Leave any later signal pending for the worker that replaces this process.
                    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
                    if not self._stop.reason:
                        return devices
                fields = self._forecast.heartbeat_fields(position)
                self._update_heartbeat(queue_place=position, **fields)
            time.sleep(_INBOX_POLL_SECONDS)

    def _idle_seconds(self) -> float:
        """How long others must have left a device alone before this run takes it."""
        return self._folder.spec().config.yielding.idle_seconds if self._request.yields else 0.0

    def _handle(self, command: InboxCommand) -> None:
        try:
            match command:
                case PendingNotice():
                    self._folder.append_to_journal([command.text])
                    self._folder.inbox.remove(command)
                case ControlCommand(verb="stop"):
                    self._stop.set(command.reason or "stopped on request, while queued")
                    self._answer(command, "stopped")
                case ControlCommand(verb="resume"):
                    text = "it goes on when its turn comes" if self.paused else "already queued"
                    self.paused = False
                    self._answer(command, text)
                case ControlCommand() if self._request.yields or self.paused:
                    self.paused = True
                    self._answer(command, "it is queued, and comes back paused")
                case ControlCommand():
                    raise InputError("nothing to pause yet: stop takes a run out of the queue")
                case Rollback():
                    rollback.apply_without_job(self._folder, command)
                    self._folder.inbox.remove(command)
                case Change(written=False) if command.id not in self._handled_ids:
                    # The copy needs a new id, because a worker deletes changes that have an answer.
                    self._folder.record_change(
                        msgspec.structs.replace(command, id=f"{command.id}-kept")
                    )
                    self._forecast.settings_changed()
                    self._answer(command, f"{command.summary}; it takes effect when the run starts")
        except InputError as error:
            self._answer(command, str(error), ok=False)

    def _answer(self, command: InboxCommand, reason: str, *, ok: bool = True) -> None:
        self._folder.append_to_journal(
            [], Command(id=command.id, ok=ok, step=self._step, reason=printable(reason))
        )
        self._folder.inbox.remove(command)

    def _end(self, reason: str) -> None:
        self._claim.release_except([])
        ended = Ended(state="stopped", reason=reason, step=self._step)
        with contextlib.suppress(OSError):  # on a full disk, the heartbeat alone tells of it
            self._folder.append_to_journal([], ended)
        self._update_heartbeat(state="stopped", reason=reason)

    def _update_heartbeat(self, **fields: object) -> None:
        with contextlib.suppress(OSError):  # a full disk need not cost the run its place
            status.update(self._folder.heartbeat, **fields)


def _leave_devices(folder: RunFolder, claim: claims.DeviceClaim, displaced: Displacement) -> None:
    """Exchange the devices for a ticket, which goes before those of runs that came later."""
    await_wind_down([device for device in folder.devices() if device.kind == "gpu"])
    claims.requeue(claim, displaced.requirement, claim.record.since if claim.record else None)
    step = status.read(folder.heartbeat).step
    with contextlib.suppress(OSError):  # a full disk need not cost the run its place
        folder.append_to_journal([f"yielded at step {step:,}, because {displaced.reason}"])
