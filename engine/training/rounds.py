"""The end of a round: validate, ask the gate, and keep the weights or go back to the best."""

import math
import zlib
from collections.abc import Generator, Iterator

import msgspec

from gputui.engine.errors import GputuiError
from gputui.engine.events import Decision, Notice
from gputui.engine.jobs import Arrays, JobRecord, SaveRequest
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.progress import TrainingProgress
from gputui.engine.training.protocols import Mode
from gputui.engine.training.validation import EvalResult, validate


class Rounds:
    """`epoch`, in its methods, is the one that the last step ended, if it ended one."""

    def __init__(
        self, spec: TrainingRun, course: TrainingProgress, mode: Mode, hooks: Hooks
    ) -> None:
        self._code = zlib.crc32(msgspec.json.encode(spec.code)) if spec.config.model.own else 0
        self._course = course
        self._mode = mode
        self._hooks = hooks
        self.best: Arrays | None = None

    @property
    def validated(self) -> bool:
        return self._course.task.validation is not None

    def end(self, *, short: bool, epoch: int | None) -> Generator[JobRecord, None, bool]:
        """Returns False, with nothing decided, if the loss is not finite."""
        state, config = self._course.state, self._course.config
        marks = yield from self._validate()
        if not math.isfinite(loss := marks.loss):
            return False
        train_loss = state.close_round()
        if not self.validated:
            # No gate. This only keeps sound weights at hand, in case the loss stops being finite.
            if safer := state.safe_loss is None or loss < state.safe_loss:
                self.best, state.safe_loss, state.gate.faults = self._mode.save(), loss, 0
            yield SaveRequest("accepted" if safer else "plain", best=safer, epoch=epoch)
            return True

        verdict = state.gate.judge(config.gate, loss, marks.scores, short=short)
        yield self._decision(verdict.accepted, verdict.reason, marks, train_loss)
        label = _label(state.gate.round, self._course.last_rate, train_loss, loss)
        if verdict.gained:
            self.best = self._mode.save()
        if verdict.accepted:
            yield SaveRequest("accepted", label, best=verdict.gained, epoch=epoch)
        else:
            yield SaveRequest("rejected", label)
            self._roll_back()
            yield SaveRequest(label="rolled-back", epoch=epoch)
        return True

    def recover(self, fault: str, epoch: int | None) -> Iterator[JobRecord]:
        """From weights that can no longer be trusted."""
        state = self._course.state
        gate, fault = state.gate, f"{fault} at step {state.step}"
        if not gate.recover(self._course.config.gate):
            raise GputuiError(
                f"{fault}, after {gate.faults} recoveries. Resume with a lower optimizer.lr, "
                "or with train.precision=float32 if it is not that already"
            )
        self._roll_back()
        state.close_round()
        if gate.best_loss is None:
            yield Notice(text=f"{fault}: rolled back to the last sound weights, rate halved")
        else:
            reason = f"{fault}: rolled back to round {gate.best_round}, rate halved"
            yield self._decision(False, reason, None, None)
        yield SaveRequest(label="rolled-back", epoch=epoch)

    def rebase(self) -> Iterator[JobRecord]:
        """Score the best weights afresh: at step 0, on new terms, or where they are new."""
        state = self._course.state
        same_terms = state.validation_key == self._terms
        if self.best is not None and same_terms and state.rolled_back_to is None:
            return
        present = self._mode.save()
        if self.best is None:
            self.best = present
            state.gate.best_round = state.gate.round
            reason = "the best checkpoint is lost: the latest takes its place"
            reason = reason if state.step else "before training"
        elif state.rolled_back_to is not None:
            state.gate.best_round = state.gate.round
            reason = f"rolled back on request: the weights of step {state.rolled_back_to} are best"
        else:
            reason = "the validation has changed: best re-scored"
        self._mode.load(self.best, carried=False)
        marks = yield from self._validate()
        self._mode.load(present, carried=True)
        if not math.isfinite(loss := marks.loss):
            raise GputuiError("the loss is not finite even with the best weights so far")

        state.validation_key, state.rolled_back_to = self._terms, None
        state.gate.rebase(loss if self.validated else None, marks.scores)
        state.safe_loss = None if self.validated else loss
        if self.validated:
            yield self._decision(True, reason, marks, None)
        if self.best is present:
            label = _label(state.gate.round, self._course.rate, None, loss)
            yield SaveRequest("accepted", label if self.validated else "", best=True)

    @property
    def _terms(self) -> str:
        """Changes when rounds can no longer be compared. A model's code may hold its loss."""
        config, task = self._course.config, self._course.task
        return f"{task.validation_key} {config.gate.metric} {config.valid.batches} {self._code}"

    def _validate(self) -> Generator[JobRecord, None, EvalResult]:
        course = self._course
        most = course.config.valid.batches
        marks = yield from validate(course.task, self._mode, self._hooks, most)
        if logged := self._hooks.report(course.state.step):
            yield logged
        return marks

    def _roll_back(self) -> None:
        assert self.best is not None, "rebase makes sure of it"
        self._mode.load(self.best, carried=False)

    def _decision(
        self, accepted: bool, reason: str, marks: EvalResult | None, train_loss: float | None
    ) -> Decision:
        state, metric = self._course.state, self._course.config.gate.metric
        return Decision(
            step=state.step,
            accepted=accepted,
            valid_loss=marks.loss if marks else None,
            best_loss=state.gate.best_loss,
            lr=self._course.rate,
            reason=reason,
            round=state.gate.round,
            train_loss=train_loss,
            metric=metric,
            scores=dict(marks.scores) if marks else {},
            best_score=state.gate.best_scores.get(metric),
            sets={name: dict(own) for name, own in marks.sets.items()} if marks else {},
        )


def _label(round_: int, rate: float, train_loss: float | None, valid_loss: float) -> str:
    train = "" if train_loss is None else f"_train{train_loss:.4g}"
    return f"round{round_}_lr{rate:.2e}{train}_valid{valid_loss:.4g}"
