"""Watches, between steps, whether other runs want this run's devices."""

from gputui.engine.devices import claims
from gputui.engine.devices.elastic import Move
from gputui.engine.runs.launch import Displacement, WorkerArgs
from gputui.engine.worker import expectations
from gputui.engine.worker.elastic_run import ElasticRun
from gputui.engine.worker.heartbeat import HeartbeatWriter
from gputui.engine.worker.job_runner import JobRunner
from gputui.engine.worker.poll_timer import PollTimer
from gputui.engine.worker.yielding import YieldingRun


class SharingMonitor:
    """Keeps reading the host's queue, while the run trains and while it is paused."""

    def __init__(
        self,
        args: WorkerArgs,
        heartbeat: HeartbeatWriter,
        elastic: ElasticRun,
        yielding: YieldingRun,
    ) -> None:
        self._claim = args.claim
        self._heartbeat = heartbeat
        self.elastic = elastic
        self.yielding = yielding
        self._timer = PollTimer()

    def poll(self, runner: JobRunner, *, paused: bool) -> Move | Displacement | None:
        """Return a move or a displacement that is due now. Most calls only read the clock."""
        if not self._timer.is_due or self.yielding.is_watching_start:
            return None
        with self._timer.polling():
            return self._read_queue(runner, paused=paused)

    def _read_queue(self, runner: JobRunner, *, paused: bool) -> Move | Displacement | None:
        recalled = claims.recalled(self._claim)
        expectations.publish_end(self._claim, None if paused else self._heartbeat.eta)
        if self.yielding.applies:
            crowded = self.elastic.crowded(runner)
            displaced = self.yielding.displacement(recalled, crowded)
            self.yielding.check_resumable(runner, must_leave=bool(displaced))
            if displaced and not self.yielding.can_shrink_for(displaced):
                return displaced
        return self.elastic.next_move(runner, recalled, paused=paused)

    def take_warnings(self) -> list[str]:
        """Return what has newly gone wrong with the host's queue."""
        return self._claim.take_warnings()
