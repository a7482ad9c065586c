"""What a reader finds: figures that belong together, and the counters that came with them."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Source(Enum):
    """Where a figure comes from."""

    AGENT = "agent"
    OUTPUT = "output"
    TENSORBOARD = "tensorboard"


class Count(NamedTuple):
    """A counter, such as `step 10` or `10/500`."""

    number: int
    total: int | None = None
    named: bool = True
    """Whether a word says what it counts. A progress bar may count anything, from any point."""


@dataclass
class Reading:
    """The figures of one line of output, or of one step in an event file."""

    figures: dict[str, float] = field(default_factory=dict)
    step: Count | None = None
    epoch: Count | None = None
    source: Source = Source.OUTPUT
    time: float = 0.0
    """When the script gave it, in seconds since 1970."""
    is_bar: bool = False
    is_validation: bool = False
    """Whether all its measures are of a validation, so that its counter may not count training."""
