"""The job of a script run. The command works by itself, so advancing means watching it."""

import functools
import os
import select
import socket
import time
from collections import deque
from collections.abc import Collection, Iterator

import msgspec

from gputui.engine.errors import GputuiError, InputError, ProgramFailed
from gputui.engine.events import Notice, Started, Step
from gputui.engine.files import text_to_path
from gputui.engine.jobs import Job, JobRecord, PauseRequest, Phase, Progress, SaveRequest, Snapshot
from gputui.engine.runs.checkpoints import FORMAT
from gputui.engine.runs.logs import LogWriter
from gputui.engine.tasks.script import launch, messages, outcome, resumability, resume
from gputui.engine.tasks.script.agents import Agents, GroupFormed, RankReport
from gputui.engine.tasks.script.counter import StepCounter
from gputui.engine.tasks.script.data import ScriptRun
from gputui.engine.tasks.script.figure_events import FigureEvents
from gputui.engine.tasks.script.figures import FigureReporter, Rewind
from gputui.engine.tasks.script.gate import ScriptGate
from gputui.engine.tasks.script.guard import ScriptGuard
from gputui.engine.tasks.script.messages import Control, Saved
from gputui.engine.tasks.script.ranks import RankGroup
from gputui.engine.tasks.script.readers.event_files import EventFileFinder
from gputui.engine.tasks.script.readers.tensorboard import TensorBoardReader
from gputui.engine.tasks.script.reaper import Outcome
from gputui.engine.tasks.script.resume import ScriptState
from gputui.engine.tasks.script.steering import REPORT_SECONDS, Steering
from gputui.engine.tasks.script.steps import ScriptStep, StepReporter
from gputui.engine.tasks.script.supervisor import Supervisor
from gputui.engine.tasks.script.validations import Validation
from gputui.engine.tasks.spec import JobContext
from gputui.engine.text import pluralize, printable

_POLL_SECONDS = 0.05
"""How often it looks for news while a command waits on the script."""
_PAUSE_REPLY_SECONDS = 5.0
"""How long the reply to a pause waits for the script to reach its next step."""
_QUIET_SECONDS = 60.0
_EXIT_SECONDS = 5.0
"""How long a launcher gets to exit, once its ranks have ended by themselves during a stop."""
_LAST_LINES = 400
_FINISHED = "the command has ended"


class ScriptJob(Job):
    """Runs the command, and turns its output and its agents' reports into events."""

    def __init__(self, spec: ScriptRun, context: JobContext) -> None:
        """Start the command. It is a resume if the run has a checkpoint."""
        restored = context.checkpoint
        self._config, self._devices = spec.config, context.devices
        self._state = msgspec.convert(restored.state, ScriptState) if restored else ScriptState()
        self._state.find_saved_in(context.folder.path)
        self._first_records: list[JobRecord] = []
        self._step = context.step
        self._choose_first_step(resuming=restored is not None)

        agent_folder = launch.make_agent_folder(context.folder.path)
        self._agents = Agents(agent_folder)
        self._gate = ScriptGate(self._agents, spec.config)
        self._guard = ScriptGuard(self._agents, spec.config)
        self._supervisors: dict[str, Supervisor] = {"guard": self._guard, "gate": self._gate}
        for name, state in self._state.supervisors.items():
            self._supervisors[name].restore(state)
        self._steering = Steering(self._agents, list(self._supervisors.values()))
        self._log = LogWriter(context.folder.output)
        self._process, notices = launch.start(
            spec, context, agent_folder, resuming=restored is not None, saved=self._state.saved
        )
        self._first_records += [*(Notice(text=printable(text)) for text in notices), SaveRequest()]
        event_files = EventFileFinder(
            folder=text_to_path(spec.config.script.folder),
            agent_folder=agent_folder,
            reaper_pid=self._process.pid,
        )
        may_go_back = self._state.prints_its_steps and not self._state.saved
        self._figures = FigureReporter(
            StepCounter(self._step, may_go_back=may_go_back),
            FigureEvents(context.devices, self._state.seconds),
            TensorBoardReader(event_files),
        )
        self._reporter: StepReporter | None = None
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._learning_rate: float | None = None
        self._active_at = time.monotonic()
        self._exit_code: int | None = None
        self._finished: str | None = None
        self._paused = self._stopping = self._has_trained = False

    @property
    def progress(self) -> Progress:
        described, (best_loss, best_scores) = self._agents.description, self._gate.best
        counted = described if self._agents.ever_connected else self._figures.counter
        is_all_trained = described.trained_parameters == described.parameters
        return Progress(
            step=self._step,
            total_steps=counted.total_steps,
            epoch=counted.epoch,
            total_epochs=counted.total_epochs,
            lr=self._learning_rate,
            best_loss=best_loss,
            best_scores=best_scores,
            framework=described.framework,
            parameters=described.parameters,
            trained_parameters=None if is_all_trained else described.trained_parameters,
            controls=self._controls(),
            lost_by_stop=self._lost_by_stop(),
            exit_code=self._exit_code,
        )

    @property
    def finished(self) -> str | None:
        return self._finished

    @property
    def cannot_resume(self) -> str:
        """It is empty until the script trains, since only then does an agent see how."""
        has_way = self._state.saved or self._config.script.resume_args
        if has_way or not self._has_trained or not (obstacle := self._agents.obstacle("resume")):
            return ""
        if not self._agents.ever_connected and self._imports_trainer:
            return ""  # the losses that it has printed may be a baseline's, from before its `fit`
        return f"{obstacle}. {resumability.HOW_TO_RESUME}"

    @functools.cached_property
    def _imports_trainer(self) -> bool:
        script = self._config.script
        return resumability.judge_source(script.command, text_to_path(script.folder)) == "likely"

    def snapshot(self) -> Snapshot:
        self._state.supervisors = {name: one.save() for name, one in self._supervisors.items()}
        return Snapshot({}, msgspec.to_builtins(self._state))

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        """Do nothing: the constructor needed the checkpoint, to know how to start the command."""

    def configure(self, spec: ScriptRun, touched: Collection[str]) -> Iterator[JobRecord]:
        self._config = spec.config
        yield from self._first_records
        self._first_records = []
        for supervisor in self._supervisors.values():
            yield from supervisor.configure(spec.config, touched)
        self._steer()

    def check_change(self, spec: ScriptRun, *, moving: bool) -> None:
        old, new = self._config, spec.config
        if new.script.lr_scale != old.script.lr_scale:
            self._require("learning_rate", "cannot change the learning rate")
        if new.gate.policy != old.gate.policy and old.gate.policy == "off":
            self._require("rollback", "cannot put the gate on")
        if new.guard.policy == "rollback" != old.guard.policy:
            self._require("rollback", "the guard cannot roll back")
        if moving and (lost := self._lost_by_stop()):
            raise InputError(
                f"a move would stop the script, as would a new --memory, and lose {lost}: "
                "stop it, then resume"
            )

    def advance(self) -> Iterator[JobRecord]:
        yield from self._poll(REPORT_SECONDS)
        for supervisor in self._supervisors.values():
            if supervisor.stop_reason and self._exit_code is None:
                yield from self.stop()
                self._finished = supervisor.stop_reason

    def idle(self) -> Iterator[JobRecord]:
        self._paused = True
        yield from self._poll(0)

    def drain(self) -> Iterator[JobRecord]:
        return self._report(flush=True)

    def pause(self) -> Iterator[JobRecord]:
        self._require("pause", "cannot pause")
        self._paused, deadline = True, time.monotonic() + _PAUSE_REPLY_SECONDS
        self._steer()
        while self._agents.group and not self._agents.group.is_held and time.monotonic() < deadline:
            yield from self._poll(_POLL_SECONDS)

    def resume(self) -> None:
        self._paused, self._active_at = False, time.monotonic()
        for supervisor in self._supervisors.values():
            supervisor.resume()
        self._steer()

    def stop(self) -> Iterator[JobRecord]:
        if self._exit_code is not None:
            return
        self._paused, self._stopping = False, True
        if (group := self._agents.group) and not self._agents.obstacle("resume"):
            yield from self._wait_for_save(group)
            if self._exit_code == 0:  # it reached its end before the step of the stop
                self._finished = _FINISHED
                return
        yield Phase("ending the script")
        self._process.terminate(self._config.script.kill_timeout)
        if group:  # a script that handles SIGTERM itself must be free to finish its step
            group.dismiss()
        while self._exit_code is None:
            yield from self._poll(_POLL_SECONDS)
        yield Notice(text=f"the script has ended; a resume {self._describe_resume()}")

    def close(self) -> None:
        self._process.kill()

    def _wait_for_save(self, group: RankGroup) -> Iterator[JobRecord]:
        """Ask the ranks to save, and return once they have, or have ended, or the time is up."""
        yield Phase("waiting for the script to save")
        group.schedule(messages.Stop())
        self._steer()
        timeout = self._config.script.save_timeout
        deadline = time.monotonic() + timeout
        while not all(rank.stopped for rank in group.ranks.values()):
            if time.monotonic() > deadline:
                yield Notice(text=f"the script did not save in {timeout:g} s")
                return
            yield from self._poll(_POLL_SECONDS)
        deadline = time.monotonic() + _EXIT_SECONDS
        while not group.ranks and self._exit_code is None and time.monotonic() < deadline:
            yield from self._poll(_POLL_SECONDS)

    def _choose_first_step(self, *, resuming: bool) -> None:
        """Go back to the step that the script will start at, as far as that is known yet."""
        saved = self._state.saved
        if saved and not os.path.exists(saved.path):
            gone = f"the script's checkpoint {printable(saved.path)} is gone"
            if not self._config.script.resume_args:
                raise GputuiError(f"{gone}: put it back, set script.resume_args or start a new run")
            self._first_records.append(Notice(text=gone))
            saved = self._state.saved = None
        if resuming:
            self._first_records.append(Notice(text=f"this start {self._describe_resume()}"))
        if saved or not self._config.script.resume_args:
            self._first_records += self._go_to(saved.step if saved else 0)

    def _go_to(self, step: int) -> list[JobRecord]:
        """Count on from `step`. A `started` event abandons whatever was recorded beyond it."""
        before, self._step = self._step, step
        if step >= before:
            return []
        labels = [device.label for device in self._devices]
        return [
            Started(
                format=FORMAT, step=step, host=socket.gethostname(), devices=labels, rewind=True
            ),
            Notice(text=f"going on from step {step}: steps {step + 1} to {before} are done again"),
        ]

    def _poll(self, seconds: float) -> Iterator[JobRecord]:
        """Wait up to `seconds` for news, and handle all of it."""
        if self._exit_code is not None:
            return
        pipes = self._agents.descriptors(urgent=self._steering.is_urgent)
        select.select([self._process.descriptor, *pipes], [], [], seconds)
        ended = self._process.poll()  # asked first, so that the last output is not missed
        # Read before the reports, so that a line finds the steps that came before it counted. Read
        # again if the ranks wait at their limit, so that they go on only once all of it is judged.
        output = self._process.read()
        yield from self._receive_reports()
        if held := bool(self._agents.group and self._agents.group.is_held):
            output += self._process.read()
        lines = self._log.write(output) + (self._log.close() if ended else [])
        if output:
            self._active_at = time.monotonic()
        self._last_lines.extend(lines[-_LAST_LINES:])
        self._figures.add_output(lines, self._agent_step)
        yield from self._report(flush=ended is not None, held=held, ended=ended is not None)
        self._steer()
        if ended:
            yield from self._end(ended)
        elif not self._stopping:
            yield self._phase()

    def _receive_reports(self) -> Iterator[JobRecord]:
        supervisors = self._supervisors.values()
        for news in self._agents.receive(self._step):
            self._active_at = time.monotonic()
            match news:
                case GroupFormed(step):
                    yield from self._report(flush=True)
                    yield from self._go_to(step)
                    self._reporter = None
                    self._steering.begin_group()
                    for supervisor in supervisors:
                        yield from supervisor.begin_group(step)
                case ScriptStep():
                    self._count_step(news)
                    for supervisor in supervisors:
                        yield from supervisor.observe_step(news)
                case RankReport(rank, messages.Copied() as copied):
                    for supervisor in supervisors:
                        yield from supervisor.observe_copy(rank, copied)
                case RankReport(0, Saved() as saved):
                    self._state.saved = saved
                    yield SaveRequest()
                case RankReport(0, messages.FiguresReport() as report):
                    self._figures.add_reported(
                        report.values, report.step, validation=report.validation
                    )
                case Notice():
                    yield news

    def _count_step(self, step: ScriptStep) -> None:
        if self._reporter is None:
            group = self._agents.group
            pids = group.pids if group else [None] * (max(step.ranks) + 1)
            self._reporter = StepReporter(self._devices, pids)
        self._reporter.add(step)
        self._figures.add_step(step.first)
        self._step, self._learning_rate = step.step, step.first.lr
        self._steering.observe_pace(step.first.seconds)

    def _report(
        self, *, flush: bool, held: bool = False, ended: bool = False
    ) -> Iterator[JobRecord]:
        reporter = self._reporter
        if reporter and (flush or reporter.due) and (event := reporter.report(self._state.seconds)):
            self._state.seconds, self._has_trained = event.seconds or 0.0, True
            yield event
        counter = self._figures.counter
        for news in self._figures.take(self._agent_step, flush=flush, held=held, ended=ended):
            if isinstance(news, Rewind):
                yield from self._go_to(news.step)
                continue
            if not self._agents.ever_connected:
                self._step = counter.step
            if isinstance(news, Validation):
                for supervisor in self._supervisors.values():
                    yield from supervisor.observe_validation(news.step, news.figures)
            else:
                if isinstance(news, Step):
                    self._learning_rate, self._state.seconds = news.lr, news.seconds or 0.0
                    self._has_trained |= news.loss is not None
                    if not self._agents.ever_connected:
                        yield from self._guard.observe_printed(news)
                yield news
        if not self._agents.ever_connected:
            self._step, self._state.prints_its_steps = counter.step, counter.follows_script

    def _end(self, ended: Outcome) -> Iterator[JobRecord]:
        self._exit_code = outcome.exit_code(ended)
        if ended.leftovers and not self._stopping:
            names = printable(", ".join(sorted(set(ended.leftovers))))
            yield Notice(text=f"killed what the command left running: {names}")
        if self._config.script.lr_scale != 1 and not self._agents.ever_connected:
            yield Notice(text=f"script.lr_scale had no effect: {self._agents.obstacle('pause')}")
        for supervisor in self._supervisors.values():
            yield from supervisor.finish()
        yield SaveRequest()
        if self._stopping:
            return
        if self._exit_code:
            raise ProgramFailed(
                outcome.describe_failure(ended, self._last_lines, self._devices[0].share)
            )
        self._finished = _FINISHED
        yield PauseRequest(paused=False)

    def _steer(self) -> None:
        if self._stopping:  # the script needs another step in order to save
            for supervisor in self._supervisors.values():
                supervisor.resume()
        self._steering.update(
            lr_scale=self._config.script.lr_scale,
            measure_updates=self._config.guard.policy == "rollback",
            paused=self._paused,
        )

    def _require(self, control: Control, refusal: str) -> None:
        if obstacle := self._agents.obstacle(control):
            raise InputError(f"{refusal}: {obstacle}")

    @property
    def _agent_step(self) -> int | None:
        if not self._agents.ever_connected:
            return None
        return self._agents.group.step if self._agents.group else self._step

    def _phase(self) -> Phase:
        group = self._agents.group
        if self._paused:
            return Phase(
                "paused" if group and group.is_held else "pausing at the script's next step"
            )
        quiet = time.monotonic() - self._active_at
        if quiet > _QUIET_SECONDS:
            return Phase(f"no step or output for {pluralize(int(quiet // 60), 'minute')}")
        return Phase("training" if group else "running")

    def _controls(self) -> dict[str, str]:
        if self._exit_code is not None:
            return {}
        controls = self._agents.obstacles()
        return controls | {"resume": ""} if self._config.script.resume_args else controls

    def _describe_resume(self) -> str:
        return resume.describe_resume(self._state, self._config.script)

    def _lost_by_stop(self) -> str:
        if self._exit_code is not None:
            return ""
        return resume.lost_by_stop(self._state, self._config.script, self._agents)
