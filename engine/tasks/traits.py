"""The plain facts about a task that the screens and the client need.

The dashboard imports each task's `traits` module before its first frame, so those import only this.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

Feature = Literal[
    "accept",
    "average",
    "chat",
    "clusters",
    "embed",
    "evaluate",
    "export_model",
    "export_pretrained",
    "multihost",
    "predict",
    "rebuild_vocabulary",
    "sample",
    "translate",
    "trial_step",
    "verify",
    "worst_batch",
]
"""A command or an option that only some tasks support. `TaskSpec.require` refuses the others."""

PanelKind = Literal["text sample", "answers", "translations", "classes", "scatter", "output"]
"""A panel that draws one kind of event: `sample`, `translations`, or `scatter` with `clusters`.

`classes` shows the `targets` of the best round's decision.

`answers` shows a `sample` in a run that has no such events.

`output` is what the run's program prints. The other panels then appear once they have something.
"""


@dataclass(frozen=True)
class FormField:
    """A field of the dashboard's form for a new run, which sets one config key."""

    label: str
    key: str
    hint: str
    _: KW_ONLY
    required: bool = False
    is_path: bool = True
    """Whether it takes a path or a pattern. Any other text is parsed as `--set` parses it."""
    partner_key: str = ""
    """The key of a file that goes with this one, such as a source's target."""
    key_without_partner: str = ""
    """The key that this field sets instead, if `partner_key` is not set."""


VALIDATION_FIELD = FormField("validation", "data.valid", "none holds out part of the data")


@dataclass(frozen=True, kw_only=True)
class TaskTraits:
    """Describes a task as data, so that general code can adapt to it without naming it."""

    title: str
    """What messages call the task, as in "a language model run"."""
    features: frozenset[Feature] = frozenset()
    known_end: bool = True
    """Whether a run has a limit in steps, which can be raised. Others may still report a total."""
    own_checkpoints: bool = False
    """Whether the weights are in checkpoints of the program's own, and not in the run's.

    The job then decides which step a resume goes on from, and its weights cannot be exported,
    forked or rolled back to.
    """
    has_learning_rate: bool = True
    """Whether the dashboard charts a learning rate, and offers the key that sets it."""
    lr_scale_key: str = ""
    """The config key that multiplies the learning rate, if the run's program sets that itself."""
    towers_are_ranks: bool = False
    """Whether the towers are a program's processes, however many, and have no rows of a batch."""
    loss_unit: str = ""
    """The unit of the loss, such as "nats/byte". Leave it empty if that depends on the data."""
    loss_is_per_byte: bool = False
    """Whether the loss is in nats a byte, so that it gives the bits a byte of other tasks."""
    loss_format: Literal["fixed", "significant"] = "fixed"
    """How a loss is written. Significant digits suit a loss that may be of any magnitude."""
    throughput_unit: str = "items/s"
    short_throughput_unit: str = ""
    """An abbreviation of `throughput_unit` for a column's heading, if it needs one."""
    headline_metric: str | None = None
    """A score that every run of the task reports, such as "bleu", and that goes beside the loss.

    Accuracy needs no mention here: it is shown whenever a run reports it.
    """
    chance_scores: tuple[tuple[str, float], ...] = ()
    """An untrained model's score by each metric. To the gate, scores that are no better all tie."""
    padded_batches: bool = False
    """Whether batches are padded, so that each tower has a fraction of real tokens to show."""
    panels: tuple[PanelKind, ...] = ()
    """The panels that a run's screen has besides its chart, ledger, towers and log."""
    form_fields: tuple[FormField, ...] = ()
    """What the form for a new run asks for. By default, that is the spec's `input_keys`."""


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
