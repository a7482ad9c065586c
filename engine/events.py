"""The events of a run. Jobs make them, the journal stamps and stores them, viewers read them.

A number that does not apply or is not finite is stored as null, and read back as None.
"""

from typing import Annotated, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
"""One that fits a history's arrays."""
Ending = Literal["done", "stopped", "failed"]


class BaseEvent(msgspec.Struct, tag_field="event", tag=str.lower, kw_only=True):
    """`seq` counts a run's events from 1, and `time` is in seconds since 1970."""

    seq: Count = 0
    time: float = 0.0


class Started(BaseEvent, kw_only=True):
    """A worker took the run up at `step`. What was recorded beyond that step is abandoned."""

    format: int
    step: Count
    host: str = ""
    devices: list[str] = []


class Tower(msgspec.Struct, kw_only=True):
    """One tower's figures, over the steps of one `Step` event."""

    device: str
    loss: float | None = None
    rate: float | None = None
    rows: tuple[int, int] | None = None
    """Its share of the global batch: the first row, and one past the last."""
    busy: float | None = None
    """The share of wall time that it computed. It waited for the rest."""
    memory: int | None = None
    """Bytes in use on its card, or by the whole worker for a CPU tower."""
    memory_total: int | None = None
    temperature: float | None = None
    tokens: Count | None = None
    """The real tokens that it was given."""
    padded: int | None = None
    """The places that those filled, padding included."""
    updates: int | None = None
    """Downpour: those of its updates that have been applied since this worker started."""
    staleness: float | None = None
    """Downpour: how many others' updates came between its weights and its own, on average."""
    trouble: Literal["failed", "timed out"] | None = None
    """Downpour: why it has been given no more work."""


class BatchSlice(msgspec.Struct, frozen=True, kw_only=True):
    """Where to find one tower's part of a batch again."""

    tower: int
    rows: tuple[int, int]
    epoch: int
    """From 1."""
    position: int
    """Among the epoch's batches, from 0."""
    plan: int
    """A checksum of the data and of the settings that the batches follow from."""


class Step(BaseEvent, kw_only=True):
    """The steps since the last such event, up to and including `step`."""

    step: Count
    loss: float | None
    lr: float | None
    rate: float | None
    towers: list[Tower]
    worst_loss: float | None = None
    worst_step: int | None = None
    worst_rows: BatchSlice | None = None
    """The part of that step's batch with the highest loss."""
    worst_staleness: Count | None = None
    epoch: int | None = None
    tokens: Count | None = None
    """Trained on since the run began."""
    seconds: float | None = None
    """Spent in steps since the run began: no start-up, validation or pauses."""
    inertia: float | None = None
    """k-means: the summed squared distance, of which `loss` is the mean."""
    metrics: dict[str, float | None] = {}
    """The model's other figures on the training batches, such as `accuracy`."""


class Logged(BaseEvent, kw_only=True):
    """Figures that hooks logged: the mean of each since the last such event."""

    step: Count
    metrics: dict[str, float | None]


class Decision(BaseEvent, kw_only=True):
    """What the gate made of a round. `lr` is the rate from here on."""

    step: Count
    accepted: bool
    valid_loss: float | None
    best_loss: float | None
    lr: float | None
    reason: str
    round: int = 0
    train_loss: float | None = None
    metric: str = "loss"
    """What the round was judged on. `best_loss` is the loss of the round that was best by it."""
    scores: dict[str, float | None] = {}
    """Other figures on the validation data, such as `bleu` and `chrf`."""
    best_score: float | None = None
    """The best round's `metric`, unless that is the loss."""
    sets: dict[str, dict[str, float | None]] = {}
    """The `loss` and the other figures on each named set."""
    inertia: float | None = None
    """k-means: at the round's end. `valid_loss` and `best_loss` are means over the points."""
    breath: int | None = None
    """k-means: how many centroids the round added and took away. Round 0, plain Lloyd, has 0."""


class Sample(BaseEvent, kw_only=True):
    """Text that the model wrote. It may hold any character: show it through `printable`."""

    step: Count
    text: str


class Example(msgspec.Struct):
    source: str
    reference: str
    translation: str


class Translations(BaseEvent, kw_only=True):
    """The same few validation sentences, as the model translates them now. It is users' text."""

    step: Count
    examples: list[Example]


class Scatter(BaseEvent, kw_only=True):
    """k-means: a fixed sample of the points, on a plane. Each worker writes it once."""

    points: list[tuple[float, float]]
    axes: tuple[str, str]
    """Column names, or what the points were projected on. One-dimensional points have y = 0."""


class Clusters(BaseEvent, kw_only=True):
    """k-means: where the centroids are now, on the scatter's plane."""

    step: Count
    centroids: list[tuple[float, float]]
    """The first 1,024 at most, as is `sizes`."""
    sizes: list[float]
    """The points in each cluster."""
    labels: list[int]
    """The cluster of each point of the scatter."""


class Neighbour(msgspec.Struct, frozen=True):
    """Another process on a card. Its owner chose its name: show it through `printable`."""

    pid: int
    user: str | None = None
    name: str | None = None
    memory: int | None = None


class Neighbours(BaseEvent, kw_only=True):
    """The other processes on one of the run's cards, whenever one has come or gone."""

    step: Count
    device: str
    processes: list[Neighbour]


class Command(BaseEvent, kw_only=True):
    """The worker's answer to a command."""

    id: str
    ok: bool
    step: Count
    reason: str


class Notice(BaseEvent, kw_only=True):
    text: str


class Ended(BaseEvent, kw_only=True):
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
    | Scatter
    | Clusters
    | Neighbours
    | Command
    | Notice
    | Ended
)
