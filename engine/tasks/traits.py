"""The plain facts about a task that the screens and the client need."""

from dataclasses import dataclass
from typing import Literal

Feature = Literal[
    "accept",
    "average",
    "clusters",
    "embed",
    "evaluate",
    "export_model",
    "multihost",
    "rebuild_vocabulary",
    "sample",
    "translate",
    "trial_step",
    "verify",
    "worst_batch",
]
"""A command or an option that only some tasks support. `TaskSpec.require` refuses the others."""


@dataclass(frozen=True, kw_only=True)
class TaskTraits:
    """Describes a task as data, so that general code can adapt to it without naming it."""

    title: str
    """What messages call the task, as in "a language model run"."""
    features: frozenset[Feature] = frozenset()
    known_end: bool = True
    """Whether a run has a limit in steps, which gives it a progress bar and can be raised."""


KERAS_FEATURES: frozenset[Feature] = frozenset(
    {
        "accept",
        "average",
        "evaluate",
        "export_model",
        "multihost",
        "trial_step",
        "verify",
        "worst_batch",
    }
)
"""The features of every task that trains a Keras model."""
