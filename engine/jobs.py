"""The contract between the worker and a job.

A job computes, and yields plain records. The worker journals them, writes the checkpoints and
answers commands. So a job knows nothing of run folders, and the worker nothing of TensorFlow.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Protocol, Self

import msgspec
from msgspec.structs import force_setattr
from numpy.typing import NDArray
from typing_extensions import TypeVar

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.config.combined import with_all_keys
from gputui.engine.config.schema import Config
from gputui.engine.devices.device import Device
from gputui.engine.events import Event
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.io.user_code import Code

if TYPE_CHECKING:
    from gputui.engine.tasks.spec import AnyTask

Arrays = dict[str, NDArray[Any]]

WEIGHTS = "weights/"
"""The prefix of the arrays that are the model itself."""
CENTROIDS = WEIGHTS + "centroids"
CARRIED = "carried/"
"""The prefix of what rows carry from one step to the next. Zeros are a fresh start."""
ROLLED_BACK_TO = "rolled_back_to"
"""In a snapshot's state: a user has put this step's weights in place, to be scored as the best."""


class TaskData(Protocol):
    """A task's record of its prepared data. General code stores it, and never looks inside."""

    __struct_config__: ClassVar[msgspec.structs.StructConfig]

    @property
    def stored(self) -> Sequence[StoredFile]:
        """The files in the cache that it refers to, which a run keeps links to."""

    def reread(self, config: Any, on_progress: OnProgress) -> Self:
        """Read the user's files again, as they are now."""


class _TaskTag(msgspec.Struct):
    task: str


def decode_task_data(stored: Any) -> TaskData:
    """Turn a record that was read as plain JSON into the type of the task that it names."""
    task = tasks.get(msgspec.convert(stored, _TaskTag).task)
    data: TaskData = msgspec.convert(stored, task.data_type)
    return data


_Config = TypeVar("_Config", bound=Config, default=Config, covariant=True)
_Data = TypeVar("_Data", bound=TaskData, default=TaskData, covariant=True)


class RunSpec(msgspec.Struct, Generic[_Config, _Data], frozen=True):
    """What a run computes: its config, its data and the user's code, but not its devices."""

    config: _Config
    data: _Data
    code: Code = {}
    """The source of the user's model and hooks."""
    initial: StoredFile | None = None
    """The weights of `model.init_from`."""

    def __post_init__(self) -> None:
        # When this is read from JSON, the types of both depend on the task that the data names.
        if not isinstance(self.config, Config):
            force_setattr(self, "data", decode_task_data(self.data))
            config_type = with_all_keys(self.task.config_type)
            force_setattr(self, "config", msgspec.convert(self.config, config_type))

    @property
    def task(self) -> "AnyTask":
        return tasks.get(str(self.data.__struct_config__.tag))

    @property
    def stored(self) -> list[StoredFile]:
        """All the files in the cache that the run needs."""
        return [*self.data.stored, *([self.initial] if self.initial else [])]

    def revise(
        self, values: keys.Values, data: TaskData | None = None, code: Code | None = None
    ) -> Self:
        """Return the spec after a change. Raises InputError if any part of it is refused."""
        config = keys.revise(self.config, values)
        keys.refuse_unused(values, self.task)
        code = self.code if code is None else code
        return msgspec.structs.replace(self, config=config, data=data or self.data, code=code)

    def check(self, devices: Sequence[Device]) -> None:
        """Raise InputError if the run cannot work on these devices."""
        self.task.check(self, devices)


AnyRunSpec = RunSpec[Any, Any]
"""The spec of a run of any task. A stored struct must declare its field with this type."""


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
class Save:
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


Record = Event | Phase | Save | ModelSummary


class Job(Protocol):
    """The worker takes each iterator to its end, and acts on each record before the next."""

    @property
    def progress(self) -> Progress: ...

    @property
    def finished(self) -> str | None:
        """Why there is no more to do, once that is so."""

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        """Take up saved state. `best` is None where it could not be read."""

    def configure(self, spec: AnyRunSpec, touched: Collection[str]) -> Iterator[Record]:
        """Get ready to advance under `spec`: at the start, and after each live change.

        `touched` has the keys that a user set, even if to the values they had.
        """

    def advance(self) -> Iterator[Record]:
        """Take one step, and whatever falls due after it. Raises GputuiError to fail the run."""

    def drain(self) -> Iterator[Record]:
        """Finish whatever is under way, and yield what has not been reported yet."""

    def snapshot(self) -> Snapshot: ...
