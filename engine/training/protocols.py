"""Two of training's three axes. A new task or mode is a file that fits one of these."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from gputui.engine.events import Event
from gputui.engine.jobs import Arrays, Record, RunSpec
from gputui.engine.meter import Measured
from gputui.engine.training.config import TrainingConfig

Tensor = Any

Batch = Any
"""A named tuple of arrays with the rows on their first axis. `weights` counts its real tokens."""


class Batches(Protocol):
    """Batches in order, each made when it is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> Batch: ...


class EvalSet(NamedTuple):
    """Data that is held out."""

    batches: Batches
    scores: Callable[[], Generator[Record, None, dict[str, float]]] | None = None
    """Works out the figures other than the loss, by name."""


class Objective(Protocol):
    """A model and its loss: all that a mode needs to know."""

    model: Any
    """A built Keras layer."""
    padded: bool
    """Its batches hold padding."""
    free_axes: int
    """How many of a batch's first axes differ in size from one batch to the next."""
    metrics: tuple[str, ...]
    """The names of the figures that it gives beside the loss."""

    def blank_state(self, rows: int) -> list[Any]:
        """What each row carries before its first batch: float32 arrays, perhaps none."""

    def loss(
        self, batch: Batch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Each row's loss, summed over its real tokens, and the state to carry on.

        With metrics, the first is [rows, 1 + metrics], and has their sums too.
        """


class TrainingTask(Protocol):
    """What is learned, and from which batches."""

    @property
    def training_key(self) -> str:
        """Changes whenever the plans do."""

    @property
    def validation_key(self) -> str:
        """Changes whenever validation losses stop being comparable."""

    @property
    def validation(self) -> EvalSet | None: ...

    @property
    def sets(self) -> Mapping[str, EvalSet]:
        """Scored along with the validation data, and never judged."""

    @property
    def examples(self) -> int | None:
        """How many there are to train on, where the data comes in examples."""

    def configure(self, spec: RunSpec) -> None:
        """Take up changed data or settings."""

    def plan(self, epoch: int) -> Batches:
        """An epoch's batches: a pure function of the data, the seed and the batch shape."""

    def sample(self, step: int) -> Event | None:
        """Something for a person to judge the model by. It must not disturb training."""

    def warm_up_sampler(self) -> None:
        """Trace what `sample` needs, so that the first one shows what later ones will cost."""

    def tokens(self) -> Mapping[str, Sequence[str]]:
        """For each embedding, by its name in a snapshot: the token of each row."""


class Mode(Protocol):
    """How towers turn batches into weight updates."""

    @property
    def metrics(self) -> tuple[str, ...]: ...

    @property
    def has_in_flight(self) -> bool:
        """Later batches have been begun. Until they are finished, it can only train and show."""

    def configure(self, config: TrainingConfig) -> None:
        """Take up live settings."""

    def train(
        self,
        plan: Batches,
        position: int,
        step: int,
        rate: float,
        clip_norm: float,
        midway: Callable[[float | None], None] | None = None,
        reach: int = 0,
    ) -> Measured:
        """Update the weights from `plan[position]`, and perhaps begin up to `reach` more batches.

        `midway` is told the loss, before the weights move if they wait for it.
        """

    def sync_weights(self) -> None:
        """Copy the latest weights into the objective's model, if batches are in flight."""

    def score(self, batches: Batches) -> Iterator[tuple[float, ...]]:
        """Each batch's summed loss, real tokens and summed metrics. Training is not touched."""

    def graph(self) -> bytes:
        """The step, once one has been taken, as a serialised GraphDef."""

    def save(self) -> Arrays:
        """Weights, optimiser slots and carried state, in a form for any number of towers."""

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        """Take up what `save` gave. Without `carried`, every row starts from a blank state."""
