"""Checkpoints' models, put to use outside a run."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputui.engine.config.schema import Beam
from gputui.engine.data.bitext import Bitext, Held
from gputui.engine.data.rows import ScoringRows
from gputui.engine.devices.device import Device
from gputui.engine.jobs import Arrays, Setup
from gputui.engine.queries import Candidate
from gputui.engine.training import assembly
from gputui.engine.training.decoding import quality
from gputui.engine.training.decoding.sentences import Interpreter
from gputui.engine.training.decoding.stepper import Ensemble
from gputui.engine.training.protocols import Mode, Objective, Plan
from gputui.engine.training.tasks import features
from gputui.engine.training.tasks.frames import FramesModel
from gputui.engine.training.tasks.lm import LanguageModel
from gputui.engine.training.tasks.translation import TranslationModel

_Objective = TypeVar("_Objective", bound=Objective)


class SavedModel:
    """A language model."""

    def __init__(
        self, setup: Setup, arrays: Arrays, names: Sequence[str], devices: Sequence[Device]
    ) -> None:
        self._train = setup.config.train
        self._language, self._mode = restore(LanguageModel, setup, arrays, names, devices)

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
        members: Sequence[tuple[Setup, Arrays]],
        data: Path,
        names: Sequence[str],
        devices: Sequence[Device],
    ) -> None:
        self._config, bitext = members[0][0].config, members[0][0].data_as(Bitext)
        restored = [restore(TranslationModel, *member, names, devices) for member in members]
        self._modes = [mode for _, mode in restored]
        self._vocabularies = bitext.vocabularies(data)
        stepper = Ensemble([objective.decoder for objective, _ in restored])
        self._interpreter = Interpreter(stepper, *self._vocabularies)

    def translate(
        self, lines: Sequence[str], beam: Beam, n_best: int = 1, batch: int = 256
    ) -> list[list[Candidate]]:
        """The batch is larger than in training, which reports its progress between batches."""
        longest = self._config.data.max_length
        found = dict(
            self._interpreter.translate(lines, beam, longest=longest, n_best=n_best, batch=batch)
        )
        return [found[index] for index in range(len(lines))]

    def score(self, sources: list[str], references: list[list[str]], beam: Beam) -> dict[str, Any]:
        """An ensemble's loss is the mean of its members'."""
        batches = Held(sources, references, *self._vocabularies).batches(self._config)
        losses = [_means(mode, batches)[0]["loss"] for mode in self._modes]
        translations = [best[0].text for best in self.translate(sources, beam)]
        scores, signatures = quality.measure(translations, references, ("bleu", "chrf", "ter"))
        loss = math.fsum(losses) / len(losses)
        return {"loss": loss, **scores, "signatures": signatures, "sentences": len(sources)}


def score_frames(
    setup: Setup, arrays: Arrays, batches: Plan, names: Sequence[str], devices: Sequence[Device]
) -> dict[str, Any]:
    scores, count = _means(restore(FramesModel, setup, arrays, names, devices)[1], batches)
    return scores | {"labels": count}


def restore(
    make: Callable[[Setup], _Objective],
    setup: Setup,
    arrays: Arrays,
    names: Sequence[str],
    devices: Sequence[Device],
) -> tuple[_Objective, Mode]:
    if devices[0].kind == "cpu":  # where half precision is slow
        setup = setup.revise({"train.precision": "float32"})
    objective, mode = assembly.mirrored(make, names, setup, devices)
    mode.load(arrays, carried=False)
    return objective, mode


def _means(mode: Mode, batches: Plan) -> tuple[dict[str, Any], int]:
    """The loss and the metrics, and how many tokens they are of."""
    loss, count, *sums = map(math.fsum, zip(*mode.score(batches), strict=True))
    totals = zip(("loss", *mode.metrics), (loss, *sums), strict=True)
    return {name: total / count for name, total in totals}, int(count)
