"""What a worker says for itself: that it has started, how a command went, and why it failed."""

from collections.abc import Sequence

from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError, InputError, describe_os_error
from gputui.engine.events import Command, Started, Step
from gputui.engine.io import user_code
from gputui.engine.runs import journal
from gputui.engine.runs.checkpoints import FORMAT
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, InboxCommand
from gputui.engine.runs.status import Heartbeat
from gputui.engine.text import printable
from gputui.engine.worker.checkpointer import Recovered
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter
from gputui.engine.worker.job_runner import JobRunner


class CommandResponder:
    def __init__(
        self, folder: RunFolder, scribe: EventWriter, pulse: HeartbeatWriter, harness: JobRunner
    ) -> None:
        self._folder = folder
        self._scribe = scribe
        self._pulse = pulse
        self._harness = harness

    def announce(self, found: Recovered, towers: Sequence[Device]) -> set[str]:
        """Journal this start and what it lost. Returns the ids of commands lately answered."""
        recent, step = journal.tail(self._folder.journal), self._harness.step
        labels = [device.label for device in towers]
        self._pulse.devices(labels)
        host = Heartbeat().host
        self._scribe.write(Started(format=FORMAT, step=step, host=host, devices=labels))
        last = next((e.step for e in reversed(recent) if isinstance(e, Step | Started)), None)
        self._scribe.tell((self._folder.first_notices() if last is None else []) + found.notices)
        if (reached := max(last or 0, self._pulse.step_before)) > step:
            self._scribe.tell(
                [
                    f"going on from step {step}: steps {step + 1} to {reached} "
                    "were lost, and will be done again"
                ]
            )
        return {event.id for event in recent if isinstance(event, Command)}

    def tell_of_data(self) -> None:
        stored = self._harness.spec.data.stored
        self._scribe.tell(text for part in stored for text in part.notices)

    def confirm(self, change: Change) -> None:
        """Write down and answer a change that a checkpoint already holds."""
        try:
            self._folder.write_settings({} if change.written else change.values)
        except InputError as error:
            self._scribe.tell([f"the change is applied, but could not be written down: {error}"])
        if change.code is not None:
            user_code.write(self._harness.spec.code, self._folder.source)
        self.answer(change, change.summary)

    def answer(self, order: InboxCommand, reason: str, *, ok: bool = True) -> None:
        self._pulse.write()  # whoever reads the answer finds the status up to date
        answer = Command(id=order.id, ok=ok, step=self._harness.step, reason=printable(reason))
        self._scribe.write(answer, durable=True)
        self._folder.inbox.remove(order)

    def describe(self, error: BaseException) -> str:
        if isinstance(error, GputuiError):
            return str(error)
        own = self._harness.spec.code if hasattr(self._harness, "spec") else {}
        blamed = user_code.blame(error, own)
        if isinstance(error, OSError) and not blamed:
            return f"{describe_os_error(error)}; put that right, then resume"
        return f"{blamed or user_code.summary(error)} (the traceback is in {self._folder.log})"
