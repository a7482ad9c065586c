"""The interfaces that the training loop works through. None of them needs TensorFlow.

`TrainingJob` is built from a `TrainingTask`, which supplies the batches, and a `Mode`, which turns
them into weight updates. The TensorFlow modes also take an `Objective`: the model and its loss.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from gputui.engine.events import Event
from gputui.engine.jobs import Arrays, JobRecord
from gputui.engine.meter import Predictions, StepResult
from gputui.engine.run_spec import AnyRunSpec
from gputui.engine.target_reports import TargetReport
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.gate_metric import Directions

Tensor = Any

Batch = Any
"""A named tuple of arrays, with the rows on the first axis of each.

Its `weights` field is 1 for each real token and 0 for padding.
"""


class Batches(Protocol):
    """A sequence of batches, each built when it is indexed. A list will do."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> Batch: ...


class EvalSet(NamedTuple):
    """A held-out data set."""

    batches: Batches
    scores: Callable[[], Generator[JobRecord, None, dict[str, float]]] | None = None
    """Computes further metrics, such as BLEU, and returns them by name. It may yield progress."""


class TrainingTask(Protocol):
    """Supplies a run's training batches, held-out sets and samples."""

    @property
    def training_key(self) -> str:
        """A string that changes whenever the batches of `plan` change."""

    @property
    def validation_key(self) -> str:
        """A string that changes whenever validation losses stop being comparable."""

    @property
    def validation(self) -> EvalSet | None:
        """The set that the gate judges by. Without one, there is no gate."""

    @property
    def sets(self) -> Mapping[str, EvalSet]:
        """Named sets that are scored at each validation, but that the gate ignores."""

    @property
    def examples(self) -> int | None:
        """The number of training examples, or None if the data is one continuous stream."""

    def configure(self, spec: AnyRunSpec) -> None:
        """Applies the data and settings of `spec`, at the start and after each live change."""

    def plan(self, epoch: int) -> Batches:
        """Returns an epoch's batches, as a pure function of the data, seed and batch shape."""

    def sample(self, step: int) -> Event | None:
        """Generates output for a person to judge the model by. It must not affect training."""

    def warm_up_sampler(self) -> None:
        """Traces what `sample` needs, so that the first sample costs as much as later ones."""

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        """Maps each embedding's name in a checkpoint to the token of each of its rows."""


@dataclass(frozen=True, kw_only=True)
class StepRequest:
    """Asks a `Mode` for one training step, on the batch `plan[position]`."""

    plan: Batches
    position: int
    step: int
    """The number of steps taken before this one. It seeds dropout."""
    learning_rate: float
    clip_norm: float
    """The largest gradient norm, or 0 for no clipping."""
    lookahead: int = 0
    """How many later batches an asynchronous mode may start. Other modes ignore this."""
    next_learning_rate: float | None = None
    """Given if nothing but an error can come between this step and the next, so that a
    synchronous mode may start that one early."""
    after_forward: Callable[[float | None], None] | None = None
    """The mode calls this with the mean loss, before the update if it is synchronous."""


class Scorer(Protocol):
    """Computes, from a model's predictions, the results that are not sums over rows, such as AUC.

    It runs on the chief's CPU and is given each batch whole, however the towers divided it.
    """

    @property
    def directions(self) -> Directions:
        """The metrics that `scores` has returned."""

    def reset(self) -> None:
        """Forgets the batches that were added."""

    def add(self, predictions: Predictions) -> None:
        """Adds one batch of a set."""

    def scores(self) -> dict[str, float]:
        """Returns the metrics over the batches that were added."""

    def reports(self, max_classes: int) -> list[TargetReport]:
        """Returns each target's results over those batches."""

    def score_training(self, steps: Sequence[Predictions]) -> dict[str, float]:
        """Returns the metrics over some training steps. It is not called in the midst of a set."""


class Mode(Protocol):
    """Owns the weights and the optimiser, and turns batches into weight updates."""

    scorer: Scorer | None = None
    """`score` resets this, and adds each batch to it."""

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics that `train` and `score` report beside the loss."""

    @property
    def has_in_flight(self) -> bool:
        """Whether later batches have been started.

        While this is True, the loop does not call `score`, `save` or `load`.
        """

    def configure(self, config: TrainingConfig) -> None:
        """Applies the settings that may change during a run."""

    def train(self, request: StepRequest) -> StepResult:
        """Takes one step. A non-finite loss or gradient goes in the result's `error`."""

    def score(self, batches: Batches) -> Iterator[tuple[float, ...]]:
        """Yields (summed loss, real tokens, *summed metrics) for each batch, without training."""

    def sync_weights(self) -> None:
        """Copies the latest weights into the task's model, if the mode trains a separate copy."""

    def graph(self) -> bytes:
        """Returns the step as a serialised GraphDef, for TensorBoard, once one has been taken."""

    def save(self) -> Arrays:
        """Copies the weights, optimiser slots and carried state, for any number of towers.

        Later steps must leave the arrays as they are, since another thread writes them to disk.
        """

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        """Restores what `save` returned. If `carried` is False, rows start from a blank state."""


class Objective(Protocol):
    """A Keras model and its loss: all that the TensorFlow modes know about a task.

    If it has a `prepare_batch(batch)`, that is applied to each whole batch before it is split.
    """

    model: Any
    """A built Keras layer."""
    padded: bool
    """Whether batches contain padding."""
    dynamic_axes: int
    """How many of a batch's leading axes may differ in size from one batch to the next."""
    metrics: tuple[str, ...]
    """The names of the metrics that `loss` returns beside the loss."""

    def blank_state(self, rows: int) -> list[Any]:
        """Returns the recurrent state of rows before their first batch: zeros, or none."""

    def loss(
        self, batch: Batch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns each row's loss, summed over its real tokens, and the next batch's state.

        With metrics, the first tensor is [rows, 1 + metrics] and holds their sums too. Only its
        sum over the rows is used, so it may be that sum already.
        """


@runtime_checkable
class ScoredObjective(Protocol):
    """An `Objective` that also has a `Scorer`."""

    scorer: Scorer

    def loss_and_predictions(
        self, batch: Batch, state: Sequence[Tensor], training: bool, scoring: bool
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Returns what `loss` does, and the scorer's `Predictions`.

        Unless `scoring`, those may cover only some of the rows, or be an empty list.
        """


def scorer_of(objective: Objective) -> Scorer | None:
    return objective.scorer if isinstance(objective, ScoredObjective) else None
