"""Questions put to a saved model. A process of its own answers each, beside any worker."""

from typing import Any

from msgspec import Struct

from gputui.engine.devices.device import Device
from gputui.engine.jobs import RunSpec
from gputui.engine.tasks.frames.data import StoredFrames
from gputui.engine.tasks.lm.corpus import Corpus
from gputui.engine.tasks.translation.config import BeamConfig


class Write(Struct, tag=True, frozen=True):
    prompt: bytes
    length: int
    temperature: float
    seed: int


class Score(Struct, tag=True, frozen=True):
    corpus: Corpus


class ScoreFrames(Struct, tag=True, frozen=True):
    frames: StoredFrames


class Export(Struct, tag=True, frozen=True):
    target: str


class Embed(Struct, tag=True, frozen=True):
    corpus: Corpus
    target: str


class Label(Struct, tag=True, frozen=True):
    target: str


class Member(Struct, frozen=True):
    """A further model in an ensemble."""

    folder: str
    checkpoint: str


class Translate(Struct, tag=True, frozen=True):
    lines: list[str]
    beam: BeamConfig
    others: list[Member]
    n_best: int = 1
    references: list[list[str]] | None = None
    """With these, the answer has scores in place of translations."""


Question = Write | Score | ScoreFrames | Export | Embed | Label | Translate


class Candidate(Struct, frozen=True):
    text: str
    score: float
    """The log probability, after the length and coverage penalties."""


class Query(Struct, tag=True, frozen=True):
    folder: str
    checkpoint: str
    devices: list[Device]
    ask: Question


class Trial(Struct, tag=True, frozen=True):
    """Asks for one step of a model that has no run."""

    spec: RunSpec
    devices: list[Device]


class Tried(Struct, frozen=True):
    parameters: int
    weight_bytes: int
    """With the optimiser's state."""
    peak_memory: int
    """Of the fullest card, or of the whole process."""
    device: str
    loss: float | None
    step_seconds: float
    dropout: bool
    """It draws seeded random numbers, which differ between towers."""
    batch_norm: bool
    unseeded: list[str]
    """The operations that draw from no seed of ours, and the user's lines that made them."""


class Answer(Struct, kw_only=True):
    step: int = 0
    checkpoint: str = ""
    """The name of the one that answered, at `step`."""
    text: bytes = b""
    translations: list[list[Candidate]] = []
    """For each line, the best first."""
    scores: dict[str, Any] = {}
    tried: Tried | None = None
    shape: tuple[int, int] | None = None
    """Of the table that was written."""
    notices: list[str] = []
    error: str | None = None
    refused: bool = False
    """The error lies in the question."""
