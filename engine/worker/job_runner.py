"""A job at work: its records go to the journal, the heartbeat and the checkpoints."""

from collections.abc import Callable, Iterable

from gputui.engine.errors import GputuiError
from gputui.engine.events import Decision
from gputui.engine.jobs import Job, ModelSummary, Phase, Record, RunSpec, Save
from gputui.engine.worker.checkpointer import Checkpointer
from gputui.engine.worker.chief import Chief
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter


class JobRunner:
    spec: RunSpec
    """Given once the checkpoint has been read."""
    job: Job

    def __init__(
        self,
        scribe: EventWriter,
        pulse: HeartbeatWriter,
        keeper: Checkpointer,
        chief: Chief,
        ours: Callable[[], bool],
    ) -> None:
        self._scribe = scribe
        self._pulse = pulse
        self._keeper = keeper
        self._chief = chief
        self._ours = ours
        self.step = 0
        self.applying: list[str] = []
        """Ids of the changes that the job's state includes, and that are not answered yet."""

    def take(self, records: Iterable[Record]) -> None:
        for record in records:
            self._chief.check()
            if isinstance(record, Phase):
                if not self._pulse.is_in(record):  # each step starts by naming the same one
                    self._note_progress()
                self._pulse.phase(record)
                continue
            self._note_progress()
            if isinstance(record, Save):
                self.save(record)
            elif isinstance(record, ModelSummary):
                self._scribe.write_graph(record)
            else:
                if isinstance(record, Decision):
                    self._pulse.write()
                self._scribe.write(record, durable=isinstance(record, Decision))
        self._note_progress()

    def check(self) -> None:
        """Fail the run if it has lost a host, or its folder."""
        self._chief.check()
        if not self._ours():
            raise GputuiError("the run's folder has been deleted or moved")

    def save(self, request: Save) -> None:
        self.check()
        snapshot = self._keeper.save(request, self.job, self.spec, self.applying)
        if request.kind != "rejected":
            self._scribe.show(lambda board: board.weights(self.step, snapshot.arrays))

    def settle(self) -> None:
        """Report and save all that has been done."""
        self.take(self.job.drain())
        if self._keeper.saved_step != self.step:
            self.save(Save())

    def _note_progress(self) -> None:
        progress = self.job.progress
        self.step = progress.step
        self._pulse.progress(progress)
