"""The base of every task that trains with `TrainingJob`, in whatever framework."""

import zlib
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from gputui.engine.config import keys
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Decision
from gputui.engine.io import user_code
from gputui.engine.io.user_code import Code
from gputui.engine.jobs import ROLLED_BACK_TO, Progress
from gputui.engine.queries import CompileInfo
from gputui.engine.run_spec import RunSpec, TaskData
from gputui.engine.runs.checkpoints import Checkpoint, Manifest
from gputui.engine.runs.inbox import GateOverride
from gputui.engine.runs.rollback import ACCEPTED_ANYWAY, RollbackRates
from gputui.engine.target_reports import shortfall
from gputui.engine.tasks.spec import TaskSpec
from gputui.engine.training import schedules, user_modules
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.rounds import ROLLED_BACK_LABEL
from gputui.engine.training.state import LoopState


class TrainingData(TaskData, Protocol):
    """Describes a training task's prepared data, and where its files are."""

    def check(self, config: Any, towers: int) -> None:
        """Raise InputError if the data does not suit the config, or this many towers."""

    def training_key(self, config: Any) -> str:
        """Return text that changes whenever the same batch index would mean another batch."""


_Config = TypeVar("_Config", bound=TrainingConfig)
_Data = TypeVar("_Data", bound=TrainingData)


class TrainingTaskSpec(TaskSpec[_Config, _Data]):
    """A task that has rounds, a gate and hooks, and whose config is a `TrainingConfig`."""

    def check(self, spec: RunSpec[_Config, _Data], devices: Sequence[Device]) -> None:
        config = spec.config
        spec.data.check(config, len(devices))
        self.check_model(spec, devices)
        validated = self.is_validated(spec)
        if config.data.sets and not validated:
            raise InputError("data.sets are scored along with validation, and this run has none")
        if config.gate.metric_name != "loss" and not validated:
            raise InputError("gate.metric is measured in validation, and this run has none")

    def check_elastic(self, config: _Config) -> None:
        if config.train.mode == "downpour":
            raise InputError(
                "downpour takes no range of towers, since the number of learners changes what it "
                "learns: give --towers one number"
            )
        if config.train.minutes is not None:
            raise InputError(
                "train.minutes takes no range of towers, since its steps are planned from one "
                "pace: give --towers one number, or limit train.steps or train.epochs"
            )

    def is_validated(self, spec: RunSpec[_Config, _Data]) -> bool:
        return bool(spec.config.valid.fraction or spec.config.data.has_validation_files)

    def check_model(self, spec: RunSpec[_Config, _Data], devices: Sequence[Device]) -> None:
        """Raise InputError if the model does not suit the data or the devices."""

    def record_code(self, config: _Config, before: Code | None = None) -> Code:
        return user_code.record(config.model.own, config.train.hooks, before)

    def check_code(
        self, spec: RunSpec[_Config, _Data], devices: Sequence[Device], overridden: bool | None
    ) -> CompileInfo | None:
        for file in spec.config.train.hooks:
            user_modules.load(file, spec.code)
        return None

    def revise_code(self, spec: RunSpec[_Config, _Data], config: _Config) -> Code:
        if config.train.hooks == spec.config.train.hooks:
            return spec.code
        return user_code.record(config.model.own, config.train.hooks, spec.code, same_model=True)

    def describe_model(self, config: _Config, devices: Sequence[Device]) -> tuple[str, str]:
        return config.model.name.rpartition("/")[2], config.train.mode

    def batch_checksum(self, spec: RunSpec[_Config, _Data]) -> int:
        return zlib.crc32(spec.data.training_key(spec.config).encode())

    def round_of(self, checkpoint: Checkpoint) -> int | None:
        manifest = checkpoint.manifest
        state = msgspec.convert(manifest.state, LoopState)
        if state.rolled_back_to is not None:
            return state.rolled_back_round
        if manifest.best == checkpoint.name or checkpoint.label == ROLLED_BACK_LABEL:
            return state.gate.best_round if state.gate.best_step is None else None
        return state.gate.round if manifest.kind in ("accepted", "rejected") else None

    def rollback_rates(
        self,
        config: _Config,
        now: Progress,
        *,
        latest: Checkpoint,
        target: Checkpoint,
        lr_is_new: bool,
    ) -> RollbackRates:
        # Every halving and every end of an epoch is saved, so the latest checkpoint has them all.
        present, past = (msgspec.convert(c.manifest.state, LoopState) for c in (latest, target))
        total_steps = _total_steps(config, now) or config.schedule.length

        # Only the worker can work out a compiled schedule, but the rate that it reports implies it.
        reported = latest.manifest.spec.config if lr_is_new else config
        peak = schedules.learning_rate(
            reported, now.step, present.epoch, present.lr_factor, total_steps
        )
        share = now.lr / peak if peak and now.lr is not None else 1.0

        def rate(config: TrainingConfig, lr_factor: float) -> float:
            fitted = present.budget.fit_schedule(config)
            return schedules.learning_rate(
                fitted, now.step, present.epoch, lr_factor, total_steps, lambda _: share
            )

        past_peak = keys.flatten(target.manifest.spec.config)["optimizer.lr"] * past.lr_factor
        settings = {"optimizer.lr": max(past_peak, config.optimizer.min_lr)}
        return RollbackRates(
            checkpoint=target.name,
            present=rate(config, 1.0 if lr_is_new else present.lr_factor),
            restored=rate(keys.revise(config, settings), 1.0),
            settings=settings,
        )

    def schedule_warning(self, config: _Config, now: Progress) -> str | None:
        total_steps = _total_steps(config, now)
        return schedules.limit_warning(config.schedule, total_steps) if total_steps else None

    def accept_round(
        self, override: GateOverride, present: Manifest, rejected: Manifest
    ) -> tuple[dict[str, Any], Progress, Decision]:
        rejection, learning_rate = override.decision, present.progress.lr
        scores = {name: score for name, score in rejection.scores.items() if score is not None}
        # These are the stored names of the fields of `Gate`.
        gate = present.state["gate"] | {
            "best_loss": rejection.valid_loss,
            "best_scores": scores,
            "best_round": rejection.round,
            "best_step": None,
            "strikes": 0,
            "converged": False,
        }
        reason = f"{ACCEPTED_ANYWAY}: new best"
        if override.halved and gate["factor"] < 1:
            gate["factor"] *= 2
            reason += ", halving undone"
            if learning_rate is not None and learning_rate > present.spec.config.optimizer.min_lr:
                learning_rate *= 2
        # The round keeps its validation key, so it is scored again if validation has changed since.
        state = present.state | {
            "gate": gate,
            "shortfall": shortfall(rejection.targets),
            "validation_key": rejected.state["validation_key"],
            ROLLED_BACK_TO: None,
        }
        progress = msgspec.structs.replace(
            present.progress,
            lr=learning_rate,
            best_loss=rejection.valid_loss,
            best_scores=dict(rejection.scores),
        )
        decision = msgspec.structs.replace(
            rejection,
            step=progress.step,
            accepted=True,
            best_loss=rejection.valid_loss,
            best_score=scores.get(rejection.metric),
            lr=learning_rate,
            reason=reason,
        )
        return state, progress, decision


def _total_steps(config: TrainingConfig, now: Progress) -> int | None:
    """Works out the step at a limit that no worker may have seen yet, if that can be known."""
    train = config.train
    if train.steps is not None or train.epochs is None:
        return train.steps
    if now.total_steps and now.total_epochs:
        return now.total_steps * train.epochs // now.total_epochs
    return None
