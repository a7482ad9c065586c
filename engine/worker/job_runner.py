"""Drives a job, and sends its records to the journal, the heartbeat and the checkpoints."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import msgspec

from gputui.engine.devices.device import Device
from gputui.engine.devices.neighbours import NeighbourMonitor
from gputui.engine.errors import GputuiError, is_disk_full
from gputui.engine.events import Decision, Event, Neighbour
from gputui.engine.jobs import (
    Job,
    JobRecord,
    ModelSummary,
    PauseRequest,
    Phase,
    Progress,
    SaveRequest,
)
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs.inbox import Change, InboxCommand, Rollback
from gputui.engine.runs.rollback import RollbackResult
from gputui.engine.worker.checkpointer import Checkpointer
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter


class JobRunner:
    """Calls a job's methods and handles each record that they yield. It tracks step and spec."""

    def __init__(
        self,
        job: Job,
        spec: RunSpec,
        *,
        step: int,
        events: EventWriter,
        heartbeat: HeartbeatWriter,
        checkpointer: Checkpointer,
        neighbours: NeighbourMonitor,
        hosts: Hosts | None,
        check_folder: Callable[[], None],
    ) -> None:
        self.spec = spec
        self.step = step
        self.round_ended_at = step
        """The step of the last round, or else the step that this worker began at."""
        self._job = job
        self._events = events
        self._heartbeat = heartbeat
        self._checkpointer = checkpointer
        self._neighbours = neighbours
        self._hosts = hosts
        self._check_folder = check_folder
        self._unanswered_ids: list[str] = []
        self._pause_request: PauseRequest | None = None
        self._disk_was_full = False

    @property
    def finished(self) -> str | None:
        """Why the job has no more to do, or None while it has."""
        return self._job.finished

    @property
    def progress(self) -> Progress:
        return self._job.progress

    @property
    def cannot_resume(self) -> str:
        return self._job.cannot_resume

    def advance(self) -> None:
        """Take one step, and report any other processes that came to or left the run's GPUs."""
        self.handle(self._job.advance())
        self.neighbours()

    def neighbours(self) -> Mapping[Device, Sequence[Neighbour]]:
        """Report any change in the other processes on the run's GPUs, and return them."""
        if changes := self._neighbours.poll(self.step):
            self.handle(changes)
        self._heartbeat.set_over_memory(self._neighbours.overuse.summary)
        return self._neighbours.present

    def idle(self) -> None:
        """Let the job do what must go on during a pause."""
        self.handle(self._job.idle())

    def pause(self) -> None:
        """Hold the job, and save it. Raises InputError if it cannot be paused."""
        self.handle(self._job.pause())
        self.flush_and_save()

    def resume(self) -> None:
        self._job.resume()

    def stop(self) -> None:
        """End the job's work in good order, and save it."""
        self.handle(self._job.stop())
        self.flush_and_save()

    def close(self) -> None:
        self._job.close()

    def take_pause_request(self) -> PauseRequest | None:
        """Return the job's latest request to pause or to go on, once."""
        request, self._pause_request = self._pause_request, None
        return request

    def check_change(self, spec: RunSpec, *, moving: bool) -> None:
        """Raise InputError if the job cannot take this change just now."""
        self._job.check_change(spec, moving=moving)

    def configure(self, spec: RunSpec, changes: Sequence[Change]) -> None:
        """Put the job under `spec`, and save a checkpoint if there are `changes` that led to it."""
        self.spec = spec
        self._events.use_tensorboard(spec.config.tensorboard.enabled, self.step)
        if any(change.data for change in changes):
            self._events.notice_data(spec)
        self.handle(self._job.configure(spec, {key for change in changes for key in change.values}))
        if changes:
            self._save(SaveRequest())
        self.wait_until_saved()

    def roll_back_checkpoints(self, command: Rollback) -> RollbackResult:
        """Save the state that a rollback asks for as the latest. Raises InputError to refuse."""
        return self._checkpointer.roll_back(command, self._events.notice)

    def restore(self, rolled_back: RollbackResult) -> None:
        """Load the result of `roll_back_checkpoints` into the job, as its latest and its best."""
        self._job.restore(rolled_back.snapshot, rolled_back.snapshot)
        if rolled_back.decision:
            self.handle([msgspec.structs.replace(rolled_back.decision, lr=self._job.progress.lr)])
        self.handle(self._job.configure(self.spec, ()))
        self._save(SaveRequest())
        self.wait_until_saved()

    @contextlib.contextmanager
    def applying(self, commands: Sequence[InboxCommand]) -> Iterator[None]:
        """Mark every checkpoint saved in this block as including `commands`.

        After a crash before their answers, the next worker then does not apply them again.
        """
        self._unanswered_ids = [command.id for command in commands]
        yield
        self._unanswered_ids = []

    def flush(self) -> None:
        """Finish the work in flight, and write whatever the job has not reported yet."""
        self.handle(self._job.drain())

    def flush_and_save(self) -> None:
        """Flush, and return once this step has a checkpoint that is safe on disk."""
        self._save_this_step()
        self.wait_until_saved()

    def wait_until_saved(self) -> None:
        """Wait for the checkpoints that are being written. Raises GputuiError if one fails."""
        self._checkpointer.wait(self.step)

    def save_if_overdue(self) -> None:
        if self._checkpointer.is_overdue(self.spec.config.checkpoint.minutes):
            with self._outlasting_full_disk():
                self._save_this_step()

    def check(self) -> None:
        """Raise GputuiError if the run has lost a host or its folder, or a checkpoint failed."""
        if self._hosts:
            self._hosts.check()
        self._check_folder()
        self._checkpointer.check(self.step)

    def handle(self, records: Iterable[JobRecord]) -> None:
        """Act on each record before the job goes on to make the next."""
        for record in records:
            if self._hosts:
                self._hosts.check()
            if isinstance(record, Phase):
                if not self._heartbeat.is_in(record):  # every step starts with the same phase
                    self._update_progress()
                self._heartbeat.set_phase(record)
                continue
            self._update_progress()
            if isinstance(record, PauseRequest):
                self._pause_request = record
            else:
                with self._outlasting_full_disk():
                    self._store(record)
        self._update_progress()

    def _store(self, record: SaveRequest | ModelSummary | Event) -> None:
        if isinstance(record, SaveRequest):
            self._save(record)
        elif isinstance(record, ModelSummary):
            self._events.write_graph(record)
        elif isinstance(record, Decision):
            self.wait_until_saved()  # a crash may undo the last decision, but no earlier one
            self._heartbeat.write()
            self._events.write(record, durable=True)
            if not record.by_guard:
                self.round_ended_at = record.step
        else:
            self._events.write(record)

    @contextlib.contextmanager
    def _outlasting_full_disk(self) -> Iterator[None]:
        """Drop what does not fit, if the job's program saves its own work and so can go on."""
        try:
            yield
            if self._disk_was_full:
                self._events.notice(
                    "the disk was full: the run went on, but some of its record is lost"
                )
                self._disk_was_full = False
        except (OSError, GputuiError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            is_full = isinstance(cause, OSError) and is_disk_full(cause)
            if not (is_full and self.spec.task.traits.own_checkpoints):
                raise
            self._disk_was_full = True

    def _save_this_step(self) -> None:
        self.flush()
        if self._checkpointer.saved_step != self.step:
            self._save(SaveRequest())

    def _save(self, request: SaveRequest) -> None:
        self.check()
        snapshot = self._checkpointer.save(request, self._job, self.spec, self._unanswered_ids)
        # Without arrays there is no time to win. A job that has finished calls its last hooks next.
        if request.wait or not snapshot.arrays or self._job.finished:
            self.wait_until_saved()
        if request.kind != "rejected":
            self._events.to_tensorboard(lambda board: board.add_weights(self.step, snapshot.arrays))

    def _update_progress(self) -> None:
        progress = self._job.progress
        self.step = progress.step
        self._heartbeat.set_progress(progress)
