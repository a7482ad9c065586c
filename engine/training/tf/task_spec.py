"""The base of every task that trains a Keras model on TensorFlow towers.

Clients import this module, so only the methods that run in a worker import TensorFlow.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.report import DataReport
from gputui.engine.jobs import Arrays, Job, Phase
from gputui.engine.multihost.messages import Welcome, WorkRequest
from gputui.engine.queries import Answer, CompileInfo, Question, Tried
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.questions import LoadedCheckpoint, TaskQuestions
from gputui.engine.tasks.spec import JobContext
from gputui.engine.training import compile_defaults, footprint, gate_metric, memory_fit
from gputui.engine.training.config import COMPILED, TrainingConfig
from gputui.engine.training.init_from import InitialWeights, read_initial_weights
from gputui.engine.training.protocols import Objective, TrainingTask
from gputui.engine.training.sizing import GpuLimits, weakest_gpu
from gputui.engine.training.task_spec import TrainingData, TrainingTaskSpec
from gputui.engine.training.tf.loader import load_tensorflow

_Config = TypeVar("_Config", bound=TrainingConfig)
_Data = TypeVar("_Data", bound=TrainingData)


class Choices(NamedTuple):
    """The built-in models and the gate metrics that suit a run's data."""

    models: Sequence[str]
    metrics: Sequence[str]
    """What the built-in models report. A user's model has its own."""
    data_kind: str
    """What a refusal calls that data."""
    scores: Sequence[str] = ()
    """What the task's held-out sets report for any model."""


class KerasTaskSpec(TrainingTaskSpec[_Config, _Data]):
    """A task that gives an `Objective` and its batches. Towers and their modes come from here."""

    gpu_library = "TensorFlow"
    inherited_keys: tuple[str, ...] = ("model.",)
    """The prefixes of the keys that a run copies from the run that `model.init_from` names."""
    loads_keras_files = False
    """Whether its built-in models can start from a .keras or .weights.h5 file."""
    no_samples: ClassVar[Mapping[str, int]] = {}
    """The settings that turn its samples off, so that `gputui verify` is quick."""

    @abstractmethod
    def prepare_and_size(
        self,
        values: Values,
        inherited: InitialWeights,
        gpu: GpuLimits | None,
        on_progress: OnProgress,
    ) -> tuple[_Config, _Data]:
        """Prepare the data, and choose the settings that `values` leaves open."""

    @abstractmethod
    def choices(self, data: _Data) -> Choices:
        """Return what `model.name` and `gate.metric` may be for this data."""

    @abstractmethod
    def workload(self, spec: RunSpec[_Config, _Data]) -> footprint.Workload:
        """Count what the built-in model holds in a step, without building it."""

    @abstractmethod
    def build_objective(self, spec: RunSpec[_Config, _Data], data_folder: Path) -> Objective:
        """Build the model and its loss. TensorFlow is loaded by now."""

    @abstractmethod
    def open_batches(
        self, objective: Any, spec: RunSpec[_Config, _Data], data_folder: Path
    ) -> TrainingTask:
        """Open the prepared data, as batches for that objective."""

    def write_model(
        self, objective: Any, spec: RunSpec[_Config, _Data], data_folder: Path, target: Path
    ) -> None:
        """Export an objective's model, in float32, into the empty folder `target`.

        This is called only if the task has the feature `export_model`.
        """
        raise NotImplementedError

    def prepare(
        self, values: Values, devices: Sequence[Device], on_progress: OnProgress
    ) -> RunSpec[_Config, _Data]:
        inherited = read_initial_weights(values, self)
        values = {"guard.policy": "warn"} | inherited.values | values
        if values.get("schedule.name") == COMPILED:
            values.setdefault("optimizer.name", COMPILED)
        # Code is quick to refuse, so it is read before the data.
        unsized = keys.build_from(self.config_type, values, "model.name", "train.hooks")
        code = self.record_code(unsized, inherited.spec.code if inherited.spec else None)
        config, data = self.prepare_and_size(values, inherited, weakest_gpu(devices), on_progress)
        return RunSpec(config, data, code, inherited.weights)

    def check_model(self, spec: RunSpec[_Config, _Data], devices: Sequence[Device]) -> None:
        config, choices = spec.config, self.choices(spec.data)
        if not config.model.own and config.model.name not in choices.models:
            raise InputError(
                f"model.name={config.model.name} does not suit this run ({choices.data_kind}): "
                f"use {', '.join(choices.models)} or your own file.py:function"
            )
        if not config.model.own:  # only running a user's code would tell its metrics and its size
            metrics = dict.fromkeys([*choices.metrics, *choices.scores])
            gate_metric.higher_is_better(config.gate, metrics, choices.data_kind)
            memory_fit.check_fits(config, self.workload(spec), devices)

    def reported_metrics(self, spec: RunSpec[_Config, _Data]) -> list[str]:
        choices = self.choices(spec.data)
        splits = ["val", *spec.config.data.sets] if self.is_validated(spec) else []
        scores = ["loss", *choices.metrics, *choices.scores]
        scored = [f"{split}_{name}" for split in splits for name in scores]
        return scored + [f"train_{name}" for name in ("loss", *choices.metrics)]

    def report_on_memory(
        self, report: DataReport, spec: RunSpec[_Config, _Data], devices: Sequence[Device]
    ) -> None:
        if not spec.config.model.own:
            memory_fit.report_on_memory(report, spec.config, self.workload(spec), devices)

    def build_job(self, spec: RunSpec[_Config, _Data], context: JobContext) -> Job:
        context.on_phase(Phase("loading TensorFlow"))
        load_tensorflow()
        from gputui.engine.training.tf import assembly

        context.on_phase(Phase("building the model"))
        return assembly.build_job(spec, context.devices, context.data_folder, context.hosts)

    def follow(self, welcome: Welcome, rank: int) -> Callable[[WorkRequest, Arrays], Arrays] | None:
        load_tensorflow()
        from gputui.engine.training.tf import assembly

        return assembly.set_up_follower(welcome, rank)

    def check_code(
        self, spec: RunSpec[_Config, _Data], devices: Sequence[Device], overridden: bool | None
    ) -> CompileInfo | None:
        info = None
        if spec.config.model.own or spec.initial:
            load_tensorflow()
            from gputui.engine.training.tf import probe, runtime

            runtime.open_devices(devices, spec.config)
            if overridden is None:
                overridden = spec.config.optimizer.name != COMPILED
            info = probe.probe(spec, cache.folder(), overridden=overridden)
        super().check_code(spec, devices, overridden)
        return info

    def has_own_model(self, config: _Config) -> bool:
        return config.model.own is not None

    def overrides_optimizer(self, values: Values) -> bool:
        return bool(values.get("optimizer.name", COMPILED) != COMPILED)

    def adopt(self, config: _Config, info: CompileInfo, given: Values) -> tuple[_Config, list[str]]:
        values = keys.flatten(config) | compile_defaults.defaults(info, given)
        config = keys.build(self.config_type, values)
        return config, compile_defaults.notices(info, config, given)

    def take_trial_step(
        self, spec: RunSpec[_Config, _Data], devices: Sequence[Device], notices: list[str]
    ) -> Tried:
        load_tensorflow()
        from gputui.engine.training.tf import trial

        return trial.take_trial_step(spec, devices, cache.folder(), notices.append)


def keras_task_of(spec: RunSpec) -> KerasTaskSpec[Any, Any]:
    """Return the task of a run that is known to train a Keras model."""
    assert isinstance(spec.task, KerasTaskSpec), f"{spec.task.name} trains no Keras model"
    return spec.task


class ExportModel(Question, frozen=True):
    """Asks for the model to be exported to the folder `target`."""

    target: str


class KerasQuestions(TaskQuestions):
    """The question that every Keras task answers: exporting its model."""

    def export_model(self, target: Path) -> Question:
        return ExportModel(path_to_text(target))

    def answer(self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        load_tensorflow()
        from gputui.engine.training.tf import export

        export.export_checkpoint(checkpoint, text_to_path(question.target), answer.notices)
