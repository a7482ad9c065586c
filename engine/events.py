"""The events of a run. Jobs yield them, the journal stores them, and viewers read them.

Each event's class name, in lower case, is its tag in the journal. A number that does not apply or
is not finite is stored as null, and read back as None.
"""

from typing import Annotated, Literal

import msgspec

from gputui.engine.target_reports import TargetReport

Count = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
"""An integer that fits in a history's 64-bit arrays."""
Ending = Literal["done", "stopped", "failed"]


class BaseEvent(msgspec.Struct, tag_field="event", tag=str.lower, kw_only=True):
    """The base of all events. `seq` counts them from 1, and `time` is in seconds since 1970."""

    seq: Count = 0
    time: float = 0.0


class Started(BaseEvent, kw_only=True):
    """A worker started the run at `step`. Anything recorded beyond that step is abandoned."""

    format: int
    step: Count
    host: str = ""
    devices: list[str] = []
    rewind: bool = False
    """True if no new worker has started, and the run has only gone back to `step`."""


class Tower(msgspec.Struct, kw_only=True):
    """One tower's metrics over the steps of one `Step` event. `rate` is its throughput."""

    device: str
    loss: float | None = None
    rate: float | None = None
    rows: tuple[int, int] | None = None
    """The tower's rows of the global batch: the first, and one past the last."""
    busy: float | None = None
    """The share of wall time that it spent computing. It waited for the rest."""
    memory: int | None = None
    """The bytes in use on its GPU, or by the whole worker for a CPU tower."""
    memory_total: int | None = None
    temperature: float | None = None
    tokens: Count | None = None
    """The number of tokens that it was given, without padding."""
    padded: int | None = None
    """The same number with padding included."""
    updates: int | None = None
    """Downpour: how many of its updates have been applied since this worker started."""
    staleness: float | None = None
    """Downpour: the mean number of other updates between its reading weights and its own update."""
    trouble: Literal["failed", "timed out"] | None = None
    """Downpour: why it is given no more work."""


class BatchSlice(msgspec.Struct, frozen=True, kw_only=True):
    """Identifies one tower's rows of one batch, so that they can be found again."""

    tower: int
    rows: tuple[int, int]
    epoch: int
    """The epoch, counted from 1."""
    position: int
    """The batch's index in its epoch, counted from 0."""
    plan: int
    """A checksum of the data, and of the settings that determine the batches."""

    def rows_within(self, batch_size: int) -> range:
        """Return its rows, as far as a batch of this size has them."""
        return range(batch_size)[slice(*self.rows)]


class Step(BaseEvent, kw_only=True):
    """Reports the steps since the last such event, up to and including `step`.

    `lr` is the learning rate, and `rate` is the throughput.
    """

    step: Count
    loss: float | None
    lr: float | None
    rate: float | None
    towers: list[Tower]
    worst_loss: float | None = None
    worst_step: int | None = None
    worst_rows: BatchSlice | None = None
    """The part of the batch of `worst_step` that had the highest loss."""
    worst_staleness: Count | None = None
    epoch: int | None = None
    tokens: Count | None = None
    """The tokens trained on since the run began."""
    seconds: float | None = None
    """The time spent in steps since the run began, without start-up, validation or pauses."""
    inertia: float | None = None
    """k-means: the summed squared distance, of which `loss` is the mean."""
    metrics: dict[str, float | None] = {}
    """The model's other metrics on the training batches, such as `accuracy`."""


class Logged(BaseEvent, kw_only=True):
    """Reports the metrics that hooks logged, each as its mean since the last such event."""

    step: Count
    metrics: dict[str, float | None]


GUARD = "guard"
"""The `metric` of the guard's decisions."""
GUARD_WARNING = "guard: "
"""A notice that starts with this is a warning of the guard's."""


class Decision(BaseEvent, kw_only=True):
    """Reports whether a round's weights were kept, or that the guard has undone some steps.

    `lr` is the learning rate from here on.
    """

    step: Count
    accepted: bool
    valid_loss: float | None
    best_loss: float | None
    lr: float | None
    reason: str
    round: int = 0
    train_loss: float | None = None
    metric: str = "loss"
    """The metric that the gate compared. `best_loss` is the loss of the best round by it."""
    scores: dict[str, float | None] = {}
    """Other metrics on the validation data, such as `bleu` and `chrf`."""
    best_score: float | None = None
    """The best round's `metric`, unless that is the loss."""
    sets: dict[str, dict[str, float | None]] = {}
    """The `loss` and the other metrics on each named evaluation set."""
    targets: list[TargetReport] = []
    """Each target's results on the validation data, by class and against a guess."""
    inertia: float | None = None
    """k-means: the inertia after the round. `valid_loss` and `best_loss` are means per point."""
    breath: int | None = None
    """k-means: how many centroids the round added and then removed. Round 0 is plain Lloyd: 0."""

    @property
    def by_guard(self) -> bool:
        """Whether this is an action of the guard, which is not a round."""
        return self.metric == GUARD


class Sample(BaseEvent, kw_only=True):
    """Text that the model wrote. It may hold any character: show it through `printable`."""

    step: Count
    text: str


class Example(msgspec.Struct):
    """One validation sentence, with its reference and the model's translation."""

    source: str
    reference: str
    translation: str


class Translations(BaseEvent, kw_only=True):
    """Shows how the model now translates a fixed few validation sentences, which are user text."""

    step: Count
    examples: list[Example]


class AnswerPair(msgspec.Struct, kw_only=True):
    """One held-out prompt, with its reference and what the base and the tuned model answer."""

    prompt: str
    reference: str
    base: str | None
    """None if the base was not asked while the worker still had its weights."""
    tuned: str


class Answers(BaseEvent, kw_only=True):
    """Shows how fine-tuning has changed the answers to a fixed few prompts, which are user text."""

    step: Count
    pairs: list[AnswerPair]


class Scatter(BaseEvent, kw_only=True):
    """k-means: a fixed sample of the points, projected on a plane. Each worker writes it once."""

    points: list[tuple[float, float]]
    axes: tuple[str, str]
    """The names of the two columns or projection axes. One-dimensional points have y = 0."""


class Clusters(BaseEvent, kw_only=True):
    """k-means: where the centroids are now, on the scatter's plane."""

    step: Count
    centroids: list[tuple[float, float]]
    """At most the first 1,024 centroids. `sizes` has the same limit."""
    sizes: list[float]
    """The number of points in each cluster."""
    labels: list[int]
    """The cluster of each point of the scatter."""


class Fit(BaseEvent, kw_only=True):
    """k-means: one k of a range has been fitted and scored. Higher scores are better."""

    step: Count
    k: int
    inertia: float
    calinski_harabasz: float | None
    bic: float | None
    silhouette: float | None


class Neighbour(msgspec.Struct, frozen=True):
    """Another process on a GPU. Its owner chose its `name`, so show it through `printable`."""

    pid: int
    user: str | None = None
    name: str | None = None
    memory: int | None = None


class Neighbours(BaseEvent, kw_only=True):
    """Lists the other processes on one of the run's GPUs, whenever one has come or gone."""

    step: Count
    device: str
    processes: list[Neighbour]


class Command(BaseEvent, kw_only=True):
    """The reply to the command with this `id`. If it is not `ok`, `reason` says why not."""

    id: str
    ok: bool
    step: Count
    reason: str


class Notice(BaseEvent, kw_only=True):
    """A message for the user."""

    text: str


class Ended(BaseEvent, kw_only=True):
    """The worker ended the run at `step`, in this `state`."""

    state: Ending
    reason: str
    step: Count = 0


Event = (
    Started
    | Step
    | Logged
    | Decision
    | Sample
    | Translations
    | Answers
    | Scatter
    | Clusters
    | Fit
    | Neighbours
    | Command
    | Notice
    | Ended
)
