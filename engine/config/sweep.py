"""The `sweep` keys. They belong to a sweep as a whole, so no run accepts them."""

from typing import Annotated, Literal

from msgspec import field

from gputui.engine.config.schema import Section, fixed


class SweepConfig(Section, frozen=True):
    """How trials are judged, how many run at a time, and how many keep their checkpoints."""

    metric: Annotated[
        str,
        fixed("the objective, as NAME, max:NAME or min:NAME; none is the trials' gate.metric"),
    ] = ""
    pruner: Annotated[
        Literal["asha", "none"], fixed("stop the worse trials early, or run them all in full")
    ] = "asha"
    parallel: Annotated[
        int,
        fixed("most trials at a time; 0 is one a free card, or one for four cores", ge=0, le=256),
    ] = 0
    keep: Annotated[
        int, fixed("how many of the best trials keep their checkpoints for good", ge=1)
    ] = 10


class SweepKeys(Section, frozen=True):
    """Puts the keys in their section, as a task's config does."""

    sweep: SweepConfig = field(default_factory=SweepConfig)
