"""`TaskSpec`: all that general code asks of a task, from preparing its data to building its job."""

from __future__ import annotations

import glob
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.config.schema import Config
from gputui.engine.devices.compatibility import GpuLibrary
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import BatchSlice, Decision, Event
from gputui.engine.files import text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.excerpts import ExcerptsAndNotices
from gputui.engine.io.report import DataReport
from gputui.engine.io.user_code import Code
from gputui.engine.jobs import Arrays, Job, Phase, Progress, SaveRequest, Snapshot
from gputui.engine.run_spec import RunSpec, TaskData
from gputui.engine.tasks.questions import TaskQuestions
from gputui.engine.tasks.traits import Feature, TaskTraits

if TYPE_CHECKING:
    from gputui.engine.multihost.hosts import Hosts
    from gputui.engine.multihost.messages import Welcome, WorkRequest
    from gputui.engine.queries import CompileInfo, Tried
    from gputui.engine.runs.checkpoints import Checkpoint, Manifest
    from gputui.engine.runs.folder import RunFolder
    from gputui.engine.runs.inbox import GateOverride
    from gputui.engine.runs.rollback import RollbackRates

_Config = TypeVar("_Config", bound=Config)
_Data = TypeVar("_Data", bound=TaskData)


class JobContext(NamedTuple):
    """What a worker gives a task to build a job with."""

    devices: Sequence[Device]
    """The devices of this host."""
    folder: RunFolder
    step: int
    """The step that the worker has announced as its first."""
    checkpoint: Snapshot | None
    """The state that the job will be restored to, unless this is the run's first start."""
    held_descriptors: Sequence[int]
    """The run's lock and its claims on devices. They last while any process has them open."""
    on_phase: Callable[[Phase], None]
    """Shows what a slow start is doing."""
    hosts: Hosts | None = None
    """The other hosts, if the run has any."""

    @property
    def data_folder(self) -> Path:
        """The run's own copy of its prepared data."""
        return self.folder.data


class ForkedData(NamedTuple, Generic[_Data]):
    """The data of a fork, and how the parent's checkpoints are made to fit it."""

    data: _Data
    convert_arrays: Callable[[Arrays], Arrays] = lambda arrays: arrays
    notices: Sequence[str] = ()


class RevisedCheckpoint(NamedTuple):
    """A checkpoint that a task has changed with no job, and what to report of it."""

    request: SaveRequest
    snapshot: Snapshot
    progress: Progress
    events: Sequence[Event]
    summary: str
    """What the change has led to, for its reply."""
    end_reason: str
    """The reason that the run's status gives from now on, if the run is done."""


class TaskSpec(ABC, Generic[_Config, _Data]):
    """A kind of run. A task subclasses this, and its `spec` module has one instance as `TASK`.

    Clients import it, so it imports a framework only inside the methods that a worker calls.
    The abstract methods are enough to start, queue, steer, resume and show a run.
    """

    traits: TaskTraits
    config_type: type[_Config]
    """Declares the task's config keys."""
    data_type: type[_Data]
    """The struct that describes its prepared data. Its tag `task` is the task's name."""
    input_keys: tuple[str, ...]
    """The keys that name the files to learn from. An unnamed run is named after the first file."""
    input_noun: str = "data"
    """What those files hold, as in "give one kind of data: a corpus, or rows"."""
    command: str = "train"
    """The command that starts it."""
    command_keys: tuple[str, ...] = ()
    """The keys that hold words of a user's command, in which a sweep replaces `{KEY}`."""
    revisable_keys: frozenset[str] = frozenset()
    """The keys that `revise_checkpoint` applies at once to a run that has no worker."""
    query_keys: frozenset[str] = frozenset()
    """The keys that only questions use, so that a change to them needs no worker."""
    gpu_library: GpuLibrary | None = None
    """What it computes with on a card. A card that this library cannot use is refused."""
    questions: TaskQuestions = TaskQuestions()
    """How its checkpoints are put to use."""
    refusals: ClassVar[Mapping[Feature, str]] = MappingProxyType({})
    """Why it lacks a feature, where the usual message would not help. `{run}` is the run's name."""

    @property
    def name(self) -> str:
        """The name that `status` shows, and that run folders store."""
        return str(self.data_type.__struct_config__.tag)

    def require(self, feature: Feature, run_name: str = "this") -> None:
        """Raise InputError, with the reason, unless the task has this feature."""
        if feature in self.traits.features:
            return
        if feature in self.refusals:
            raise InputError(self.refusals[feature].format(run=run_name))
        able = next(task for task in tasks.every() if feature in task.traits.features)
        if feature == "rebuild_vocabulary":
            raise InputError(f"only a {able.traits.title} run has a vocabulary to rebuild")
        raise InputError(
            f"that needs a {able.traits.title} run, and {run_name} is a {self.traits.title} run"
        )

    def require_weights(self, run_name: str) -> None:
        """Raise InputError unless the run's own checkpoints hold its weights."""
        if self.traits.own_checkpoints:
            raise InputError(
                f"{run_name} is a {self.traits.title} run, "
                "whose weights are in checkpoints of its own"
            )

    # Making a run. These run in the client, before the run's folder exists.

    def is_selected_by(self, values: Values) -> bool:
        """Whether a user's settings ask for this task."""
        return any(map(values.get, self.input_keys))

    def takes_precedence(self, values: Values) -> bool:
        """Whether these settings ask for this task, though its files would select another too."""
        return False

    def check_request(self, values: Values) -> None:
        """Raise InputError if a setting that has no default is missing."""

    def wants_cpu(self, values: Values) -> bool:
        """Whether these settings mean the same as `--cpu`."""
        return False

    @abstractmethod
    def prepare(
        self, values: Values, devices: Sequence[Device], on_progress: OnProgress
    ) -> RunSpec[_Config, _Data]:
        """Read the user's files into the cache, and size the settings that `values` leaves open."""

    def check(self, spec: RunSpec[_Config, _Data], devices: Sequence[Device]) -> None:
        """Raise InputError if the run cannot work on these devices. Every change is checked too."""

    def check_yielding(self, config: _Config) -> list[str]:
        """Raise InputError if the run cannot resume, or return a warning if that is in doubt."""
        return []

    def check_elastic(self, config: _Config) -> None:
        """Raise InputError unless the run is the same experiment when its towers change."""

    def default_name(self, config: _Config) -> str:
        """Name a run after its first file or pattern, or after its task if it reads no file."""
        values = keys.flatten(config)
        inputs = [text for key in self.input_keys for text in values[key]]
        if not inputs:
            return self.name
        path = text_to_path(inputs[0]).resolve()
        if path.is_relative_to("/proc"):  # such as /proc/12/fd/pipe:[34]
            return "pipe"
        while glob.has_magic(str(path)) and not path.exists():  # a pattern stands for its folder
            path = path.parent
        stem = path.name.lstrip(".").partition(".")[0]
        return path.parent.name if stem == "input" else stem

    def report_on_data(
        self, report: DataReport, spec: RunSpec[_Config, _Data], towers: int
    ) -> None:
        """Add the data's sizes and likely mistakes to the report of `gputui check`."""

    def report_on_memory(
        self, report: DataReport, spec: RunSpec[_Config, _Data], devices: Sequence[Device]
    ) -> None:
        """Add the memory that the run would need on these devices, if that can be estimated."""

    def record_code(self, config: _Config, before: Code | None = None) -> Code:
        """Read the user's source files that `config` names. A deleted one stays as `before`."""
        return {}

    def check_code(
        self, spec: RunSpec[_Config, _Data], devices: Sequence[Device], overridden: bool | None
    ) -> CompileInfo | None:
        """Run the user's code as a start would, short of a step. The query process calls this."""
        return None

    def has_own_model(self, config: _Config) -> bool:
        """Whether the model is the user's, so that a new run needs the answer of `check_code`."""
        return False

    def overrides_optimizer(self, values: Values) -> bool:
        """Whether these settings replace any optimiser that such a model comes with."""
        return False

    def data_settings(self, config: _Config, info: CompileInfo) -> Values:
        """Return any further settings with which the model needs its data to be prepared."""
        return {}

    def adopt(self, config: _Config, info: CompileInfo, given: Values) -> tuple[_Config, list[str]]:
        """Return the config with the model's own choices as its defaults, and notices of them."""
        return config, []

    # Running it. These run in the worker.

    @abstractmethod
    def describe_model(self, config: _Config, devices: Sequence[Device]) -> tuple[str, str]:
        """Return the `model` and the `mode` that the run's status shows."""

    def describe_command(self, config: _Config) -> str:
        """Return the `command` that the run's status shows, if it runs one of the user's."""
        return ""

    def throughput_unit(self, config: _Config) -> str:
        """Return the unit of this run's throughput, if it is not the one in `traits`."""
        return ""

    @abstractmethod
    def build_job(self, spec: RunSpec[_Config, _Data], context: JobContext) -> Job:
        """Load the framework, and build the job that the worker will advance."""

    def can_resume_from(self, config: _Config, state: Mapping[str, Any]) -> bool:
        """Whether a resume from a checkpoint with this state keeps any of the work done."""
        return True

    # Sweeping it.

    def reported_metrics(self, spec: RunSpec[_Config, _Data]) -> list[str] | None:
        """Return the names of the figures that the run will report, or None if they are unknown."""
        return None

    def find_metric(self, objective: str, reported: Collection[str]) -> str | None:
        """Return the reported figure that a sweep's objective means. Validation comes first."""
        meant = (f"val_{objective.removeprefix('valid_')}", objective)
        return next((name for name in meant if name in reported), None)

    def split_follows_seed(self, config: _Config) -> bool:
        """Whether `seed` chooses the data that is held out."""
        return False

    def data_for_trial(self, prepared: _Data, first: _Data) -> _Data:
        """Return a trial's data record, given the one from when its sweep was made."""
        return prepared

    # Changing it.

    def revise_code(self, spec: RunSpec[_Config, _Data], config: _Config) -> Code:
        """Return the recorded code for a new config, having read only the files that it adds."""
        return spec.code

    def revise_checkpoint(
        self, spec: RunSpec[_Config, _Data], latest: Snapshot, progress: Progress
    ) -> RevisedCheckpoint | None:
        """Apply `spec`'s `revisable_keys` to a checkpoint, or return None if that needs a job."""
        return None

    def check_new_values(self, spec: RunSpec[_Config, _Data], names: Collection[str]) -> None:
        """Raise InputError if these keys, which a user has just set, name files that do not fit."""

    def check_rollback(self, present: RunSpec[_Config, _Data], past: Manifest) -> None:
        """Raise InputError if the arrays of the `past` checkpoint no longer suit the run."""

    def round_of(self, checkpoint: Checkpoint) -> int | None:
        """Return the round that ended with this checkpoint's weights, if that is known."""
        return None

    def rollback_rates(
        self,
        config: _Config,
        now: Progress,
        *,
        latest: Checkpoint,
        target: Checkpoint,
        lr_is_new: bool,
    ) -> RollbackRates | None:
        """Return the learning rates that may follow a rollback to `target`, if the task has any.

        `lr_is_new` says that the user has set the learning rate since the `latest` checkpoint.
        """
        return None

    def schedule_warning(self, config: _Config, now: Progress) -> str | None:
        """Return a warning if the learning rate's decay does not end at the limit in `config`."""
        return None

    def fork_data(
        self,
        parent: RunSpec[_Config, _Data],
        parent_data_folder: Path,
        config: _Config,
        *,
        rebuild_vocabulary: bool,
        on_progress: OnProgress,
    ) -> ForkedData[_Data]:
        """Return the data for a fork that has this config."""
        if config.data == parent.config.data:
            return ForkedData(parent.data)
        return ForkedData(parent.data.reread(config, on_progress))

    # Optional features. Each method is called only if `traits.features` has the one that it names.

    def accept_round(
        self, override: GateOverride, present: Manifest, rejected: Manifest
    ) -> tuple[dict[str, Any], Progress, Decision]:
        """`accept`: return the job's state and progress with a rejected round as the best."""
        raise NotImplementedError

    def batch_checksum(self, spec: RunSpec[_Config, _Data]) -> int:
        """`worst_batch`: return the `BatchSlice.plan` of the batches that this spec gives."""
        raise NotImplementedError

    def batch_excerpts(
        self, spec: RunSpec[_Config, _Data], data_folder: Path, batch_slice: BatchSlice
    ) -> ExcerptsAndNotices:
        """`worst_batch`: trace some rows of a batch back to the user's files."""
        raise NotImplementedError

    def take_trial_step(
        self, spec: RunSpec[_Config, _Data], devices: Sequence[Device], notices: list[str]
    ) -> Tried:
        """`trial_step`: take one step with no run, in the query process, and measure it."""
        raise NotImplementedError

    def follow(self, welcome: Welcome, rank: int) -> Callable[[WorkRequest, Arrays], Arrays] | None:
        """`multihost`: set a follower up, and return its handler of the chief's work, if any."""
        raise NotImplementedError


AnyTask = TaskSpec[Any, Any]
