"""The training loop, a step at a time: update, report, and end a round or save when one is due."""

import time
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import partial

import msgspec

from gputui.engine.events import Notice
from gputui.engine.jobs import JobRecord, ModelSummary, Phase, Progress, SaveRequest, Snapshot
from gputui.engine.meter import BatchLocation, Meter
from gputui.engine.text import printable
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.progress import TrainingProgress
from gputui.engine.training.protocols import Mode, StepRequest, TrainingTask
from gputui.engine.training.rounds import Rounds
from gputui.engine.training.state import State

_SAMPLE_SECONDS = 4.0
_SAMPLE_SHARE = 0.02


class TrainingJob:
    """A `Job`."""

    def __init__(
        self,
        spec: TrainingRun,
        task: TrainingTask,
        mode: Mode,
        meter: Meter,
        hooks: Hooks,
        initial: Iterable[JobRecord] = (),
    ) -> None:
        """Going through `initial` puts the first weights in place, if there is no checkpoint."""
        self._hooks = hooks
        self._initial = initial
        self._task = task
        self._mode = mode
        self._meter = meter
        self._course = TrainingProgress(spec.config, task)
        self._rounds = Rounds(spec, self._course, mode, hooks)
        self._next_sample = 0.0
        self._begun = self._sampled = self._warm = False

    @property
    def progress(self) -> Progress:
        return self._course.progress

    @property
    def finished(self) -> str | None:
        course, train = self._course, self._course.config.train
        if self._mode.has_in_flight:
            return None
        if course.at_limit:
            limit = f"epoch {train.epochs}" if train.steps is None else f"step {train.steps}"
            return f"reached {limit}"
        return self._hooks.stop_reason or course.state.gate.stop_reason(course.config.gate)

    def snapshot(self) -> Snapshot:
        return Snapshot(self._mode.save(), msgspec.to_builtins(self._course.state))

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        state = self._course.state = msgspec.convert(latest.state, State)
        self._mode.load(latest.arrays, carried=state.training_key == self._task.training_key)
        self._rounds.best, self._initial = best.arrays if best else None, ()

    def configure(self, spec: TrainingRun, touched: Collection[str]) -> Iterator[JobRecord]:
        course, state, task = self._course, self._course.state, self._task
        course.config = spec.config
        task.configure(spec)
        self._mode.configure(spec.config)
        moment = self._hooks.moment
        moment.config, moment.step, moment.epoch = spec.config, state.step, state.epoch + 1
        if not self._begun:
            self._begun = True
            yield from self._initial
            self._hooks.call("before_training")
        if "optimizer.lr" in touched:
            state.gate.reset_rate()
        new_limit = "train.steps" in touched or "train.epochs" in touched
        new_batches = state.training_key not in (None, task.training_key)
        if new_limit:
            state.gate.reset_patience()
        if new_batches:
            state.position = 0
            then = "raise the limit to train on them" if course.at_limit else "a new epoch starts"
            yield Notice(text=f"the training batches have changed: {then}")
        if (new_limit or new_batches) and (warning := course.spent_schedule()):
            yield Notice(text=warning)
        state.training_key = task.training_key
        yield from self._rounds.rebase()
        if course.at_limit and state.step > state.round_began:  # the limit was lowered
            yield from self._end_round(short=True, epoch=None)
        if self.finished:
            self._hooks.call("after_training", state.gate.best_loss)

    def advance(self) -> Iterator[JobRecord]:
        return self._step(run_ahead=not self._hooks.stop_reason)

    def drain(self) -> Iterator[JobRecord]:
        while self._mode.has_in_flight:
            yield from self._step(run_ahead=False)
        yield from self._report()

    def _step(self, *, run_ahead: bool) -> Iterator[JobRecord]:
        course, hooks = self._course, self._hooks
        state, config = course.state, course.config
        yield Phase("training" if self._warm else "compiling the first step")
        plan = self._task.plan(state.epoch)
        hooks.moment.epoch = state.epoch + 1
        hooks.enter("train", state.position, training=True)
        if not (state.position and self._warm):
            hooks.call("before_pass")
        hooks.call("before_batch", plan=plan)
        midway = (
            partial(hooks.call, "after_forward", plan=plan) if "after_forward" in hooks else None
        )
        course.last_rate = course.rate
        measured = self._mode.train(
            StepRequest(
                plan=plan,
                position=state.position,
                step=state.step,
                learning_rate=course.last_rate,
                clip_norm=config.optimizer.clip_norm,
                after_forward=midway,
                lookahead=course.reach(len(plan)) if run_ahead else 0,
            )
        )
        for text in measured.learners.notices if measured.learners else ():
            yield Notice(text=printable(text))
        if not self._warm:
            self._warm = True
            yield ModelSummary(self._mode.graph, self._task.embedding_tokens())

        place = BatchLocation(
            state.epoch + 1, state.position, zlib.crc32(self._task.training_key.encode())
        )
        epoch = state.count(measured, len(plan))
        hooks.moment.step = state.step
        hooks.call("after_batch", measured.loss, plan)
        last = course.at_limit or (hooks.stop_reason and not self._mode.has_in_flight)
        if epoch or last:
            hooks.call("after_pass")
        self._meter.add(state.step, measured, place)
        if self._meter.due:
            yield from self._report()

        round_over = course.round_over(epoch)
        if measured.error:
            yield from self._recover(measured.error, epoch)
        elif (round_over and course.epoch_of_last_step >= config.valid.start) or last:
            yield from self._end_round(short=not round_over, epoch=epoch)
        elif epoch or course.checkpoint_due:
            yield SaveRequest(epoch=epoch)
        finished = self.finished
        if finished or time.monotonic() >= self._next_sample:
            yield from self._sample()
        if finished:
            hooks.call("after_training", state.gate.best_loss)

    def _report(self) -> Iterator[JobRecord]:
        course, state = self._course, self._course.state
        if report := self._meter.report():
            report.lr, report.tokens = course.last_rate, state.tokens
            report.epoch, report.seconds = course.epoch_of_last_step, round(state.seconds, 3)
            yield report
        if logged := self._hooks.report(state.step):
            yield logged

    def _end_round(self, *, short: bool, epoch: int | None) -> Iterator[JobRecord]:
        if self._rounds.validated:
            yield from self._report()
        if not (yield from self._rounds.end(short=short, epoch=epoch)):
            yield from self._recover("non-finite loss in validation", epoch)

    def _recover(self, fault: str, epoch: int | None) -> Iterator[JobRecord]:
        yield from self._report()
        yield from self._rounds.recover(fault, epoch)

    def _sample(self) -> Iterator[JobRecord]:
        self._mode.sync_weights()
        if not self._sampled:
            self._task.warm_up_sampler()
        began = time.monotonic()
        sample = self._task.sample(self._course.state.step)
        cost = time.monotonic() - began
        self._next_sample = time.monotonic() + max(_SAMPLE_SECONDS, cost / _SAMPLE_SHARE)
        if sample:
            self._sampled = True
            yield sample
