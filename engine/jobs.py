"""The contract between the worker and a job.

A job computes, and yields plain records. The worker journals them, writes the checkpoints and
answers commands. So a job knows nothing of run folders, and the worker nothing of TensorFlow.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import msgspec
from numpy.typing import NDArray

from gputui.engine.events import Event
from gputui.engine.run_spec import AnyRunSpec

Arrays = dict[str, NDArray[Any]]

WEIGHTS = "weights/"
"""The prefix of the arrays that are the model itself."""
CARRIED = "carried/"
"""The prefix of what rows carry from one step to the next. Zeros are a fresh start."""
ROLLED_BACK_TO = "rolled_back_to"
"""In a snapshot's state: a user has put this step's weights in place, to be scored as the best."""


@dataclass(frozen=True)
class Snapshot:
    """All of a job's state: named arrays, and whatever else fits in JSON."""

    arrays: Arrays
    state: dict[str, Any]


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    step: int = 0
    total_steps: int | None = None
    epoch: int | None = None
    """The one under way, from 1."""
    total_epochs: int | None = None
    lr: float | None = None
    best_loss: float | None = None
    best_scores: dict[str, float | None] = {}
    """The best checkpoint's other validation figures, such as `bleu`."""
    examples: int | None = None
    """The pairs, or the frames, that are trained on."""
    inertia: float | None = None
    """k-means: of the best centroids so far; before any round is judged, of the latest."""
    n_points: int | None = None
    k: int | None = None


@dataclass(frozen=True)
class Phase:
    """What the job does from now on, with the share of it done where that is known."""

    name: str
    done: float | None = None


@dataclass(frozen=True)
class SaveRequest:
    """Asks for a checkpoint of the job as it is now."""

    kind: Literal["plain", "accepted", "rejected"] = "plain"
    label: str = ""
    best: bool = False
    """It becomes the checkpoint that the job rolls back to."""
    epoch: int | None = None
    """The epoch that it ends, if it ends one."""


@dataclass(frozen=True)
class ModelSummary:
    """What a model is made of, for TensorBoard. It comes after a worker's first step."""

    graph: Callable[[], bytes] | None
    """Gives the training step as a serialised GraphDef, if the job has one."""
    tokens: Mapping[str, Sequence[str]]
    """For each array that is an embedding, by its name in a snapshot: the token of each row."""


JobRecord = Event | Phase | SaveRequest | ModelSummary


class Job(Protocol):
    """The worker takes each iterator to its end, and acts on each record before the next."""

    @property
    def progress(self) -> Progress: ...

    @property
    def finished(self) -> str | None:
        """Why there is no more to do, once that is so."""

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        """Take up saved state. `best` is None where it could not be read."""

    def configure(self, spec: AnyRunSpec, touched: Collection[str]) -> Iterator[JobRecord]:
        """Get ready to advance under `spec`: at the start, and after each live change.

        `touched` has the keys that a user set, even if to the values they had.
        """

    def advance(self) -> Iterator[JobRecord]:
        """Take one step, and whatever falls due after it. Raises GputuiError to fail the run."""

    def drain(self) -> Iterator[JobRecord]:
        """Finish whatever is under way, and yield what has not been reported yet."""

    def snapshot(self) -> Snapshot: ...
