"""The training loop, a step at a time: update, report, validate, judge, roll back, save."""

import math
import time
import zlib
from collections.abc import Collection, Generator, Iterable, Iterator
from functools import partial

import msgspec

from gputui.engine.errors import GputuiError
from gputui.engine.events import Decision, Notice
from gputui.engine.jobs import Arrays, Phase, Portrait, Progress, Record, Save, Setup, Snapshot
from gputui.engine.meter import Meter, Place
from gputui.engine.text import printable
from gputui.engine.training import schedules
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.protocols import Mode, Task
from gputui.engine.training.state import State
from gputui.engine.training.validation import Marks, validate

_SAMPLE_SECONDS = 4.0
_SAMPLE_SHARE = 0.02


class Training:
    """A `Job`."""

    def __init__(
        self,
        setup: Setup,
        task: Task,
        mode: Mode,
        meter: Meter,
        hooks: Hooks,
        initial: Iterable[Record] = (),
    ) -> None:
        """Going through `initial` puts the first weights in place, if there is no checkpoint."""
        self._hooks = hooks
        self._initial = initial
        self._begun = False
        self._config = setup.config
        self._code = zlib.crc32(msgspec.json.encode(setup.code)) if setup.config.model.own else 0
        self._task = task
        self._mode = mode
        self._meter = meter
        self._state = State()
        self._best: Arrays | None = None
        self._last_rate = 0.0
        self._next_sample = 0.0
        self._sampled = self._warm = False

    @property
    def progress(self) -> Progress:
        state, epochs = self._state, self._config.train.epochs
        mid_epoch = state.position > 0 or not self._at_limit
        return Progress(
            step=state.step,
            total_steps=self._total_steps,
            epoch=max(state.epoch + mid_epoch, 1),
            total_epochs=epochs,
            lr=self._rate,
            best_loss=state.gate.best_loss,
            best_scores=dict(state.gate.best_scores),
            examples=self._task.examples,
        )

    @property
    def finished(self) -> str | None:
        train = self._config.train
        if self._mode.ahead:
            return None
        if self._at_limit:
            limit = f"epoch {train.epochs}" if train.steps is None else f"step {train.steps}"
            return f"reached {limit}"
        return self._hooks.stop_reason or self._state.gate.stop_reason(self._config.gate)

    def snapshot(self) -> Snapshot:
        return Snapshot(self._mode.save(), msgspec.to_builtins(self._state))

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        self._state = msgspec.convert(latest.state, State)
        self._mode.load(latest.arrays, carried=self._state.training_key == self._task.training_key)
        self._best, self._initial = best.arrays if best else None, ()

    def adopt(self, setup: Setup, touched: Collection[str]) -> Iterator[Record]:
        self._config, state, task = setup.config, self._state, self._task
        task.adopt(setup)
        self._mode.adopt(setup.config)
        moment = self._hooks.moment
        moment.config, moment.step, moment.epoch = setup.config, state.step, state.epoch + 1
        if not self._begun:
            self._begun = True
            yield from self._initial
            self._hooks.call("before_training")
        if "optimizer.lr" in touched:
            state.gate.reset_rate()
        new_limit = "train.steps" in touched or "train.epochs" in touched
        new_batches = state.training_key not in (None, task.training_key)
        if new_limit:
            state.gate.forgive()
        if new_batches:
            state.position = 0
            then = "raise the limit to train on them" if self._at_limit else "a new epoch starts"
            yield Notice(text=f"the training batches have changed: {then}")
        if new_limit or new_batches:
            yield from self._warn_of_a_spent_schedule()
        state.training_key = task.training_key
        changed = state.validation_key != self._validation_key
        if self._best is None or changed or state.rolled_back_to is not None:
            yield from self._rebase()
        if self._at_limit and state.step > state.round_began:  # the limit was lowered
            yield from self._end_round(short=True, epoch=None)
        if self.finished:
            self._hooks.call("after_training", state.gate.best_loss)

    def advance(self) -> Iterator[Record]:
        return self._step(run_ahead=not self._hooks.stop_reason)

    def drain(self) -> Iterator[Record]:
        while self._mode.ahead:
            yield from self._step(run_ahead=False)
        yield from self._report()

    def _step(self, *, run_ahead: bool) -> Iterator[Record]:
        state, config, hooks = self._state, self._config, self._hooks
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
        self._last_rate = self._rate
        measured = self._mode.train(
            *(plan, state.position, state.step, self._last_rate, config.optimizer.clip_norm),
            *(midway, self._reach(len(plan)) if run_ahead else 0),
        )
        for text in measured.pace.notices if measured.pace else ():
            yield Notice(text=printable(text))
        if not self._warm:
            self._warm = True
            yield Portrait(self._mode.graph, self._task.tokens())

        place = Place(state.epoch + 1, state.position, zlib.crc32(self._task.training_key.encode()))
        epoch = state.count(measured, len(plan))
        hooks.moment.step = state.step
        hooks.call("after_batch", measured.loss, plan)
        last = self._at_limit or (hooks.stop_reason and not self._mode.ahead)
        if epoch or last:
            hooks.call("after_pass")
        self._meter.add(state.step, measured, place)
        if self._meter.due:
            yield from self._report()

        round_over = _every(config.valid.every, state.step)
        if epoch and not config.valid.every:
            round_over = _every(config.valid.epochs, epoch)
        too_soon = self._epoch_of_last_step < config.valid.start
        if measured.fault:
            yield from self._recover(measured.fault, epoch)
        elif (round_over and not too_soon) or last:
            yield from self._end_round(short=not round_over, epoch=epoch)
        elif epoch or _every(config.checkpoint.every, state.step):
            yield Save(epoch=epoch)
        if time.monotonic() >= self._next_sample or self.finished:
            yield from self._sample()
        if self.finished:
            hooks.call("after_training", state.gate.best_loss)

    def _reach(self, epoch_steps: int) -> int:
        """How many steps may follow this one before all towers must be at one position."""
        state, config = self._state, self._config
        periods = filter(None, (config.valid.every, config.checkpoint.every))
        ends = [epoch_steps - state.position, self._total_steps - state.step]
        return min(ends + [period - state.step % period for period in periods]) - 1

    def _report(self) -> Iterator[Record]:
        if report := self._meter.report():
            state = self._state
            report.lr, report.tokens = self._last_rate, state.tokens
            report.epoch, report.seconds = self._epoch_of_last_step, round(state.seconds, 3)
            yield report
        if logged := self._hooks.report(self._state.step):
            yield logged

    def _end_round(self, *, short: bool, epoch: int | None) -> Iterator[Record]:
        state, validated = self._state, self._task.validation is not None
        if validated:
            yield from self._report()
        marks = yield from self._validate()
        if not math.isfinite(loss := marks.loss):
            yield from self._recover("non-finite loss in validation", epoch)
            return
        trained_at, train_loss = self._last_rate, self._state.close_round()
        if not validated:
            # No gate. This only keeps sound weights at hand, in case the loss stops being finite.
            if safer := state.safe_loss is None or loss < state.safe_loss:
                self._best, state.safe_loss, state.gate.faults = self._mode.save(), loss, 0
            yield Save("accepted" if safer else "plain", best=safer, epoch=epoch)
            return

        verdict = state.gate.judge(self._config.gate, loss, marks.scores, short=short)
        yield self._decision(verdict.accepted, verdict.reason, marks, train_loss)
        label = _label(state.gate.round, trained_at, train_loss, loss)
        if verdict.gained:
            self._best = self._mode.save()
        if verdict.accepted:
            yield Save("accepted", label, best=verdict.gained, epoch=epoch)
        else:
            yield Save("rejected", label)
            self._roll_back()
            yield Save(label="rolled-back", epoch=epoch)

    def _recover(self, fault: str, epoch: int | None) -> Iterator[Record]:
        yield from self._report()
        gate, fault = self._state.gate, f"{fault} at step {self._state.step}"
        if not gate.recover(self._config.gate):
            raise GputuiError(
                f"{fault}, after {gate.faults} recoveries. Resume with a lower optimizer.lr, "
                "or with train.precision=float32 if it is not that already"
            )
        self._roll_back()
        self._state.close_round()
        if gate.best_loss is None:
            yield Notice(text=f"{fault}: rolled back to the last sound weights, rate halved")
        else:
            reason = f"{fault}: rolled back to round {gate.best_round}, rate halved"
            yield self._decision(False, reason, None, None)
        yield Save(label="rolled-back", epoch=epoch)

    def _rebase(self) -> Iterator[Record]:
        """Score the best weights afresh: at step 0, on new terms, or where they are new."""
        state = self._state
        present = self._mode.save()
        if self._best is None:
            self._best = present
            state.gate.best_round = state.gate.round
            reason = "the best checkpoint is lost: the latest takes its place"
            reason = reason if state.step else "before training"
        elif state.rolled_back_to is not None:
            state.gate.best_round = state.gate.round
            reason = f"rolled back on request: the weights of step {state.rolled_back_to} are best"
        else:
            reason = "the validation has changed: best re-scored"
        self._mode.load(self._best, carried=False)
        marks = yield from self._validate()
        self._mode.load(present, carried=True)
        if not math.isfinite(loss := marks.loss):
            raise GputuiError("the loss is not finite even with the best weights so far")

        validated = self._task.validation is not None
        state.validation_key, state.rolled_back_to = self._validation_key, None
        state.gate.rebase(loss if validated else None, marks.scores)
        state.safe_loss = None if validated else loss
        if validated:
            yield self._decision(True, reason, marks, None)
        if self._best is present:
            label = _label(state.gate.round, self._rate, None, loss) if validated else ""
            yield Save("accepted", label, best=True)

    def _validate(self) -> Generator[Record, None, Marks]:
        marks = yield from validate(self._task, self._mode, self._hooks, self._config.valid.batches)
        if logged := self._hooks.report(self._state.step):
            yield logged
        return marks

    def _roll_back(self) -> None:
        assert self._best is not None, "adopt makes sure of it"
        self._mode.load(self._best, carried=False)

    def _decision(
        self, accepted: bool, reason: str, marks: Marks | None, train_loss: float | None
    ) -> Decision:
        gate, metric = self._state.gate, self._config.gate.metric
        return Decision(
            step=self._state.step,
            accepted=accepted,
            valid_loss=marks.loss if marks else None,
            best_loss=gate.best_loss,
            lr=self._rate,
            reason=reason,
            round=gate.round,
            train_loss=train_loss,
            metric=metric,
            scores=dict(marks.scores) if marks else {},
            best_score=gate.best_scores.get(metric),
            sets={name: dict(own) for name, own in marks.sets.items()} if marks else {},
        )

    def _sample(self) -> Iterator[Record]:
        began = time.monotonic()
        self._mode.show()
        sample = self._task.sample(self._state.step)
        # The first sample also traces, which says nothing of what later ones will cost.
        cost = time.monotonic() - began if self._sampled else 0.0
        self._next_sample = time.monotonic() + max(_SAMPLE_SECONDS, cost / _SAMPLE_SHARE)
        if sample:
            self._sampled = True
            yield sample

    def _warn_of_a_spent_schedule(self) -> Iterator[Record]:
        schedule = self._config.schedule
        if schedule.name in schedules.ENDING and self._total_steps > schedule.length:
            yield Notice(
                text=f"the {schedule.name} schedule ends at step {schedule.length}, and stays at "
                f"{schedule.floor:g} of optimizer.lr; set schedule.name=constant for the full rate"
            )

    @property
    def _rate(self) -> float:
        state = self._state
        return schedules.rate(self._config, state.step, state.epoch, state.gate.factor)

    @property
    def _validation_key(self) -> str:
        """Changes when rounds can no longer be compared. A model's code may hold its loss."""
        config, average = self._config, self._config.downpour.average_from
        key = (
            f"{self._task.validation_key} {config.gate.metric} {config.valid.batches} {self._code}"
        )
        return f"{key} averaged" if average and config.train.mode == "downpour" else key

    @property
    def _epoch_of_last_step(self) -> int:
        return self._state.epoch + (self._state.position > 0)

    @property
    def _total_steps(self) -> int:
        train, state = self._config.train, self._state
        if train.steps is not None:
            return train.steps
        epochs_left = (train.epochs or 0) - state.epoch
        steps_left = epochs_left * len(self._task.plan(state.epoch)) - state.position
        return state.step + max(steps_left, 0)

    @property
    def _at_limit(self) -> bool:
        return self._state.step >= self._total_steps


def _every(period: int, step: int) -> bool:
    return period > 0 and step % period == 0


def _label(round_: int, rate: float, train_loss: float | None, valid_loss: float) -> str:
    train = "" if train_loss is None else f"_train{train_loss:.4g}"
    return f"round{round_}_lr{rate:.2e}{train}_valid{valid_loss:.4g}"
