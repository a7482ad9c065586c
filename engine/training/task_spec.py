"""The base of every task that trains with `TrainingJob`, in whatever framework."""

import zlib
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Decision
from gputui.engine.io import user_code
from gputui.engine.io.user_code import Code
from gputui.engine.jobs import ROLLED_BACK_TO, Progress
from gputui.engine.run_spec import RunSpec, TaskData
from gputui.engine.runs.checkpoints import Manifest
from gputui.engine.runs.inbox import GateOverride
from gputui.engine.runs.rollback import ACCEPTED_ANYWAY
from gputui.engine.tasks.spec import TaskSpec
from gputui.engine.training.config import TrainingConfig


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
        validated = config.valid.fraction or config.data.has_validation_files
        if config.data.sets and not validated:
            raise InputError("data.sets are scored along with validation, and this run has none")
        if config.gate.metric != "loss" and not validated:
            raise InputError("gate.metric is measured in validation, and this run has none")

    def check_model(self, spec: RunSpec[_Config, _Data], devices: Sequence[Device]) -> None:
        """Raise InputError if the model does not suit the data or the devices."""

    def record_code(self, config: _Config, before: Code | None = None) -> Code:
        return user_code.record(config.model.own, config.train.hooks, before)

    def revise_code(self, spec: RunSpec[_Config, _Data], config: _Config) -> Code:
        if config.train.hooks == spec.config.train.hooks:
            return spec.code
        return user_code.record(config.model.own, config.train.hooks, spec.code, same_model=True)

    def describe_model(self, config: _Config, devices: Sequence[Device]) -> tuple[str, str]:
        return config.model.name.rpartition("/")[2], config.train.mode

    def batch_checksum(self, spec: RunSpec[_Config, _Data]) -> int:
        return zlib.crc32(spec.data.training_key(spec.config).encode())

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
