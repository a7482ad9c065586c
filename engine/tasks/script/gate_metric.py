"""What `gate.metric` means for a script: which of its figures is judged, and which way."""

from collections.abc import Iterable
from typing import NamedTuple

from gputui.engine import metric_names
from gputui.engine.errors import InputError
from gputui.engine.metric_names import VALIDATION_WORDS
from gputui.engine.tasks.script.readers import names


class GateMetric(NamedTuple):
    """A figure's name, with or without a word such as `val`, and the way in which it improves."""

    name: str
    higher_is_better: bool

    def find(self, figures: Iterable[str]) -> str | None:
        """Return the name that it has among a validation's figures, if it is there."""
        if self.name == "loss":
            found = [name for name in figures if names.is_loss(name)]
        else:
            found = [name for name in figures if names.stem(name) == names.stem(self.name)]
        if split := names.split_of(self.name):
            found = [name for name in found if names.split_of(name) == split]
        return min(found, key=self._preference, default=None)

    def _preference(self, name: str) -> tuple[bool, int, int]:
        split = VALIDATION_WORDS.index(names.split_of(name) or "test")
        return name != self.name, split, len(name)


VALIDATION_LOSS = GateMetric("loss", higher_is_better=False)


def parse(text: str) -> GateMetric:
    """Read `NAME`, `max:NAME` or `min:NAME`. Raises InputError if the direction is not known."""
    given, higher_is_better = metric_names.split_direction(text)
    if not (name := names.normalise(given)):
        raise InputError("gate.metric must name a figure, such as loss or val_accuracy")
    if names.split_of(name) in names.TRAINING_WORDS:
        raise InputError(f"gate.metric={text} is a figure of training: name one of validation")
    if higher_is_better is None:
        higher_is_better = metric_names.higher_is_better(name)
    if higher_is_better is None:
        raise InputError(metric_names.unknown_direction(name))
    return GateMetric(name, higher_is_better)
