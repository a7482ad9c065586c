"""The training loop. Each step updates the weights, reports, and validates or saves if due."""

import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import msgspec

from gputui.engine import startup
from gputui.engine.config.keys import LIMITS
from gputui.engine.events import Notice
from gputui.engine.jobs import (
    CARRIED,
    Job,
    JobRecord,
    ModelSummary,
    Phase,
    Progress,
    SaveRequest,
    Snapshot,
    UserCall,
    without_carried,
)
from gputui.engine.meter import BatchLocation, Meter
from gputui.engine.text import printable
from gputui.engine.training import schedules
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.loop_budget import LoopBudget
from gputui.engine.training.loop_guard import LoopGuard
from gputui.engine.training.progress import ParameterCount, TrainingProgress
from gputui.engine.training.protocols import Mode, StepRequest, TrainingTask
from gputui.engine.training.rounds import Rounds
from gputui.engine.training.state import LoopState

_MIN_SAMPLE_SECONDS = 4.0
_SAMPLE_SHARE = 0.01
"""Samples are spaced so that they take no more than this share of the time."""


class TrainingJob(Job):
    """Implements `Job` for gradient descent, with any `TrainingTask` and `Mode`."""

    def __init__(
        self,
        spec: TrainingRun,
        task: TrainingTask,
        mode: Mode,
        meter: Meter,
        hooks: Hooks,
        initial: Iterable[JobRecord] = (),
        frozen: frozenset[str] = frozenset(),
        compiled_schedule: schedules.CompiledSchedule | None = None,
        resume_notices: Collection[str] = (),
        parameters: ParameterCount | None = None,
        clock: Callable[[], float] = startup.seconds_running,
    ) -> None:
        """Iterating `initial` loads the first weights. It is skipped if there is a checkpoint.

        `frozen` names the mode's arrays that training leaves alone. `clock` gives the seconds since
        the worker started.
        """
        self._frozen = frozen
        self._hooks = hooks
        self._initial = initial
        self._task = task
        self._mode = mode
        self._meter = meter
        self._resume_notices = resume_notices
        self._progress = TrainingProgress(
            spec.config, task, compiled_schedule, parameters or ParameterCount()
        )
        self._budget = LoopBudget(self._progress, clock)
        self._guard = LoopGuard(self._progress, mode)
        self._rounds = Rounds(spec, self._progress, mode, hooks, on_roll_back=self._guard.reset)
        self._next_sample_at = self._sample_seconds = 0.0
        self._started = self._sampled = self._stepped = False

    @property
    def progress(self) -> Progress:
        return self._progress.summary

    @property
    def finished(self) -> str | None:
        progress = self._progress
        if self._mode.has_in_flight:
            return None
        reason = self._hooks.stop_reason or progress.state.gate.stop_reason(progress.config.gate)
        if progress.at_limit:
            reason = f"reached {progress.limit}"
        shortfall = progress.state.shortfall
        return f"{reason}, but {shortfall}" if reason and shortfall else reason

    @property
    def user_call(self) -> UserCall | None:
        return self._hooks.running

    def snapshot(self) -> Snapshot:
        arrays = self._rounds.saving or self._mode.save()
        return Snapshot(arrays, msgspec.to_builtins(self._progress.state), self._frozen)

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        state = self._progress.state = msgspec.convert(latest.state, LoopState)
        has_carried = any(name.startswith(CARRIED) for name in latest.arrays)
        same_batches = state.training_key == self._task.training_key
        self._mode.load(latest.arrays, carried=has_carried and same_batches)
        self._rounds.best, self._initial = without_carried(best.arrays) if best else None, ()
        self._guard.reset()

    def configure(self, spec: TrainingRun, touched: Collection[str]) -> Iterator[JobRecord]:
        progress, state, task = self._progress, self._progress.state, self._task
        progress.config = spec.config
        task.configure(spec)
        self._mode.configure(spec.config)
        self._hooks.configure(spec.config)
        self._hooks.set_progress(step=state.step, epoch=state.epoch + 1)
        if not self._started:
            self._started = True
            yield from self._initial
            yield from (Notice(text=text) for text in self._resume_notices if state.step)
            self._hooks.call("before_training")
        if "optimizer.lr" in touched:
            state.gate.reset_learning_rate()
            state.guard.reset_learning_rate()
        if "guard.policy" in touched:
            self._guard.change_policy()
        yield from self._budget.configure(touched)
        new_limit = any(limit in touched for limit in LIMITS)
        new_batches = state.training_key not in (None, task.training_key)
        if new_limit:
            state.gate.reset_patience()
        if new_batches:
            state.position = 0
            self._guard.reset()
            advice = (
                "raise the limit to train on them" if progress.at_limit else "a new epoch starts"
            )
            yield Notice(text=f"the training batches have changed: {advice}")
        warning = schedules.limit_warning(spec.config.schedule, progress.total_steps)
        if warning and (new_limit or new_batches) and spec.config.train.minutes is None:
            yield Notice(text=warning)
        state.training_key = task.training_key
        yield from self._rounds.score_baseline()
        self._budget.after_baseline()
        yield from self._guard.check_memory(self._rounds.best or {})
        if progress.at_limit and state.step > state.round_began:  # the limit was lowered
            yield from self._end_round(short=True, epoch=None)
        if self.finished:
            self._hooks.call("after_training", state.gate.best_loss)

    def advance(self) -> Iterator[JobRecord]:
        must_drain = self._hooks.stop_reason or self._guard.needs_drain or self._budget.can_plan
        return self._step(run_ahead=not must_drain)

    def pause(self) -> Iterator[JobRecord]:
        self._budget.lap()
        return iter(())

    def idle(self) -> Iterator[JobRecord]:
        self._budget.skip_lap()
        yield Phase("paused")

    def resume(self) -> None:
        self._budget.skip_lap()

    def drain(self) -> Iterator[JobRecord]:
        while self._mode.has_in_flight:
            yield from self._step(run_ahead=False)
        yield from self._report()

    def _step(self, *, run_ahead: bool) -> Iterator[JobRecord]:
        """Trains on one batch. With `run_ahead`, the mode may also start later ones."""
        progress, hooks = self._progress, self._hooks
        state, config = progress.state, progress.config
        yield Phase("training" if self._stepped else "compiling the first step")
        plan = self._task.plan(state.epoch)
        checksum = zlib.crc32(self._task.training_key.encode())
        location = BatchLocation(epoch=state.epoch + 1, position=state.position, plan=checksum)
        hooks.set_progress(step=state.step, epoch=location.epoch)
        hooks.set_batch("train", state.position, training=True)
        if state.position == 0 or not self._stepped:
            hooks.call("before_pass")
        hooks.call("before_batch", plan=plan)

        progress.last_learning_rate = progress.learning_rate
        after_forward = partial(hooks.call, "after_forward", plan=plan)
        lookahead = progress.lookahead(len(plan)) if run_ahead else 0
        sample_due = time.monotonic() >= self._next_sample_at
        # Hooks, the guard's rollbacks and samples all need the weights of this very step.
        needs_weights = hooks.run_between_steps or self._guard.rolls_back or sample_due
        next_is_known = lookahead > 0 and not needs_weights
        request = StepRequest(
            plan=plan,
            position=state.position,
            step=state.step,
            learning_rate=progress.last_learning_rate,
            clip_norm=config.optimizer.clip_norm,
            lookahead=lookahead,
            next_learning_rate=progress.learning_rate_after(1) if next_is_known else None,
            after_forward=after_forward if "after_forward" in hooks else None,
        )
        result = self._mode.train(request)
        for text in result.learners.notices if result.learners else ():
            yield Notice(text=printable(text))
        if not self._stepped:
            self._stepped = True
            yield ModelSummary(self._mode.graph, self._task.embedding_tokens())

        ended_epoch = state.count_step(result, len(plan))
        hooks.set_progress(step=state.step, epoch=location.epoch)
        hooks.call("after_batch", result.loss, plan)
        is_last = progress.at_limit or bool(hooks.stop_reason and not self._mode.has_in_flight)
        if ended_epoch or is_last:
            hooks.call("after_pass")
        self._meter.add(state.step, result, location)
        if self._meter.due:
            yield from self._report()
        is_restored = yield from self._guard.after_step(request, result, self._report)
        error = None if is_restored else result.error
        self._budget.after_step()
        yield from self._after_step(error, ended_epoch, is_last=is_last)
        if self._budget.can_plan and not (self._mode.has_in_flight or self.finished):
            yield from self._plan_budget()
        finished = self.finished
        if finished or sample_due:
            yield from self._sample()
        if finished:
            hooks.call("after_training", state.gate.best_loss)

    def _after_step(
        self, error: str | None, epoch: int | None, *, is_last: bool
    ) -> Iterator[JobRecord]:
        """Recovers, ends a round or saves, as due. `epoch` is the one that just ended."""
        progress = self._progress
        round_over = progress.round_over(epoch)
        if error:
            yield from self._recover(error, epoch)
        elif (round_over and progress.epoch_of_last_step >= progress.config.valid.start) or is_last:
            yield from self._end_round(short=not round_over, epoch=epoch)
        elif epoch or progress.checkpoint_due:
            yield SaveRequest(epoch=epoch)

    def _report(self) -> Iterator[JobRecord]:
        progress, state = self._progress, self._progress.state
        if report := self._meter.report():
            report.lr, report.tokens = progress.last_learning_rate, state.tokens
            report.epoch, report.seconds = progress.epoch_of_last_step, round(state.seconds, 3)
            yield report
        if logged := self._hooks.report(state.step):
            yield logged

    def _end_round(self, *, short: bool, epoch: int | None) -> Iterator[JobRecord]:
        if self._rounds.has_validation:
            yield from self._report()
        if not (yield from self._rounds.end(short=short, epoch=epoch)):
            yield from self._recover("non-finite loss in validation", epoch)
        self._budget.after_round()

    def _plan_budget(self) -> Iterator[JobRecord]:
        progress, valid = self._progress, self._progress.config.valid
        yield from self._report()
        if self._budget.needs_validation:
            if valid.follows_budget and progress.epoch_of_last_step >= valid.start:
                yield from self._end_round(short=True, epoch=None)
            else:  # the user has said when rounds end, so this is only timed
                yield from self._rounds.validate()
                self._budget.after_round()
        share = min(self._sample_seconds / _MIN_SAMPLE_SECONDS, _SAMPLE_SHARE)
        yield from self._budget.plan(sample_seconds=self._sample_seconds, sample_share=share)

    def _recover(self, error: str, epoch: int | None) -> Iterator[JobRecord]:
        yield from self._report()
        yield from self._rounds.recover(error, epoch)

    def _sample(self) -> Iterator[JobRecord]:
        self._mode.sync_weights()
        if not self._sampled:
            self._task.warm_up_sampler()
        started_at = time.monotonic()
        sample = self._task.sample(self._progress.state.step)
        cost = self._sample_seconds = time.monotonic() - started_at
        self._budget.lap()  # or this would count as part of the next step
        self._next_sample_at = time.monotonic() + max(_MIN_SAMPLE_SECONDS, cost / _SAMPLE_SHARE)
        if sample:
            self._sampled = True
            yield sample
