"""`TaskQuestions`: how a task's checkpoints answer `sample`, `evaluate`, `export` and the like.

A question has two halves. In the client, a method named after the command reads the user's files
and returns a `Question`. In the query process, `answer` loads the framework and the model.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.errors import wrap_os_errors
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.jobs import Arrays
from gputui.engine.queries import Answer, CheckpointRef, Message, Question
from gputui.engine.run_spec import AnyRunSpec

if TYPE_CHECKING:
    from gputui.engine.runs.folder import RunFolder

_Model = TypeVar("_Model")
_last_model: dict[Hashable, Any] = {}


@dataclass(frozen=True)
class LoadedCheckpoint:
    """The checkpoint that a question is about, read into memory."""

    folder: RunFolder
    spec: AnyRunSpec
    arrays: Arrays
    devices: Sequence[Device]
    """The devices to answer on."""
    identity: Hashable
    """Is equal for two questions about the same weights."""

    def model(self, build: Callable[[], _Model], *also: Hashable) -> _Model:
        """Build a model, or reuse the last question's if these weights and `also` are the same."""
        key = (self.identity, *also)
        if key not in _last_model:
            _last_model.clear()
            _last_model[key] = build()
        model: _Model = _last_model[key]
        return model


@dataclass(frozen=True)
class DecodingOptions:
    """The options of `translate`, which `evaluate` also takes where it translates."""

    settings: Values
    """Keys that apply to this one question."""
    ensemble: Sequence[CheckpointRef] = ()
    n_best: int = 1


class Predict(Question, frozen=True):
    """Asks for the answers for the rows of `source` to be written to `target`."""

    source: str
    target: str
    settings: dict[str, Any]
    """Keys that say how this one input is read."""

    def write(
        self, predict: Predictor, checkpoint: LoadedCheckpoint, notices: list[str]
    ) -> tuple[int, int]:
        """Call a task's `predict`, with the settings in force."""
        spec, source = checkpoint.spec, text_to_path(self.source)
        config = keys.build(type(spec.config), keys.merge(keys.flatten(spec.config), self.settings))
        checkpoint = replace(checkpoint, spec=msgspec.structs.replace(spec, config=config))
        with wrap_os_errors(f"cannot read {source}"):
            return predict(checkpoint, source, text_to_path(self.target), notices)


Predictor = Callable[[LoadedCheckpoint, Path, Path, list[str]], tuple[int, int]]
"""Takes a source, a target and a list for notices. Returns the rows and columns that it wrote."""


class TaskQuestions:
    """The base of each task's questions. A task overrides the methods of its `traits.features`."""

    question_type: Any = None
    """The union of its `Question` structs, by which the query process decodes them."""
    evaluate_keys: tuple[str, ...] = ()
    """The keys that `evaluate` takes, where the task does not translate."""
    predict_keys: tuple[str, ...] = ()
    """The keys that `predict` takes, besides those that say how a text table is read."""

    def answer(self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        """Fill in `answer`. This runs in the query process."""
        raise NotImplementedError

    def stream(
        self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer
    ) -> Iterator[bytes]:
        """Fill in `answer`, and yield its text as that is written. By default it is one piece."""
        self.answer(question, checkpoint, answer)
        if answer.text:
            yield answer.text

    def sample(self, prompt: bytes, length: int, temperature: float, seed: int) -> Question:
        """Ask for text that continues a prompt."""
        raise NotImplementedError

    def chat(self, messages: list[Message], length: int, temperature: float, seed: int) -> Question:
        """Ask for the assistant's next turn."""
        raise NotImplementedError

    def has_chat_template(self, spec: AnyRunSpec) -> bool:
        """Whether the run's model can be given a chat."""
        return False

    def trains_on_chats(self, spec: AnyRunSpec) -> bool:
        """Whether the run's examples are chats, so that a question is best put as one."""
        return False

    def embed(
        self, spec: AnyRunSpec, lines: Path, target: Path, on_progress: OnProgress
    ) -> Question:
        """Ask for a vector for each line of a file."""
        raise NotImplementedError

    def translate(
        self,
        spec: AnyRunSpec,
        lines: Path | list[str],
        options: DecodingOptions,
        notices: list[str],
    ) -> Question:
        """Ask for translations. Remarks on the input are added to `notices`."""
        raise NotImplementedError

    def evaluate(
        self,
        spec: AnyRunSpec,
        files: list[Path],
        options: DecodingOptions,
        notices: list[str],
        on_progress: OnProgress,
    ) -> Question:
        """Ask for the model's scores on some files. Remarks on them are added to `notices`."""
        raise NotImplementedError

    def predict(self, source: Path, target: Path, settings: Values) -> Question:
        """Ask for a file with the model's answer for each row of `source`, which is no pipe."""
        return Predict(path_to_text(source), path_to_text(target), dict(settings))

    def export_model(self, target: Path) -> Question:
        """Ask for a folder with the model in a form that loads without gputui."""
        raise NotImplementedError

    def check_pretrained(self, spec: AnyRunSpec, what: str, target: Path, dtype: str) -> None:
        """Raise InputError unless the run has the export `hf`, `adapter` or `gguf` in this type."""
        raise NotImplementedError

    def write_pretrained(
        self,
        checkpoint: LoadedCheckpoint,
        what: str,
        target: Path,
        dtype: str,
        on_progress: OnProgress,
    ) -> list[str]:
        """Write that export, and return notices. This needs no framework, so the client does it."""
        raise NotImplementedError

    def export_labels(self, target: Path, with_ids: bool) -> Question:
        """Ask for a file with each point's cluster, and `with_ids` its row and ids."""
        raise NotImplementedError

    def describe(
        self, clusters: list[int], largest: int | None, rows: int, text: Path | None, plot: bool
    ) -> Question:
        """Ask what each cluster holds. The arguments are those of the client's `describe`."""
        raise NotImplementedError

    def write_centroids(self, spec: AnyRunSpec, arrays: Arrays, target: Path) -> None:
        """Write the centroids to a file. This needs no framework, so the client does it."""
        raise NotImplementedError
