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
from gputui.engine.k_choice import KChoice
from gputui.engine.run_spec import AnyRunSpec

Arrays = dict[str, NDArray[Any]]

WEIGHTS = "weights/"
"""The prefix of the arrays that are the model itself."""
CARRIED = "carried/"
"""The prefix of the state that batch rows carry from step to step. Without it they start afresh."""
ROLLED_BACK_TO = "rolled_back_to"
"""A key in a snapshot's state: a user restored this step's weights, to be scored as the best."""
ROLLED_BACK_ROUND = "rolled_back_round"
"""The key beside it, for the round that ended with those weights, or None."""


@dataclass(frozen=True)
class Snapshot:
    """All of a job's state: named arrays, and whatever else fits in JSON.

    It is written while the job goes on, so the job must never change these arrays in place.
    """

    arrays: Arrays
    state: dict[str, Any]
    frozen: frozenset[str] = frozenset()
    """The names of arrays that training leaves alone. They are stored again only if they change."""


def without_carried(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if not name.startswith(CARRIED)}


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """How far a job has got, as heartbeats and manifests store it."""

    step: int = 0
    total_steps: int | None = None
    epoch: int | None = None
    """The epoch under way, counted from 1."""
    total_epochs: int | None = None
    budget: float | None = None
    """`train.minutes`, in seconds. There is no `total_steps` until the run's pace is known."""
    budget_used: float | None = None
    parameters: int | None = None
    trained_parameters: int | None = None
    """How many of the model's parameters are trained, if some are frozen."""
    lr: float | None = None
    best_loss: float | None = None
    best_scores: dict[str, float | None] = {}
    """The best checkpoint's other validation metrics, such as `bleu`."""
    examples: int | None = None
    """The number of examples, such as sentence pairs, that are trained on."""
    inertia: float | None = None
    """k-means: the inertia of the best centroids, or of the latest before the first decision."""
    n_points: int | None = None
    k: int | None = None
    k_choice: KChoice | None = None
    """k-means with a range of k: the scores of each fit. `k` is then the one that is kept."""
    framework: str | None = None
    """Scripts: what it trains with, if an agent has seen that."""
    controls: dict[str, str] = {}
    """Scripts: for each way of steering, an empty string if it works now, or else why not."""
    lost_by_stop: str = ""
    """The work that a stop would lose now, in words. It is empty if a stop saves everything."""
    exit_code: int | None = None
    """Scripts: how the command ended. Death by a signal gives 128 plus the signal's number."""

    def has_reached(self, share: float, step: int | None = None) -> bool:
        """Whether the job's step, or this one, is at least that share of a known total."""
        step = self.step if step is None else step
        return bool(self.total_steps) and step >= round(share * (self.total_steps or 0), 3)


@dataclass(frozen=True)
class Phase:
    """Names what the job is doing now, with the fraction that is `done` if that is known."""

    name: str
    done: float | None = None


@dataclass(frozen=True)
class UserCall:
    """A call into the user's code. Once it has lasted a while, it is shown as the phase."""

    phase: str
    began: float
    """In seconds since 1970."""


@dataclass(frozen=True)
class SaveRequest:
    """Asks the worker for a checkpoint of the job as it is now."""

    kind: Literal["plain", "accepted", "rejected"] = "plain"
    label: str = ""
    best: bool = False
    """Whether it becomes the checkpoint that the job rolls back to."""
    epoch: int | None = None
    """The epoch that it ends, if it ends one."""
    repeats_best: bool = False
    """Whether its arrays are the best checkpoint's, which need no new copy in memory or on disk."""
    wait: bool = False
    """Whether the job must not go on until it is safe on disk."""


@dataclass(frozen=True)
class ModelSummary:
    """Describes a model for TensorBoard. A job yields it after a worker's first step."""

    graph: Callable[[], bytes] | None
    """Returns the training step as a serialised GraphDef. None if the job has no graph."""
    tokens: Mapping[str, Sequence[str]]
    """The token of each row of each embedding, by the embedding's name in a snapshot."""


@dataclass(frozen=True)
class PauseRequest:
    """Asks the worker to pause the run, as a user would, or to end a pause."""

    paused: bool = True
    reason: str = ""


JobRecord = Event | Phase | SaveRequest | ModelSummary | PauseRequest


class Job(Protocol):
    """The computation that a worker drives, one step at a time.

    The worker exhausts each iterator, and acts on each record before it asks for the next.
    """

    @property
    def progress(self) -> Progress: ...

    @property
    def finished(self) -> str | None:
        """The reason that the job has finished, or None while there is more to do."""

    @property
    def user_call(self) -> UserCall | None:
        """The call into the user's code that is under way. Another thread reads this."""
        return None

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        """Load saved state. `best` is None if it could not be read."""

    def configure(self, spec: AnyRunSpec, touched: Collection[str]) -> Iterator[JobRecord]:
        """Get ready to advance under `spec`. This is called at the start, and after each change.

        `touched` has the keys that a user set, even to the values that they already had.
        """

    def advance(self) -> Iterator[JobRecord]:
        """Take one step, and do whatever is due after it. Raises GputuiError to fail the run."""

    def drain(self) -> Iterator[JobRecord]:
        """Finish whatever is under way, and yield what has not been reported yet."""

    def snapshot(self) -> Snapshot: ...

    # The methods below matter to a job whose work goes on by itself, in other processes. A job that
    # works only while it is advanced inherits them.

    @property
    def cannot_resume(self) -> str:
        """Why the work that it has done would be lost by a stop and a resume, if it would be."""
        return ""

    def check_change(self, spec: AnyRunSpec, *, moving: bool) -> None:
        """Raise InputError if the job cannot take up `spec`, or move to other devices, just now."""
        return None

    def pause(self) -> Iterator[JobRecord]:
        """Hold the work. Raises InputError, with the reason, if that is not possible."""
        return iter(())

    def idle(self) -> Iterator[JobRecord]:
        """Do what must go on during a pause. This is called in place of `advance`."""
        yield Phase("paused")

    def resume(self) -> None:
        """Let the work go on after a pause."""
        return None

    def stop(self) -> Iterator[JobRecord]:
        """End the work in good order, before the last checkpoint. This may be called twice."""
        return iter(())

    def close(self) -> None:
        """End the work at once, as the worker ends or fails."""
        return None
