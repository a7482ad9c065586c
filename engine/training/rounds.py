"""Ends each round: validates, asks the gate, and keeps the weights or rolls them back."""

import math
import zlib
from collections.abc import Callable, Generator, Iterator

import msgspec

from gputui.engine.errors import GputuiError
from gputui.engine.events import Decision, Notice
from gputui.engine.jobs import Arrays, JobRecord, SaveRequest, without_carried
from gputui.engine.target_reports import shortfall
from gputui.engine.training import gate_metric
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.progress import TrainingProgress
from gputui.engine.training.protocols import Mode
from gputui.engine.training.validation import EvalResult, validate

ROLLED_BACK_LABEL = "rolled-back"
"""The label of the checkpoint that is saved once the gate has put the best weights back."""


class Rounds:
    """Carries out the gate's decisions, and keeps the best weights in memory to roll back to.

    In its methods, `epoch` is the epoch that the last step ended, if it ended one.
    """

    def __init__(
        self,
        spec: TrainingRun,
        progress: TrainingProgress,
        mode: Mode,
        hooks: Hooks,
        on_roll_back: Callable[[], None],
    ) -> None:
        model_code = msgspec.json.encode(spec.code) if spec.config.model.own else b""
        self._code_checksum = zlib.crc32(model_code)
        self._chance_scores = dict(spec.task.traits.chance_scores)
        self._progress = progress
        self._mode = mode
        self._hooks = hooks
        self._on_roll_back = on_roll_back
        self.best: Arrays | None = None
        """The weights and slots to roll back to. Rows start afresh then, so it has no state."""
        self.saving: Arrays | None = None
        """While a checkpoint is asked for, its arrays, if they are off the devices already."""

    @property
    def has_validation(self) -> bool:
        return self._progress.task.validation is not None

    def end(self, *, short: bool, epoch: int | None) -> Generator[JobRecord, None, bool]:
        """Validates, and acts on the result. Returns False instead if the loss is not finite."""
        state, config = self._progress.state, self._progress.config
        result = yield from self.validate()
        if not math.isfinite(loss := result.loss):
            return False
        train_loss = state.close_round()
        if not self.has_validation:
            # There is no gate. This only keeps fallback weights, in case of a non-finite loss.
            if state.safe_loss is None or loss < state.safe_loss:
                state.safe_loss, state.gate.recoveries = loss, 0
                yield from self._save_as_best(SaveRequest("accepted", best=True, epoch=epoch))
            else:
                yield SaveRequest(epoch=epoch)
            return True

        ranking = self._ranking(result)
        outcome = state.gate.judge(config.gate, loss, result.scores, ranking, short=short)
        yield self._decision(outcome.accepted, outcome.reason, result, train_loss)
        label = _label(state.gate.round, self._progress.last_learning_rate, train_loss, loss)
        if outcome.improved:
            state.shortfall = shortfall(result.targets)
            yield from self._save_as_best(SaveRequest("accepted", label, best=True, epoch=epoch))
        elif outcome.accepted:
            yield SaveRequest("accepted", label, epoch=epoch)
        else:
            # No run resumes from a rejected round, and `accept` starts the rows afresh.
            request = SaveRequest("rejected", label)
            yield from self._save(request, without_carried(self._mode.save()))
            self._roll_back()
            yield from self._save_rolled_back(epoch)
        return True

    def recover(self, error: str, epoch: int | None) -> Iterator[JobRecord]:
        """After a non-finite loss, restores the best weights and halves the learning rate."""
        state = self._progress.state
        gate, error = state.gate, f"{error} at step {state.step}"
        if not gate.recover(self._progress.config.gate):
            raise GputuiError(
                f"{error}, after {gate.recoveries} recoveries. Resume with a lower optimizer.lr, "
                "or with train.precision=float32 if it is not that already"
            )
        self._roll_back()
        state.close_round()
        if gate.best_loss is None:
            yield Notice(text=f"{error}: rolled back to the last sound weights, rate halved")
        else:
            reason = f"{error}: rolled back to {gate.best_name}, rate halved"
            yield self._decision(False, reason, None, None)
        yield from self._save_rolled_back(epoch)

    def score_baseline(self) -> Iterator[JobRecord]:
        """Scores the best weights, if later rounds have no valid result to be compared with.

        That is so at step 0, after the validation changes, and after the best weights are replaced.
        """
        state = self._progress.state
        comparable = state.validation_key == self._validation_key
        if self.best is not None and comparable and state.rolled_back_to is None:
            return
        current, has_no_best = self._mode.save(), self.best is None
        if self.best is None:
            self.best = without_carried(current)
            self._name_best(None if state.step else 0, state.step)
            reason = "the best checkpoint is lost: the latest takes its place"
            reason = reason if state.step else "before training"
        elif state.rolled_back_to is not None:
            self._name_best(state.rolled_back_round, state.rolled_back_to)
            reason = f"rolled back on request: the weights of {state.gate.best_name} are best"
        else:
            reason = "the validation has changed: best re-scored"
        self._mode.load(self.best, carried=False)
        result = yield from self.validate()
        self._mode.load(current, carried=True)
        if not math.isfinite(loss := result.loss):
            raise GputuiError("the loss is not finite even with the best weights so far")

        state.validation_key, state.rolled_back_to = self._validation_key, None
        state.gate.set_baseline(loss if self.has_validation else None, result.scores)
        state.safe_loss = None if self.has_validation else loss
        state.shortfall = shortfall(result.targets)
        if self.has_validation:
            self._ranking(result)  # so that an unknown metric fails now, and not after a round
            decision = self._decision(True, reason, result, None)
            yield msgspec.structs.replace(decision, round=state.gate.best_round)
        if has_no_best:
            label = _label(state.gate.best_round, self._progress.learning_rate, None, loss)
            request = SaveRequest("accepted", label if self.has_validation else "", best=True)
            yield from self._save(request, current)

    def _save_as_best(self, request: SaveRequest) -> Iterator[JobRecord]:
        self.best = None  # so that the old and the new are never in memory together
        arrays = self._mode.save()
        self.best = without_carried(arrays)
        yield from self._save(request, arrays)

    def _save_rolled_back(self, epoch: int | None) -> Iterator[JobRecord]:
        request = SaveRequest(label=ROLLED_BACK_LABEL, epoch=epoch, repeats_best=True)
        return self._save(request, self.best)

    def _save(self, request: SaveRequest, arrays: Arrays | None) -> Iterator[JobRecord]:
        self.saving = arrays
        yield request
        self.saving = None

    def _name_best(self, round_: int | None, step: int) -> None:
        """Records where the best weights are from: the end of a round, or else a step."""
        gate = self._progress.state.gate
        gate.best_round, gate.best_step = (gate.round, step) if round_ is None else (round_, None)

    @property
    def _validation_key(self) -> str:
        """Changes when rounds stop being comparable. A user's model code may define the loss."""
        config, data_key = self._progress.config, self._progress.task.validation_key
        return f"{data_key} {config.gate.metric} {config.valid.batches} {self._code_checksum}"

    def validate(self) -> Generator[JobRecord, None, EvalResult]:
        progress = self._progress
        max_batches = progress.config.valid.batches
        result = yield from validate(progress.task, self._mode, self._hooks, max_batches)
        if logged := self._hooks.report(progress.state.step):
            yield logged
        return result

    def _ranking(self, result: EvalResult) -> gate_metric.Ranking | None:
        """Returns the order of the gate's metric, unless that is the loss."""
        config, scorer = self._progress.config.gate, self._mode.scorer
        if config.metric_name == "loss":
            return None
        metrics = {**dict.fromkeys(result.scores), **(scorer.directions if scorer else {})}
        higher_is_better = gate_metric.higher_is_better(config, metrics)
        return gate_metric.Ranking(higher_is_better, self._chance_scores.get(config.metric_name))

    def _roll_back(self) -> None:
        assert self.best is not None, "score_baseline makes sure of it"
        self._mode.load(self.best, carried=False)
        self._on_roll_back()

    def _decision(
        self, accepted: bool, reason: str, result: EvalResult | None, train_loss: float | None
    ) -> Decision:
        state, metric = self._progress.state, self._progress.config.gate.metric_name
        return Decision(
            step=state.step,
            accepted=accepted,
            valid_loss=result.loss if result else None,
            best_loss=state.gate.best_loss,
            lr=self._progress.learning_rate,
            reason=reason,
            round=state.gate.round,
            train_loss=train_loss,
            metric=metric,
            scores=dict(result.scores) if result else {},
            best_score=state.gate.best_scores.get(metric),
            sets={name: dict(scores) for name, scores in result.sets.items()} if result else {},
            targets=result.targets if result else [],
        )


def _label(round_: int, learning_rate: float, train_loss: float | None, valid_loss: float) -> str:
    train = "" if train_loss is None else f"_train{train_loss:.4g}"
    return f"round{round_}_lr{learning_rate:.2e}{train}_valid{valid_loss:.4g}"
