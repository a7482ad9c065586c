"""Supplies the training loop with a token run's batches, held-out sets and samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gputui.engine.events import Event
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.tasks.tokens.generation import Generator
from gputui.engine.tasks.tokens.objective import TokenObjective
from gputui.engine.tasks.tokens.samples import Sampler
from gputui.engine.training.protocols import Batches, EvalSet


class TokenTask:
    """The `TrainingTask` for tokens."""

    def __init__(self, objective: TokenObjective, spec: TokenRun, data_folder: Path) -> None:
        self._folder = data_folder
        self._open(spec)
        tokenizer = spec.data.tokenizer.open(data_folder)
        self._sampler = Sampler(Generator(objective.model), tokenizer, self._opened, spec)

    def configure(self, spec: TokenRun) -> None:
        if spec.data != self._data:
            self._open(spec)
        self._sampler.configure(self._opened, spec)

    def _open(self, spec: TokenRun) -> None:
        self._data = spec.data
        opened = self._opened = spec.data.open(spec.config, self._folder)
        self.examples = opened.examples
        self.validation = None if opened.validation is None else EvalSet(opened.validation)
        self.sets = {name: EvalSet(batches) for name, batches in opened.sets.items()}
        self.training_key = spec.data.training_key(spec.config)
        self.validation_key = spec.data.validation_key(spec.config)

    def plan(self, epoch: int) -> Batches:
        return self._opened.plan(epoch)

    def sample(self, step: int) -> Event | None:
        return self._sampler.sample(step)

    def warm_up_sampler(self) -> None:
        self._sampler.warm_up()

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        """Names no table, as a base's is frozen or is too large to write at each round."""
        return {}
