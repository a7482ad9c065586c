"""The contract between the worker and a job.

A job computes, and yields plain records. The worker journals them, writes the checkpoints and
answers commands. So a job knows nothing of run folders, and the worker nothing of TensorFlow.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import msgspec
import psutil
from numpy.typing import NDArray

from gputui.engine.config import keys
from gputui.engine.config.schema import Config
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Event
from gputui.engine.io.cache import StoredFile
from gputui.engine.io.user_code import Code
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.kmeans.data import PointSet
from gputui.engine.tasks.lm.data import Texts
from gputui.engine.tasks.translation.data import Bitext
from gputui.engine.text import format_bytes
from gputui.engine.training import footprint

Arrays = dict[str, NDArray[Any]]

WEIGHTS = "weights/"
"""The prefix of the arrays that are the model itself."""
CENTROIDS = WEIGHTS + "centroids"
CARRIED = "carried/"
"""The prefix of what rows carry from one step to the next. Zeros are a fresh start."""
ROLLED_BACK_TO = "rolled_back_to"
"""In a snapshot's state: a user has put this step's weights in place, to be scored as the best."""

KERAS_FILES = (".weights.h5", ".keras")
"""Files of weights that only Keras can match to a model."""

Data = Texts | Bitext | FrameSet | PointSet
_Kind = TypeVar("_Kind", Texts, Bitext, FrameSet, PointSet)
_TASKS: dict[type, keys.Task] = {
    Texts: "lm",
    Bitext: "translation",
    FrameSet: "frames",
    PointSet: "kmeans",
}


class RunSpec(msgspec.Struct, frozen=True):
    """What a run computes. Its devices are not part of it."""

    config: Config
    data: Data
    code: Code = {}
    """The user's model and hooks."""
    initial: StoredFile | None = None
    """The weights of `model.init_from`."""

    @property
    def task(self) -> keys.Task:
        return _TASKS[type(self.data)]

    @property
    def stored(self) -> list[StoredFile]:
        return [*self.data.stored, *([self.initial] if self.initial else [])]

    @property
    def parameters(self) -> int | None:
        """Of a built-in model. Only running a user's code would tell those of theirs."""
        data, model = self.data, self.config.model
        if model.own or isinstance(data, PointSet):
            return None
        if isinstance(data, Bitext):
            return footprint.translator(model, data.source_size, data.target_size)
        if isinstance(data, FrameSet):
            return footprint.frames_model(model, math.prod(data.shape), data.outputs)
        return footprint.language_model(model)

    def data_as(self, kind: type[_Kind]) -> _Kind:
        assert isinstance(self.data, kind), f"not the data of a {self.task} run"
        return self.data

    def revise(
        self, values: keys.Values, data: Data | None = None, code: Code | None = None
    ) -> "RunSpec":
        """The setup after a change. Raises InputError if any part of the change is refused."""
        config = keys.revise(self.config, values)
        keys.refuse_others(values, self.task)
        return RunSpec(config, data or self.data, self.code if code is None else code, self.initial)

    def check(self, devices: Sequence[Device]) -> None:
        """Refuse a setup that cannot run on these devices."""
        self.data.check(self.config, len(devices))
        self._check_choices()
        self._check_room(devices)
        data = self.config.data
        validated = self.config.valid.fraction or data.valid or data.valid_source
        if data.sets and not validated:
            raise InputError("data.sets are scored along with validation, and this run has none")
        if self.config.gate.metric != "loss" and not validated:
            raise InputError("gate.metric is measured in validation, and this run has none")
        backend = self.config.kmeans.backend
        if any(backend == {"cpu": "cuda", "gpu": "cpu"}[device.kind] for device in devices):
            advice = "no GPU is visible, or --cpu was given" if backend == "cuda" else "add --cpu"
            raise InputError(
                f"kmeans.backend is {backend}, but tower 0 is {devices[0].label}: {advice}"
            )

    def _check_room(self, devices: Sequence[Device]) -> None:
        """Refuse a model that no batch is small enough for."""
        if not (parameters := self.parameters):
            return
        each = footprint.on_a_tower(self.config, parameters)
        rooms = [(device.label, each, device.memory) for device in devices if device.kind == "gpu"]
        if own := sum(device.kind == "cpu" and not device.host for device in devices):
            memory = psutil.virtual_memory().total + psutil.swap_memory().total
            rooms.append(("this machine", each * own, memory))
        for where, needed, there in rooms:
            if there and needed > there:
                raise InputError(
                    f"the model cannot fit: its {parameters:,} parameters need "
                    f"{format_bytes(needed)} "
                    f"to train, whatever the batch, and {where} has {format_bytes(there)}. "
                    "Lower model.width or model.layers"
                )

    def _check_choices(self) -> None:
        """Not every model and metric suits every task."""
        data, config, what = self.data, self.config, keys.TASK_NAMES[self.task]
        models, metrics = ["mlstm", "lstm", "gru", "transformer"], ["loss"]
        if isinstance(data, Bitext):
            models, metrics = models[1:], ["loss", "bleu", "chrf", "ter"]
        elif isinstance(data, FrameSet):
            models = ["mlp"] + ["lstm", "gru"] * (data.buffer == "sequences")
            metrics += ["accuracy"] * (data.kind == "classes")
            what = (
                f"{data.kind} in {'sequences' if data.buffer == 'sequences' else 'single frames'}"
            )
        if not config.model.own and config.model.name not in models:
            raise InputError(
                f"model.name={config.model.name} does not suit this run ({what}): "
                f"use {', '.join(models)} or your own file.py:function"
            )
        if config.gate.metric not in metrics:
            raise InputError(
                f"gate.metric={config.gate.metric} does not suit this run ({what}): "
                f"use {' or '.join(metrics)}"
            )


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

    def configure(self, spec: RunSpec, touched: Collection[str]) -> Iterator[Record]:
        """Get ready to advance under `spec`: at the start, and after each live change.

        `touched` has the keys that a user set, even if to the values they had.
        """

    def advance(self) -> Iterator[Record]:
        """Take one step, and whatever falls due after it. Raises GputuiError to fail the run."""

    def drain(self) -> Iterator[Record]:
        """Finish whatever is under way, and yield what has not been reported yet."""

    def snapshot(self) -> Snapshot: ...
