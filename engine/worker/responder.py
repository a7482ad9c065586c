"""Writes the replies to commands, and deletes answered commands from the inbox."""

from collections.abc import Callable, Sequence

from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Command
from gputui.engine.io import user_code
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, InboxCommand
from gputui.engine.text import printable
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter


class CommandResponder:
    """Answers commands, both during start-up and while the job runs."""

    def __init__(
        self,
        folder: RunFolder,
        events: EventWriter,
        heartbeat: HeartbeatWriter,
        *,
        current_step: Callable[[], int],
        multihost: bool,
    ) -> None:
        self._folder = folder
        self._events = events
        self._heartbeat = heartbeat
        self._current_step = current_step
        self._multihost = multihost

    def answer(self, command: InboxCommand, reason: str, *, ok: bool = True) -> None:
        """Write the reply durably, and only then delete the command."""
        self._heartbeat.write()  # whoever reads the reply must find the status up to date
        reply = Command(id=command.id, ok=ok, step=self._current_step(), reason=printable(reason))
        self._events.write(reply, durable=True)
        self._folder.inbox.remove(command)

    def accept_or_refuse(
        self, change: Change, spec: RunSpec, towers: Sequence[Device]
    ) -> RunSpec | None:
        """Return `spec` with the change made, and link any new data into the run's folder.

        If the change is invalid, answer it with a refusal and return None.
        """
        try:
            revised = spec.revise(change.values, change.data, change.code)
            if change.devices and self._multihost:
                raise InputError("a cluster's towers cannot change as it runs: stop it, and resume")
            revised.check(change.devices or towers)
            if change.data:
                self._folder.link_data(change.data)
        except InputError as error:
            self.answer(change, str(error), ok=False)
            return None
        return revised

    def confirm(self, change: Change, spec: RunSpec) -> None:
        """Answer a change that a checkpoint includes, after updating config.toml and the source."""
        try:
            self._folder.write_settings({} if change.written else change.values)
        except InputError as error:
            self._events.notice(f"the change is applied, but could not be written down: {error}")
        if change.code is not None:
            user_code.write(spec.code, self._folder.source)
        self.answer(change, change.summary)
