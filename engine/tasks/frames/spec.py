"""The frames task, as the registry sees it."""

from pathlib import Path
from typing import Any

from gputui.engine.config.keys import Values
from gputui.engine.errors import InputError
from gputui.engine.events import BatchSlice
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.excerpts import ExcerptsAndNotices
from gputui.engine.io.report import DataReport
from gputui.engine.queries import CompileInfo
from gputui.engine.tasks.frames import checks, excerpts, memory, quantiles, sizing
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet, FramesRun
from gputui.engine.tasks.frames.questions import FramesQuestions
from gputui.engine.tasks.frames.traits import TRAITS
from gputui.engine.training.footprint import Workload
from gputui.engine.training.init_from import InitialWeights
from gputui.engine.training.protocols import Objective, TrainingTask
from gputui.engine.training.sizing import GpuLimits
from gputui.engine.training.tf.task_spec import Choices, KerasTaskSpec


class FramesSpec(KerasTaskSpec[FramesRunConfig, FrameSet]):
    """Trains a classifier or a regression on rows of features, singly or in sequences."""

    traits = TRAITS
    config_type = FramesRunConfig
    data_type = FrameSet
    input_keys = ("data.frames",)
    input_noun = "rows"
    inherited_keys = ("model.", "frames.standardise", "frames.quantiles")
    loads_keras_files = True
    questions = FramesQuestions()

    def split_follows_seed(self, config: FramesRunConfig) -> bool:
        return bool(config.valid.fraction) and not config.data.has_validation_files

    def prepare_and_size(
        self,
        values: Values,
        inherited: InitialWeights,
        gpu: GpuLimits | None,
        on_progress: OnProgress,
    ) -> tuple[FramesRunConfig, FrameSet]:
        whole = inherited.spec and not values.get("model.init_partial")
        schema = inherited.spec.data.schema if inherited.spec and whole else None
        encoding = schema.table_encoding if schema and schema.columns else None
        frames = FrameSet.prepare(values, on_progress, encoding)
        if inherited.weights and not inherited.spec:  # each kind of file holds its layers' names
            content = cache.locate(inherited.weights, cache.folder()).read_bytes()
            has_quantiles = quantiles.RAMPS_LAYER.encode() in content
            values = {
                "frames.quantiles": has_quantiles and ":" not in values.get("model.name", "")
            } | values
        config = sizing.size_config(values, frames, gpu)
        if inherited.spec and not config.model.init_partial:
            for what in ("classes", "columns"):
                if getattr(inherited.spec.data, what) != getattr(frames, what):
                    raise InputError(
                        f"{config.model.init_from} has other {what} than this data, or in another "
                        "order: model.init_partial=true takes whatever weights fit all the same"
                    )
        return config, frames

    def data_settings(self, config: FramesRunConfig, info: CompileInfo) -> Values:
        if info.ignore_class is not None and config.frames.ignore is None:
            return {"frames.ignore": info.ignore_class}
        # The kind stays auto only with several targets, which one setting could not tell apart.
        differs = info.label_kind and config.frames.kind not in (info.label_kind, "auto")
        return {"frames.kind": info.label_kind} if differs else {}

    def choices(self, data: FrameSet) -> Choices:
        targets = data.schema.targets
        metrics = [
            f"{name}_" * (len(targets) > 1) + ("mae" if each.kind == "regression" else "accuracy")
            for name, each in targets.items()
        ] + ["auc"] * data.schema.is_binary
        if data.buffer == "sequences":
            return Choices(["mlp", "lstm", "gru"], metrics, f"{data.kind} in sequences")
        return Choices(
            ["mlp", *["cnn"] * (len(data.shape) in (2, 3))], metrics, f"{data.kind} in single rows"
        )

    def is_validated(self, spec: FramesRun) -> bool:
        return super().is_validated(spec) or spec.data.valid is not None

    def throughput_unit(self, config: FramesRunConfig) -> str:
        return "frames/s" if config.frames.buffer == "sequences" else ""

    def workload(self, spec: FramesRun) -> Workload:
        return memory.workload(spec.config, spec.data)

    def report_on_data(self, report: DataReport, spec: FramesRun, towers: int) -> None:
        checks.check_data(report, spec.config, spec.data, towers)

    def batch_excerpts(
        self, spec: FramesRun, data_folder: Path, batch_slice: BatchSlice
    ) -> ExcerptsAndNotices:
        rows = batch_slice.rows_within(spec.config.train.batch_size)
        return excerpts.excerpts(
            spec.data, spec.config, data_folder, batch_slice.epoch - 1, batch_slice.position, rows
        )

    def build_objective(self, spec: FramesRun, data_folder: Path) -> Objective:
        from gputui.engine.tasks.frames.objective import FramesObjective

        return FramesObjective(spec)

    def open_batches(self, objective: Any, spec: FramesRun, data_folder: Path) -> TrainingTask:
        from gputui.engine.tasks.frames.objective import FramesTask

        return FramesTask(objective, spec, data_folder)

    def write_model(self, objective: Any, spec: FramesRun, data_folder: Path, target: Path) -> None:
        from gputui.engine.tasks.frames import export

        export.write_model(objective, spec, target)


TASK = FramesSpec()
