"""Works out which way `gate.metric` improves, and refuses a metric that the run does not have."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gputui.engine import metric_names
from gputui.engine.errors import InputError
from gputui.engine.text import printable
from gputui.engine.training.config import GateConfig

Directions = Mapping[str, bool | None]
"""Whether higher is better, for each of a run's metrics. None leaves that to its name."""


class Ranking(NamedTuple):
    """Puts the scores of one metric in order."""

    higher_is_better: bool
    chance: float | None = None
    """The score of an untrained model, which can beat a half-trained one. Worse scores all tie."""

    @property
    def worst(self) -> float:
        """The rank of a score that is no better than chance, or is not a number."""
        if self.chance is None:
            return math.inf
        return -self.chance if self.higher_is_better else self.chance

    def rank(self, score: float | None) -> float:
        """Maps a score to a number for which lower is better."""
        if score is None or not math.isfinite(score):
            return self.worst
        return min(-score if self.higher_is_better else score, self.worst)


def higher_is_better(config: GateConfig, metrics: Directions, run: str = "") -> bool:
    """Returns the direction of the gate's metric, which must be the loss or among `metrics`."""
    name, given = metric_names.split_direction(config.metric)
    known = {"loss": False, **metrics}
    if name not in known:
        raise InputError(
            f"gate.metric={printable(config.metric)} does not suit this run{run and f' ({run})'}: "
            f"use {' or '.join(map(printable, known))}"
        )
    for direction in (given, known[name], metric_names.higher_is_better(name)):
        if direction is not None:
            return direction
    raise InputError(metric_names.unknown_direction(name))
