"""Takes a worker from start-up to its last event, whether the run finishes, stops or fails."""

import contextlib
import traceback
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import msgspec

from gputui.engine import startup
from gputui.engine.config.schema import EndConfig
from gputui.engine.devices.device import Device
from gputui.engine.devices.neighbours import NeighbourMonitor
from gputui.engine.errors import GputuiError, ProgramFailed, describe_os_error
from gputui.engine.events import Command, Ended, Ending, Started, Step
from gputui.engine.io import user_code
from gputui.engine.jobs import Phase
from gputui.engine.multihost import rendezvous
from gputui.engine.multihost.hosts import HostGroup, Hosts
from gputui.engine.multihost.membership import Membership
from gputui.engine.multihost.messages import Shutdown
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import cleanup, journal, launch
from gputui.engine.runs.checkpoints import FORMAT
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand
from gputui.engine.runs.status import Heartbeat
from gputui.engine.tasks.spec import JobContext
from gputui.engine.text import printable
from gputui.engine.worker import children
from gputui.engine.worker.checkpointer import Checkpointer, Recovered, recover
from gputui.engine.worker.control import ControlLoop
from gputui.engine.worker.elastic_run import ElasticRun
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter
from gputui.engine.worker.job_runner import JobRunner
from gputui.engine.worker.responder import CommandResponder
from gputui.engine.worker.restarter import Restarter
from gputui.engine.worker.rungs import RungHold
from gputui.engine.worker.sharing import SharingMonitor
from gputui.engine.worker.stop_flag import StopFlag
from gputui.engine.worker.yielding import YieldingRun


class _StartUp(NamedTuple):
    """The run's step and spec as far as start-up knows them, until there is a `JobRunner`."""

    step: int
    spec: RunSpec | None


class Worker:
    """Starts a run up, hands it to a `ControlLoop`, and reports how it ended."""

    def __init__(self, folder: RunFolder, args: launch.WorkerArgs, stop: StopFlag) -> None:
        self._folder = folder
        self._args = args
        self._stop = stop
        self._owns_folder = partial(folder.is_held_by, args.lock)
        self._events = EventWriter(folder)
        self._heartbeat = HeartbeatWriter(folder.heartbeat, self._owns_folder)
        self._devices = folder.devices()
        self._neighbours = NeighbourMonitor(self._devices, claim=args.claim)
        self._responder = CommandResponder(
            folder,
            self._events,
            self._heartbeat,
            current_step=lambda: self._current.step,
            multihost=args.member is not None,
        )
        self._restarter = Restarter(
            folder,
            args,
            self._devices,
            events=self._events,
            responder=self._responder,
            before_restart=self._close_for_restart,
        )
        self._elastic = ElasticRun(
            folder, args, self._devices, events=self._events, heartbeat=self._heartbeat
        )
        self._yielding = YieldingRun(folder, args, self._devices)
        # Start-up can fail at any point, and these two say how far it had come.
        self._host_group: HostGroup | None = None
        self._current: _StartUp | JobRunner = _StartUp(self._heartbeat.previous_step, None)

    @property
    def end_config(self) -> EndConfig:
        """The run's `end` settings, or the defaults if start-up failed before reading them."""
        return self._current.spec.config.end if self._current.spec else EndConfig()

    @property
    def heartbeat(self) -> Heartbeat:
        return self._heartbeat.current

    def run(self) -> int:
        """Work until the run ends, record how it ended, and return the exit code."""
        # This comes before the heartbeat has a temporary file of its own in the folder.
        cleanup.remove_partial_files(self._folder)
        self._heartbeat.start()
        state: Ending = "failed"
        try:
            try:
                state, reason = self._start_and_run()
            finally:
                self._yielding.end_watch()
        except (Exception, SystemExit) as error:
            # No checkpoint here: the step that failed may have updated only some weights.
            if not isinstance(error, ProgramFailed):
                with contextlib.suppress(OSError):  # the log's disk may be full
                    traceback.print_exc()
            reason = printable(describe_error(error, self._current.spec, self._folder))
            if isinstance(error, ProgramFailed) and self._stop.reason:
                state, reason = "stopped", self._stop.reason  # a shutdown signals every process
            elif self._restarter.on_trial:
                with contextlib.suppress(OSError, GputuiError):
                    reason = self._restarter.fall_back(reason, stopping=bool(self._stop.reason))
        # If the journal has no room, the heartbeat and `end.command` still tell how the run ended.
        with contextlib.suppress(OSError):
            self._end_children()
            if self._owns_folder():
                self._events.close_tensorboard()
                ended = Ended(state=state, reason=reason, step=self._current.step)
                self._events.write(ended, durable=True)
        if self._host_group:
            self._host_group.shut_down(Shutdown(state, reason))
        self._args.claim.release_except([])
        self._heartbeat.set_state(state, reason)
        return int(state == "failed")

    def _start_and_run(self) -> tuple[Ending, str]:
        if self._args.member:
            with startup.not_counted():
                self._host_group = self._gather_hosts(self._args.member)
            if not self._host_group:
                return "stopped", str(self._stop.reason)

        recovered = self._recover()
        checkpointer = Checkpointer(self._folder, recovered.checkpoint, self._check_folder)
        answered = self._write_started(recovered)
        spec, changes = self._accept_waiting_changes(recovered, answered)
        if not recovered.checkpoint:
            self._events.notice_data(spec)
        user_code.enter_code_folder(spec.code)
        if spec.code:
            children.start_watcher([self._args.lock])
        if not spec.task.traits.own_checkpoints:  # a script starts by itself, while its job polls
            leave = partial(self._restarter.requeue, paused=self._args.paused)
            self._yielding.watch_start(self._stop, leave)

        def build_and_run(hosts: Hosts | None) -> tuple[Ending, str]:
            loop = self._build_loop(spec, recovered, checkpointer, hosts)
            try:
                loop.start(changes)
                return loop.run()
            finally:
                loop.close()

        with contextlib.closing(checkpointer):  # a run that fails keeps what it was saving
            if not self._host_group:
                return build_and_run(None)
            hosts = Hosts(self._host_group, spec, on_signal=self._stop.set_by_signal)
            return hosts.run(partial(build_and_run, hosts))

    def _gather_hosts(self, member: Membership) -> HostGroup | None:
        """Wait for the followers. Returns None if the run is stopped before all have arrived."""

        def keep_waiting(count: int) -> bool:
            phase = Phase(f"waiting for hosts: {count} of {member.size} are here")
            self._heartbeat.set_phase(phase)
            commands = self._folder.inbox.pending()
            self._check_folder()
            for command in commands:
                if isinstance(command, ControlCommand) and command.verb == "stop":
                    self._stop.set("stopped on request, before all hosts had come")
                    self._responder.answer(command, "stopped")
            return not self._stop.reason

        return rendezvous.gather(member, self._devices, self._folder.spec(), keep_waiting)

    def _recover(self) -> Recovered:
        self._heartbeat.set_phase(Phase("reading the checkpoint"))
        recovered = recover(self._folder)
        self._check_folder()
        self._folder.raise_format()
        self._current = _StartUp(recovered.step, recovered.spec)
        if recovered.checkpoint:
            self._heartbeat.set_progress(recovered.checkpoint.manifest.progress)
        return recovered

    def _write_started(self, recovered: Recovered) -> set[str]:
        """Journal this start and any lost steps. Returns the ids of recently answered commands."""
        recent, step = journal.tail(self._folder.journal), recovered.step
        last_step = next((e.step for e in reversed(recent) if isinstance(e, Step | Started)), None)
        reached = max(last_step or 0, self._heartbeat.previous_step)
        if recovered.spec.task.traits.own_checkpoints:  # only the job will know what was lost
            step = max(step, reached)
            self._current = _StartUp(step, recovered.spec)
        labels = [device.label for device in self._towers]
        self._heartbeat.set_devices(labels)
        self._events.write(Started(format=FORMAT, step=step, host=Heartbeat().host, devices=labels))
        if last_step is None:
            self._events.notice(*self._folder.first_notices())
        self._events.notice(*recovered.notices)
        if reached > step:
            self._events.notice(
                f"going on from step {step}: steps {step + 1} to {reached} "
                "were lost, and will be done again"
            )
        return {event.id for event in recent if isinstance(event, Command)}

    def _accept_waiting_changes(
        self, recovered: Recovered, answered: Collection[str]
    ) -> tuple[RunSpec, list[Change]]:
        """Take up the changes that arrived with no worker running, or that needed a restart.

        Returns the spec that includes them, and those that are still to be saved and answered.
        """
        spec, changes = recovered.spec, []
        for change in self._folder.inbox.changes():
            if change.id in answered:
                self._folder.inbox.remove(change)
            elif recovered.checkpoint and change.id in recovered.checkpoint.manifest.applied:
                self._responder.confirm(change, spec)
            elif change.request not in (None, self._folder.request()):
                continue  # it came during start-up, and the control loop will handle it
            elif revised := self._responder.accept_or_refuse(change, spec, self._towers):
                spec = revised
                self._current = _StartUp(self._current.step, spec)
                moved_to = change.devices if change.devices == self._devices else None
                changes.append(msgspec.structs.replace(change, devices=moved_to))
        return spec, changes

    def _build_loop(
        self, spec: RunSpec, recovered: Recovered, checkpointer: Checkpointer, hosts: Hosts | None
    ) -> ControlLoop:
        context = JobContext(
            devices=self._devices,
            folder=self._folder,
            step=self._current.step,
            checkpoint=recovered.latest,
            held_descriptors=self._args.descriptors,
            on_phase=self._heartbeat.set_phase,
            hosts=hosts,
        )
        job = spec.task.build_job(spec, context)
        self._heartbeat.show_when_slow(lambda: job.user_call)
        if recovered.latest:
            job.restore(recovered.latest, recovered.best)
        recovered.release_arrays()
        self._current = runner = JobRunner(
            job,
            spec,
            step=context.step,
            events=self._events,
            heartbeat=self._heartbeat,
            checkpointer=checkpointer,
            neighbours=self._neighbours,
            hosts=hosts,
            check_folder=self._check_folder,
        )
        return ControlLoop(
            self._folder,
            runner,
            events=self._events,
            heartbeat=self._heartbeat,
            responder=self._responder,
            restarter=self._restarter,
            stop=self._stop,
            rungs=RungHold(self._args.rungs),
            sharing=SharingMonitor(self._args, self._heartbeat, self._elastic, self._yielding),
            towers=self._towers,
            paused=self._args.paused,
        )

    @property
    def _towers(self) -> list[Device]:
        """The devices of all hosts."""
        return self._host_group.devices if self._host_group else self._devices

    def _check_folder(self) -> None:
        if not self._owns_folder():
            raise GputuiError("the run's folder has been deleted or moved")

    def _end_children(self) -> None:
        if (names := children.end()) and self._owns_folder():
            listed = ", ".join(sorted(set(names)))
            self._events.notice(f"killed what the run's code had left running: {listed}")

    def _close_for_restart(self) -> None:
        self._end_children()
        self._events.close_tensorboard()
        self._heartbeat.stop()
        if self._host_group:
            self._host_group.shut_down(Shutdown("restarting", "the chief was restarting"))


def describe_error(error: BaseException, spec: RunSpec | None, folder: RunFolder) -> str:
    """Say in one line why a run failed, naming the user's own code if the error came from there."""
    if isinstance(error, GputuiError):
        return str(error)
    located = user_code.locate_error(error, spec.code if spec else {})
    if isinstance(error, OSError) and not located:
        return f"{describe_os_error(error)}; put that right, then resume"
    return f"{located or user_code.summarise_error(error)} (the traceback is in {folder.log})"
