"""Checkpoints' models, put to use outside a run."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputui.engine.devices.device import Device
from gputui.engine.jobs import Arrays, RunSpec
from gputui.engine.queries import Candidate
from gputui.engine.tasks.frames.objective import FramesModel
from gputui.engine.tasks.lm import features
from gputui.engine.tasks.lm.batches import ScoringRows
from gputui.engine.tasks.lm.objective import LanguageModel
from gputui.engine.tasks.translation import metrics
from gputui.engine.tasks.translation.config import BeamConfig
from gputui.engine.tasks.translation.data import Bitext, EvalSentences
from gputui.engine.tasks.translation.ensemble import Ensemble
from gputui.engine.tasks.translation.objective import TranslationModel
from gputui.engine.tasks.translation.pipeline import TranslationPipeline
from gputui.engine.training.protocols import Batches, Mode, Objective
from gputui.engine.training.tf import assembly

_Objective = TypeVar("_Objective", bound=Objective)


class SavedModel:
    """A language model."""

    def __init__(
        self, spec: RunSpec, arrays: Arrays, names: Sequence[str], devices: Sequence[Device]
    ) -> None:
        self._train = spec.config.train
        self._language, self._mode = restore(LanguageModel, spec, arrays, names, devices)

    def write(self, prompt: bytes, length: int, temperature: float, seed: int) -> bytes:
        return self._language.write(prompt, length, temperature, (seed, 0))

    def embed(self, lines: Sequence[bytes]) -> Iterator[tuple[Any, NDArray[np.float32]]]:
        return features.embed(self._language, lines)

    def score(self, text: NDArray[np.uint8]) -> dict[str, Any]:
        """Laid out as validation text is, so the run's own validation file gives its own loss."""
        rows = ScoringRows(text, self._train.batch_size, self._train.seq_length)
        scores, count = _means(self._mode, rows)
        return scores | {"bits_per_byte": scores["loss"] / math.log(2), "bytes": count}


class SavedTranslator:
    """One translation model, or an ensemble that shares the vocabularies in `data`."""

    def __init__(
        self,
        members: Sequence[tuple[RunSpec, Arrays]],
        data: Path,
        names: Sequence[str],
        devices: Sequence[Device],
    ) -> None:
        self._config, bitext = members[0][0].config, members[0][0].data_as(Bitext)
        restored = [restore(TranslationModel, *member, names, devices) for member in members]
        self._modes = [mode for _, mode in restored]
        self._vocabularies = bitext.vocabularies(data)
        stepper = Ensemble([objective.decoder for objective, _ in restored])
        self._pipeline = TranslationPipeline(stepper, *self._vocabularies)

    def translate(
        self, lines: Sequence[str], beam: BeamConfig, n_best: int = 1, batch: int = 256
    ) -> list[list[Candidate]]:
        """The batch is larger than in training, which reports its progress between batches."""
        longest = self._config.data.max_length
        found = dict(
            self._pipeline.translate(lines, beam, longest=longest, n_best=n_best, batch=batch)
        )
        return [found[index] for index in range(len(lines))]

    def score(
        self, sources: list[str], references: list[list[str]], beam: BeamConfig
    ) -> dict[str, Any]:
        """An ensemble's loss is the mean of its members'."""
        batches = EvalSentences(sources, references, *self._vocabularies).batches(self._config)
        losses = [_means(mode, batches)[0]["loss"] for mode in self._modes]
        translations = [best[0].text for best in self.translate(sources, beam)]
        scores, signatures = metrics.measure(translations, references, ("bleu", "chrf", "ter"))
        loss = math.fsum(losses) / len(losses)
        return {"loss": loss, **scores, "signatures": signatures, "sentences": len(sources)}


def score_frames(
    spec: RunSpec, arrays: Arrays, batches: Batches, names: Sequence[str], devices: Sequence[Device]
) -> dict[str, Any]:
    scores, count = _means(restore(FramesModel, spec, arrays, names, devices)[1], batches)
    return scores | {"labels": count}


def restore(
    make: Callable[[RunSpec], _Objective],
    spec: RunSpec,
    arrays: Arrays,
    names: Sequence[str],
    devices: Sequence[Device],
) -> tuple[_Objective, Mode]:
    if devices[0].kind == "cpu":  # where half precision is slow
        spec = spec.revise({"train.precision": "float32"})
    objective, mode = assembly.mirrored(make, names, spec, devices)
    mode.load(arrays, carried=False)
    return objective, mode


def _means(mode: Mode, batches: Batches) -> tuple[dict[str, Any], int]:
    """The loss and the metrics, and how many tokens they are of."""
    loss, count, *sums = map(math.fsum, zip(*mode.score(batches), strict=True))
    totals = zip(("loss", *mode.metrics), (loss, *sums), strict=True)
    return {name: total / count for name, total in totals}, int(count)
