"""The translation task, as the registry sees it."""

from pathlib import Path
from typing import Any, ClassVar

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.errors import InputError
from gputui.engine.events import BatchSlice
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.excerpts import ExcerptsAndNotices
from gputui.engine.io.report import DataReport
from gputui.engine.tasks.spec import ForkedData
from gputui.engine.tasks.translation import checks, excerpts, memory, sizing, vocab_transfer
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import Bitext, TranslationRun
from gputui.engine.tasks.translation.questions import TranslationQuestions
from gputui.engine.tasks.translation.traits import TRAITS
from gputui.engine.training.footprint import Workload
from gputui.engine.training.init_from import InitialWeights
from gputui.engine.training.protocols import Objective, TrainingTask
from gputui.engine.training.sizing import GpuLimits
from gputui.engine.training.tf.task_spec import Choices, KerasTaskSpec


class TranslationSpec(KerasTaskSpec[TranslationConfig, Bitext]):
    """Trains an encoder-decoder on pairs of sentences."""

    traits = TRAITS
    config_type = TranslationConfig
    data_type = Bitext
    input_keys = ("data.bitext", "data.source", "data.target")
    input_noun = "pairs to translate"
    inherited_keys = ("model.", "vocab.")
    questions = TranslationQuestions()
    no_samples: ClassVar = {"valid.sentences": 0, "sample.sentences": 0}

    def prepare_and_size(
        self,
        values: Values,
        inherited: InitialWeights,
        gpu: GpuLimits | None,
        on_progress: OnProgress,
    ) -> tuple[TranslationConfig, Bitext]:
        parent_data = None
        if inherited.spec and inherited.folder:  # its embeddings go with its vocabulary
            changed = keys.differences(inherited.spec.config, values)
            if vocab_keys := [key for key in changed if key.startswith("vocab.")]:
                raise InputError(
                    f"{', '.join(vocab_keys)}: the weights of {inherited.folder.name} go with its "
                    "vocabulary. `gputui fork` can rebuild that"
                )
            parent_data = inherited.spec.data
            inherited.folder.restore_to_cache(parent_data)
        bitext = Bitext.prepare(values, on_progress, like=parent_data)
        return sizing.size_config(values, bitext, gpu), bitext

    def choices(self, data: Bitext) -> Choices:
        return Choices(
            ["lstm", "gru", "transformer"], ["loss"], TRAITS.title, ["bleu", "chrf", "ter"]
        )

    def workload(self, spec: TranslationRun) -> Workload:
        return memory.workload(spec.config, spec.data)

    def fork_data(
        self,
        parent: TranslationRun,
        parent_data_folder: Path,
        config: TranslationConfig,
        *,
        rebuild_vocabulary: bool,
        on_progress: OnProgress,
    ) -> ForkedData[Bitext]:
        if not rebuild_vocabulary and config.vocab == parent.config.vocab:
            return super().fork_data(
                parent,
                parent_data_folder,
                config,
                rebuild_vocabulary=False,
                on_progress=on_progress,
            )
        if config.model.own:
            raise InputError("gputui cannot tell which weights of your own model go with a token")
        old = parent.data.vocabularies(parent_data_folder)
        bitext = parent.data.rebuilt(config, on_progress)
        new = bitext.vocabularies(cache.folder())
        rows = list(map(vocab_transfer.old_rows, old, new))
        source, target = (f"{(side >= 0).sum():,} of {len(side):,}" for side in rows)
        notice = (
            f"the vocabulary is rebuilt: {source} source tokens and {target} target tokens "
            "keep what was learned of them"
        )
        return ForkedData(
            bitext, lambda arrays: vocab_transfer.transfer_rows(arrays, *rows), [notice]
        )

    def report_on_data(self, report: DataReport, spec: TranslationRun, towers: int) -> None:
        checks.check_data(report, spec.config, spec.data, towers)

    def batch_excerpts(
        self, spec: TranslationRun, data_folder: Path, batch_slice: BatchSlice
    ) -> ExcerptsAndNotices:
        rows = batch_slice.rows_within(spec.config.train.batch_size)
        return excerpts.excerpts(
            spec.data, spec.config, data_folder, batch_slice.epoch - 1, batch_slice.position, rows
        )

    def build_objective(self, spec: TranslationRun, data_folder: Path) -> Objective:
        from gputui.engine.tasks.translation.objective import TranslationObjective

        return TranslationObjective(spec)

    def open_batches(self, objective: Any, spec: TranslationRun, data_folder: Path) -> TrainingTask:
        from gputui.engine.tasks.translation.objective import TranslationTask

        return TranslationTask(objective, spec, data_folder)

    def write_model(
        self, objective: Any, spec: TranslationRun, data_folder: Path, target: Path
    ) -> None:
        from gputui.engine.tasks.translation import export

        export.write_model(objective.model, spec, data_folder, target)


TASK = TranslationSpec()
