"""Uses translation models from checkpoints, outside a run."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gputui.engine.devices.device import Device
from gputui.engine.jobs import Arrays
from gputui.engine.queries import Candidate
from gputui.engine.tasks.translation import metrics
from gputui.engine.tasks.translation.config import BeamConfig
from gputui.engine.tasks.translation.data import EvalSentences, TranslationRun
from gputui.engine.tasks.translation.ensemble import Ensemble
from gputui.engine.tasks.translation.objective import TranslationObjective
from gputui.engine.tasks.translation.pipeline import TranslationPipeline
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.saved import mean_scores, restore


class SavedTranslator:
    """One translation model, or an ensemble that shares the vocabularies in `data`."""

    def __init__(
        self,
        members: Sequence[tuple[TranslationRun, Arrays]],
        data: Path,
        devices: Sequence[Device],
    ) -> None:
        self._config, bitext = members[0][0].config, members[0][0].data
        names = runtime.open_devices(devices, self._config)
        restored = [restore(TranslationObjective, *member, names, devices) for member in members]
        self._modes = [mode for _, mode in restored]
        self._vocabularies = bitext.vocabularies(data)
        stepper = Ensemble([objective.decoder for objective, _ in restored])
        self._pipeline = TranslationPipeline(stepper, *self._vocabularies)

    def translate(
        self, lines: Sequence[str], beam: BeamConfig, n_best: int = 1, batch: int = 256
    ) -> list[list[Candidate]]:
        """Translate each line. Batches are larger than in a run, which must report progress."""
        longest = self._config.data.max_length
        by_index = dict(
            self._pipeline.translate(lines, beam, longest=longest, n_best=n_best, batch=batch)
        )
        return [by_index[index] for index in range(len(lines))]

    def score(
        self, sources: list[str], references: list[list[str]], beam: BeamConfig
    ) -> dict[str, Any]:
        """Return the loss, BLEU, chrF and TER. An ensemble's loss is the mean of its members'."""
        batches = EvalSentences(sources, references, *self._vocabularies).batches(self._config)
        losses = [mean_scores(mode, batches)[0]["loss"] for mode in self._modes]
        translations = [best[0].text for best in self.translate(sources, beam)]
        scores, signatures = metrics.measure(translations, references, ("bleu", "chrf", "ter"))
        loss = math.fsum(losses) / len(losses)
        return {"loss": loss, **scores, "signatures": signatures, "sentences": len(sources)}
