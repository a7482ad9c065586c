"""The messages between a client and the query process, which uses a run's checkpoints.

Each is a line of JSON. The client sends a query. The process sends any text that the model writes,
piece by piece as `bytes`, and then an `Answer`. After a piece, the client may send `STOP_LINE`.

The questions themselves belong to the tasks: see `tasks/questions.py`.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from gputui.engine.descriptions import ClusterReport
from gputui.engine.devices.device import Device
from gputui.engine.run_spec import AnyRunSpec

STOP_LINE = b"\n"
"""Ends the text that is being written. It is ignored if that has ended by itself."""

OnText = Callable[[bytes], None]
"""A callback that receives each piece of a model's text as it is written."""


class Message(Struct, frozen=True, forbid_unknown_fields=True):
    """One turn of a chat."""

    role: Literal["system", "user", "assistant"]
    content: str


class Question(Struct, tag=True, frozen=True):
    """The base of every task's questions."""

    INTERACTIVE: ClassVar[bool] = False
    """Whether it is quick enough for a `Conversation`, which may have one CPU core."""


class CheckpointRef(Struct, frozen=True):
    """Names a checkpoint of some run, such as a further model of an ensemble."""

    folder: str
    checkpoint: str


class Query(Struct, tag=True, frozen=True):
    """Puts a question to one checkpoint of the run in `folder`."""

    folder: str
    checkpoint: str
    devices: list[Device]
    question: Any = field(name="ask")
    """A `Question`. It is decoded once the checkpoint has shown which task it is for."""


class Trial(Struct, tag=True, frozen=True):
    """Asks for one training step of a model that has no run."""

    spec: AnyRunSpec
    devices: list[Device]


class CodeCheck(Struct, tag=True, frozen=True):
    """Asks whether the user's code loads and the model can be built. No step is taken."""

    spec: AnyRunSpec
    devices: list[Device]
    overridden: bool | None = None
    """Whether the model's compiled optimiser is not to be used. None leaves that to the config."""


AnyQuery = Query | Trial | CodeCheck


class Candidate(Struct, frozen=True):
    """One translation of a line."""

    text: str
    score: float
    """The log probability, after the length and coverage penalties."""


class Tried(Struct, frozen=True):
    """What a trial step showed about a model."""

    parameters: int
    weight_bytes: int
    """The size of the weights and the optimiser's state."""
    peak_memory: int
    """The peak in bytes on the fullest GPU, or of the whole process on the CPU."""
    device: str
    loss: float | None
    step_seconds: float
    dropout: bool
    """Whether it draws seeded random numbers, which differ between towers."""
    batch_norm: bool
    unseeded: list[str]
    """The operations that draw unseeded random numbers, with the user's lines that made them."""


class OptimizerInfo(Struct, frozen=True):
    """The optimiser that a user's model was compiled with."""

    description: str
    peak_rate: float = 0.0
    """Its learning rate, or the highest of its schedule."""
    scales_loss: bool = False


class CompileInfo(Struct, frozen=True, kw_only=True):
    """What a user's model asks for, which the client can learn only by having it built."""

    optimizer: OptimizerInfo | None = None
    float16: bool = False
    """Whether any of its layers computes in float16."""
    ignore_class: int | None = None
    label_kind: str | None = None
    """The kind of labels that its loss takes, if its outputs do not fit the labels as read."""
    losses: list[str] = []
    """The names of its own losses, which are from `compile` unless `loss_is_returned`."""
    refusal: str = ""
    """Why no new run should train this model, though one that has begun may go on."""
    loss_parts: list[str] = []
    """The terms that the loss adds up, in words, if the task names them."""
    loss_is_returned: bool = False
    compiled_loss: bool = False
    metrics: list[str] = []
    """The names of all the metrics that the run will report."""
    returned_metrics: list[str] = []
    metrics_from_compile: list[str] = []
    ignored_metrics: list[str] = []
    """The metrics of `compile` that the task cannot use."""


class Answer(Struct, kw_only=True):
    """The reply to a query. Each kind of question fills in only some of the fields."""

    step: int = 0
    checkpoint: str = ""
    """The name of the checkpoint that was used, which was saved at `step`."""
    text: bytes = b""
    translations: list[list[Candidate]] = []
    """The candidates for each line, best first."""
    scores: dict[str, Any] = {}
    tried: Tried | None = None
    compiled: CompileInfo | None = None
    shape: tuple[int, int] | None = None
    """The rows and columns of the table that was written."""
    description: ClusterReport | None = None
    notices: list[str] = []
    error: str | None = None
    refused: bool = False
    """Whether `error` is the fault of the question, and so is raised as InputError."""
