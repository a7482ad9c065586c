"""The task of language models on tokens, as the registry sees it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import BatchSlice
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.excerpts import ExcerptsAndNotices
from gputui.engine.io.report import DataReport
from gputui.engine.jobs import Arrays
from gputui.engine.multihost.messages import Welcome, WorkRequest
from gputui.engine.tasks.tokens import base, checks, excerpts, memory, sizing
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data.record import TokenData, TokenRun
from gputui.engine.tasks.tokens.questions import TokenQuestions
from gputui.engine.tasks.tokens.traits import TRAITS
from gputui.engine.training import init_from
from gputui.engine.training.footprint import Workload
from gputui.engine.training.init_from import InitialWeights
from gputui.engine.training.protocols import Objective, TrainingTask
from gputui.engine.training.sizing import GpuLimits
from gputui.engine.training.tf.task_spec import Choices, KerasTaskSpec


class TokenModelSpec(KerasTaskSpec[TokenConfig, TokenData]):
    """Fine-tunes a pretrained language model, or trains a new one on a vocabulary of tokens."""

    traits = TRAITS
    config_type = TokenConfig
    data_type = TokenData
    input_keys = ("data.train",)
    input_noun = "a corpus"
    inherited_keys = ("model.", "lora.", "tokenizer.")
    questions = TokenQuestions()
    no_samples: ClassVar = {"sample.length": 0}
    refusals: ClassVar = {
        "export_model": "{run} is a token model: export it with --hf, --adapter or --gguf"
    }

    def is_selected_by(self, values: Values) -> bool:
        return super().is_selected_by(values) and self.takes_precedence(values)

    def takes_precedence(self, values: Values) -> bool:
        has_tokens = values.get("model.base") or values.get("tokenizer.name", "bytes") != "bytes"
        return bool(has_tokens) or init_from.source_task(values) is self

    def prepare_and_size(
        self,
        values: Values,
        inherited: InitialWeights,
        gpu: GpuLimits | None,
        on_progress: OnProgress,
    ) -> tuple[TokenConfig, TokenData]:
        kept = inherited.spec.data if inherited.spec else None
        if kept and kept.base:
            _refuse_other_rank(values, inherited.values["lora.rank"])
        if kept and inherited.folder:
            inherited.folder.restore_to_cache(kept)
        data = TokenData.prepare(values, on_progress, kept)
        return sizing.size_config(values, data, gpu), data

    def choices(self, data: TokenData) -> Choices:
        return Choices(["transformer"], ["loss", "bits_per_byte"], TRAITS.title)

    def workload(self, spec: TokenRun) -> Workload:
        return memory.workload(spec.config, spec.data.architecture(spec.config))

    def report_on_data(self, report: DataReport, spec: TokenRun, towers: int) -> None:
        checks.check_data(report, spec, towers)

    def describe_model(self, config: TokenConfig, devices: Sequence[Device]) -> tuple[str, str]:
        name = config.model.base.rstrip("/").rpartition("/")[2].partition("@")[0] or "llama"
        return f"{name} + LoRA" if config.lora.rank else name, config.train.mode

    def batch_excerpts(
        self, spec: TokenRun, data_folder: Path, batch_slice: BatchSlice
    ) -> ExcerptsAndNotices:
        return excerpts.excerpts(spec, data_folder, batch_slice)

    def follow(self, welcome: Welcome, rank: int) -> Callable[[WorkRequest, Arrays], Arrays] | None:
        # The chief sends only the weights that are trained. Downpour's learners keep none at all.
        if welcome.spec.data.base and welcome.spec.config.train.mode == "mirrored":
            base.fetch_again(welcome.spec.data.base)
        return super().follow(welcome, rank)

    def build_objective(self, spec: TokenRun, data_folder: Path) -> Objective:
        from gputui.engine.tasks.tokens.objective import TokenObjective

        return TokenObjective(spec, data_folder)

    def open_batches(self, objective: Any, spec: TokenRun, data_folder: Path) -> TrainingTask:
        from gputui.engine.tasks.tokens.task import TokenTask

        return TokenTask(objective, spec, data_folder)


def _refuse_other_rank(values: Values, rank: int) -> None:
    if values["lora.rank"] != rank:
        raise InputError(
            f"the weights of model.init_from were trained with lora.rank={rank}, and fit no other. "
            "To build on them, export that run with --hf, and give the folder as --base"
        )


TASK = TokenModelSpec()
