"""A queued worker: it answers commands until its devices are due, and loads nothing heavy."""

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
from gputui.engine.runs.inbox import Change, ControlCommand, InboxCommand, Note, Rollback
from gputui.engine.runs.launch import STOP_SIGNALS
from gputui.engine.text import printable

_POLL_SECONDS = 0.05
_LOOK_SECONDS = 0.5


class Waiter:
    def __init__(self, folder: RunFolder, claim: claims.DeviceClaim) -> None:
        self._folder = folder
        self._claim = claim
        self._want = claims.queued_for(claim)
        self._stop_reason: str | None = None
        saved = folder.checkpoints.latest()
        self._step = saved.step if saved else 0
        self._settled = {e.id for e in journal.tail(folder.journal) if isinstance(e, Command)}
        """Changes that an earlier worker dealt with, and died before it could delete."""
        self._settled.update(saved.manifest.applied if saved else ())

    def stop_soon(self, signal_name: str) -> None:
        self._stop_reason = f"stopped by {signal_name}"

    def wait(self) -> list[Device]:
        """The devices, which the claim now holds. Empty if the run was stopped first."""
        self._folder.tell([f"queued: waiting for {self._want}"])
        looked = 0.0
        while True:
            for order in self._folder.inbox.pending():
                self._obey(order)
            if self._stop_reason:
                self._end(self._stop_reason)
                return []
            if time.monotonic() - looked >= _LOOK_SECONDS:
                looked = time.monotonic()
                devices, place = claims.try_dequeue(self._claim, self._want)
                if devices:
                    # A signal from here on is for the worker that this process becomes.
                    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
                    if not self._stop_reason:
                        return devices
                self._beat(phase=f"waiting for {self._want}, number {place} in the queue")
            time.sleep(_POLL_SECONDS)

    def _obey(self, order: InboxCommand) -> None:
        try:
            match order:
                case Note():
                    self._folder.tell([order.text])
                    self._folder.inbox.remove(order)
                case ControlCommand(verb="stop"):
                    self._stop_reason = "stopped on request, while queued"
                    self._answer(order, "stopped")
                case ControlCommand(verb="resume"):
                    self._answer(order, "already queued")
                case ControlCommand():
                    raise InputError("nothing to pause yet: stop takes a run out of the queue")
                case Rollback():
                    rollback.at_rest(self._folder, order)
                    self._folder.inbox.remove(order)
                case Change(written=False) if order.id not in self._settled:
                    # Under another id, or the worker would take it for applied once it is answered.
                    self._folder.record(msgspec.structs.replace(order, id=f"{order.id}-kept"))
                    self._answer(order, f"{order.summary}; it takes effect when the run starts")
        except InputError as error:
            self._answer(order, str(error), ok=False)

    def _answer(self, order: InboxCommand, reason: str, *, ok: bool = True) -> None:
        self._folder.tell(
            [], Command(id=order.id, ok=ok, step=self._step, reason=printable(reason))
        )
        self._folder.inbox.remove(order)

    def _end(self, reason: str) -> None:
        self._claim.release_except([])
        self._folder.tell([], Ended(state="stopped", reason=reason, step=self._step))
        self._beat(state="stopped", reason=reason)

    def _beat(self, **news: object) -> None:
        with contextlib.suppress(OSError):  # a full disk need not cost the run its place
            status.amend(self._folder.heartbeat, **news)
