"""The language model task, as the registry sees it."""

from pathlib import Path
from typing import Any, ClassVar

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.events import BatchSlice
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.excerpts import ExcerptsAndNotices
from gputui.engine.io.report import DataReport
from gputui.engine.tasks.lm import checks, excerpts, memory, sizing
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import LMRun, Texts
from gputui.engine.tasks.lm.questions import LanguageModelQuestions
from gputui.engine.tasks.lm.traits import TRAITS
from gputui.engine.training.footprint import Workload
from gputui.engine.training.init_from import InitialWeights
from gputui.engine.training.protocols import Objective, TrainingTask
from gputui.engine.training.sizing import GpuLimits
from gputui.engine.training.tf.task_spec import Choices, KerasTaskSpec


class LanguageModelSpec(KerasTaskSpec[LMConfig, Texts]):
    """Trains a model to predict each byte of a corpus from the bytes before it."""

    traits = TRAITS
    config_type = LMConfig
    data_type = Texts
    input_keys = ("data.train",)
    input_noun = "a corpus"
    questions = LanguageModelQuestions()
    refusals: ClassVar = {
        "chat": "{run} reads bytes, and has no chat template: `gputui sample` continues a text"
    }
    no_samples: ClassVar = {"sample.length": 0}

    def prepare_and_size(
        self,
        values: Values,
        inherited: InitialWeights,
        gpu: GpuLimits | None,
        on_progress: OnProgress,
    ) -> tuple[LMConfig, Texts]:
        values = {"data.format": "auto"} | values
        texts = Texts.prepare(keys.build_from(LMConfig, values, "data.").data, on_progress)
        scored = [corpus.size for corpus in (texts.valid, *texts.sets.values()) if corpus]
        return sizing.size_config(values, texts.train.size, gpu, scored), texts

    def choices(self, data: Texts) -> Choices:
        return Choices(["mlstm", "lstm", "gru", "transformer"], ["loss"], TRAITS.title)

    def workload(self, spec: LMRun) -> Workload:
        return memory.workload(spec.config)

    def report_on_data(self, report: DataReport, spec: LMRun, towers: int) -> None:
        checks.check_data(report, spec.config, spec.data, towers)

    def batch_excerpts(
        self, spec: LMRun, data_folder: Path, batch_slice: BatchSlice
    ) -> ExcerptsAndNotices:
        rows = batch_slice.rows_within(spec.config.train.batch_size)
        return excerpts.excerpts(spec.data, spec.config, data_folder, batch_slice.position, rows)

    def build_objective(self, spec: LMRun, data_folder: Path) -> Objective:
        from gputui.engine.tasks.lm.objective import LanguageObjective

        return LanguageObjective(spec)

    def open_batches(self, objective: Any, spec: LMRun, data_folder: Path) -> TrainingTask:
        from gputui.engine.tasks.lm.objective import LanguageTask

        return LanguageTask(objective, spec, data_folder)

    def write_model(self, objective: Any, spec: LMRun, data_folder: Path, target: Path) -> None:
        from gputui.engine.tasks.lm import export

        export.write_model(objective.model, spec, target)


TASK = LanguageModelSpec()
