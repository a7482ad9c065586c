"""The methods that read a run's results. None of them disturbs its worker."""

import asyncio
import contextlib
import secrets
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from gputui.engine.client import predict_files, verification, worst_batch
from gputui.engine.client.query_process import ask
from gputui.engine.client.verification import Finding
from gputui.engine.client.worst_batch import WorstBatch
from gputui.engine.config import keys
from gputui.engine.devices.choice import Request, resolve
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.jobs import Arrays, Snapshot
from gputui.engine.queries import (
    Answer,
    CheckpointRef,
    Message,
    OnText,
    Query,
    Question,
)
from gputui.engine.runs import checkpoint_average, export_files
from gputui.engine.runs.checkpoints import Checkpoint
from gputui.engine.runs.export_formats import (
    FEATURES_FORMATS,
    GGUF_FORMATS,
    MATRIX_FORMATS,
    METRICS_FORMATS,
    WEIGHTS_FORMATS,
)
from gputui.engine.runs.export_metrics import write_metrics
from gputui.engine.runs.export_tables import is_npy
from gputui.engine.runs.export_weights import write_weights
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.history import History
from gputui.engine.runs.history_reader import HistoryReader
from gputui.engine.runs.tower_history import TowerHistory
from gputui.engine.tasks.questions import DecodingOptions, LoadedCheckpoint, TaskQuestions
from gputui.engine.tasks.traits import Feature

MAX_SAMPLE = 10**7
MAX_EXAMPLES = 100
EXPORT_FORMATS = {
    "weights": WEIGHTS_FORMATS,
    "centroids": MATRIX_FORMATS,
    "labels": MATRIX_FORMATS,
    "metrics": METRICS_FORMATS,
    "gguf": GGUF_FORMATS,
}
"""The formats of each export that is one file."""


class Results:
    """The base class of `Run` and `Conversation`, which is not used on its own.

    It has the methods that read a run's checkpoints and journal. In these, `checkpoint` is `best`,
    `latest`, `step:N`, `epoch:N` or a checkpoint's name. It may also be `last:N` or several
    checkpoints between commas, whose weights are averaged. Those that run the model use the CPU
    unless `gpu` names a card. They raise InputError on bad input, or if the run's task lacks the
    feature. An export is written in the format that its file's name says.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.name = folder.name
        self.folder = folder.path
        self._history_reader = HistoryReader(folder.journal, History())

    async def history(self) -> History:
        """Return the run's history so far. Every call updates and returns the same object."""
        await self._history_reader.catch_up()
        return self._history_reader.history

    def tower_history_reader(self) -> HistoryReader[TowerHistory]:
        """Return a new reader of each tower's metrics, which `history` leaves out."""
        return HistoryReader(self._folder.journal, TowerHistory())

    async def worst_batch(self, step: int) -> WorstBatch:
        """Return the data that the tower with the highest loss was given near `step`.

        Steps are reported in groups, and the worst step of this one's group is used. Raises
        InputError, with the reason, if the batch is not known.
        """
        history = await self.history()
        if (index := bisect_left(history.steps, step)) == len(history.steps) or step < 1:
            raise InputError(f"{self.name} has reported no step {step:,}")
        return await asyncio.to_thread(worst_batch.find, self._folder, history.seqs[index])

    async def sample(
        self,
        prompt: bytes = b"",
        length: int = 500,
        *,
        temperature: float = 0.8,
        seed: int | None = None,
        checkpoint: str = "best",
        gpu: str | int | None = None,
        on_text: OnText | None = None,
    ) -> Answer:
        """Generate `length` bytes or tokens after `prompt`, and return them in the answer's `text`.

        A token model may end its text sooner. `on_text` is given each piece as it is written.
        """
        seed = _checked_seed(length, seed)
        question = self._questions("sample").sample(prompt, length, temperature, seed)
        return await self._ask(question, checkpoint, gpu, on_text)

    async def chat(
        self,
        messages: str | Sequence[Mapping[str, str]],
        length: int = 500,
        *,
        temperature: float = 0.8,
        seed: int | None = None,
        checkpoint: str = "best",
        gpu: str | int | None = None,
        on_text: OnText | None = None,
    ) -> Answer:
        """Return the assistant's next turn, of at most `length` tokens, in the answer's `text`.

        `messages` is what the user says, or the chat so far, each turn with a `role` and a
        `content`. The rest is as for `sample`.
        """
        await self.check_chat()
        seed = _checked_seed(length, seed)
        question = self._questions("chat").chat(_checked_chat(messages), length, temperature, seed)
        return await self._ask(question, checkpoint, gpu, on_text)

    async def check_chat(self) -> None:
        """Raise InputError unless the run's model can be given a chat."""
        questions = self._questions("chat")
        if not questions.has_chat_template(await asyncio.to_thread(self._folder.spec)):
            raise InputError(
                f"{self.name} was not trained on chats, and its tokenizer has no chat template: "
                "`gputui sample` continues a text"
            )

    async def trains_on_chats(self) -> bool:
        """Return whether the run's examples are chats."""
        spec = await asyncio.to_thread(self._folder.spec)
        return spec.task.questions.trains_on_chats(spec)

    async def translate(
        self,
        lines: str | Path | Sequence[str],
        *,
        n_best: int = 1,
        settings: Mapping[str, Any] | None = None,
        ensemble: Sequence[str] = (),
        checkpoint: str = "best",
        gpu: str | int | None = None,
    ) -> Answer:
        """Translate a file's lines, or a list of lines.

        The answer's `translations` has the `n_best` candidates for each line. `settings` are `beam`
        keys for this call alone. `ensemble` names further models, each as `RUN` or `RUN@CKPT`.
        """
        questions = self._questions("translate")
        options = _decoding_options(settings, ensemble, n_best)
        source = Path(lines) if isinstance(lines, str | Path) else list(lines)
        notices: list[str] = []
        spec = await asyncio.to_thread(self._folder.spec)
        question = await asyncio.to_thread(questions.translate, spec, source, options, notices)
        answer = await self._ask(question, checkpoint, gpu)
        answer.notices[:0] = notices
        return answer

    async def evaluate(
        self,
        files: Sequence[str | Path],
        *,
        settings: Mapping[str, Any] | None = None,
        ensemble: Sequence[str] = (),
        checkpoint: str = "best",
        gpu: str | int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Answer:
        """Score the model on these files. The answer's `scores` has the `loss`, in nats a token.

        For translation, the files are a source and its references, or one file of pairs. The scores
        then also have `bleu`, `chrf`, `ter` and their `signatures`.
        """
        questions = self._questions("evaluate")
        if ensemble or any(key not in questions.evaluate_keys for key in settings or ()):
            self._questions("translate")
        options = _decoding_options(settings, ensemble)
        notices: list[str] = []
        spec = await asyncio.to_thread(self._folder.spec)
        read = partial(questions.evaluate, spec, list(map(Path, files)), options, notices)
        answer = await self._ask(await run_cancellable(read, on_progress), checkpoint, gpu)
        answer.notices[:0] = notices
        return answer

    async def embed(
        self,
        lines: str | Path,
        target: str | Path,
        *,
        checkpoint: str = "best",
        gpu: str | int | None = None,
    ) -> Answer:
        """Write the model's features for each line of a text file to an .npy file."""
        self.check_targets(target, formats=FEATURES_FORMATS)
        export_files.check_file(Path(target), (), [Path(lines)])
        if Path(lines).is_dir():
            raise InputError(f"{lines} is a folder: name one file of lines")
        with export_files.for_another_process(Path(target)) as path:
            spec = await asyncio.to_thread(self._folder.spec)
            read = partial(self._questions("embed").embed, spec, Path(lines), path)
            return await self._ask(await run_cancellable(read, None), checkpoint, gpu)

    async def predict(
        self,
        source: str | Path,
        target: str | Path,
        *,
        settings: Mapping[str, Any] | None = None,
        checkpoint: str = "best",
        gpu: str | int | None = None,
    ) -> Answer:
        """Prepare new rows or images as the run's own were, and write the model's answers.

        A table gets the input's columns and then the answers, and an .npy file gets the model's
        outputs. Of k-means, the answers are `cluster` and `distance`, and the outputs are the
        clusters. The answer's `shape` has the rows and columns that were written. `settings` may
        be `data.missing` and the `points` keys of a file's layout, for this call alone.
        """
        questions, source, target = self._questions("predict"), Path(source), Path(target)
        values = predict_files.check_settings(settings or {}, questions.predict_keys)
        await asyncio.to_thread(predict_files.check, source, target)
        self.check_targets(target, formats=MATRIX_FORMATS)
        with export_files.for_another_process(target) as path:
            async with predict_files.readable_elsewhere(source) as readable:
                answer = await self._ask(questions.predict(readable, path, values), checkpoint, gpu)
        return answer

    def check_targets(self, *targets: str | Path, formats: Sequence[str] = ()) -> None:
        """Raise InputError unless each target is a file that an export may write.

        Its folder must exist, and it must not be one of the run's inputs. If there are `formats`,
        its name must say one of them, or no format at all.
        """
        inputs = export_files.input_files(keys.flatten(self._folder.spec().config))
        for target in targets:
            export_files.check_file(Path(target), formats, inputs)

    def check_export(self, what: str, target: str | Path, dtype: str = "float32") -> None:
        """Raise InputError unless the run has this export, and it may be written to the target.

        `what` is `model`, `weights`, `centroids`, `labels`, `metrics`, `hf`, `adapter` or `gguf`.
        Only the last three take a `dtype`.
        """
        task = self._folder.first_spec().task
        if what == "model":
            task.require("export_model", self.name)
        elif what in ("hf", "adapter", "gguf"):
            questions = self._questions("export_pretrained")
            questions.check_pretrained(self._folder.spec(), what, Path(target), dtype)
        elif what == "weights":
            task.require_weights(self.name)
        elif what != "metrics":
            task.require("clusters", self.name)
        if what in EXPORT_FORMATS:
            self.check_targets(target, formats=EXPORT_FORMATS[what])
        else:
            export_files.check_folder(Path(target))

    async def export_centroids(self, target: str | Path, checkpoint: str = "best") -> Answer:
        """Write the centroids, in the units of the points' file, as .npy or as a table."""
        self.check_export("centroids", target)
        questions = self._questions("clusters")
        saved, arrays, answer = await self._load(checkpoint)
        spec = saved.manifest.spec
        await asyncio.to_thread(questions.write_centroids, spec, arrays, Path(target))
        return answer

    async def export_labels(
        self,
        target: str | Path,
        checkpoint: str = "best",
        *,
        gpu: str | int | None = None,
        ids: bool = False,
    ) -> Answer:
        """Write the index of each row's nearest centroid, as .npy or as a table.

        With `ids`, a table also has each row's number, and the columns that name the rows.
        """
        self.check_export("labels", target)
        if ids and is_npy(Path(target)):
            raise InputError("an .npy file cannot hold ids: write the labels as .csv or .parquet")
        with export_files.for_another_process(Path(target)) as path:
            question = self._questions("clusters").export_labels(path, ids)
            return await self._ask(question, checkpoint, gpu)

    async def describe(
        self,
        checkpoint: str = "best",
        *,
        clusters: Sequence[int] = (),
        largest: int | None = None,
        rows: int = 3,
        text: str | Path | None = None,
        plot: bool = False,
        gpu: str | int | None = None,
    ) -> Answer:
        """Say what each cluster holds, in the answer's `description`.

        It covers these `clusters`, or so many of the `largest`, or else all. Each gives its
        nearest and farthest `rows`. `text` is a file with a line or a record for each point, in
        place of `describe.text`. With `plot`, the description has a scatter plot too.
        """
        questions = self._questions("clusters")
        if clusters and largest is not None:
            raise InputError("name some clusters or ask for the largest, but not both")
        if largest is not None and largest < 1:
            raise InputError(f"the number of clusters must be at least 1, not {largest}")
        if not 0 <= rows <= MAX_EXAMPLES:
            raise InputError(f"the number of rows must be from 0 to {MAX_EXAMPLES}, not {rows}")
        async with contextlib.AsyncExitStack() as stack:
            path = None
            if text is not None:
                path = await stack.enter_async_context(predict_files.readable_elsewhere(Path(text)))
            question = questions.describe(list(map(int, clusters)), largest, rows, path, plot)
            return await self._ask(question, checkpoint, gpu)

    async def export_weights(self, target: str | Path, checkpoint: str = "best") -> Answer:
        """Write the model's weights to an .npz or a .safetensors file."""
        self.check_export("weights", target)
        _, arrays, answer = await self._load(checkpoint)
        await asyncio.to_thread(write_weights, Snapshot(arrays, {}), Path(target))
        return answer

    async def export_model(self, target: str | Path, checkpoint: str = "best") -> Answer:
        """Write a folder with the model in Keras's format and as a SavedModel."""
        self.check_export("model", target)
        questions = self._questions("export_model")
        return await self._ask(questions.export_model(Path(target)), checkpoint, None)

    async def export_hf(
        self, target: str | Path, checkpoint: str = "best", *, dtype: str = "float32"
    ) -> Answer:
        """Write a folder that transformers loads, with any adapter merged into the weights."""
        return await self._export_pretrained("hf", Path(target), checkpoint, dtype)

    async def export_adapter(
        self, target: str | Path, checkpoint: str = "best", *, dtype: str = "float32"
    ) -> Answer:
        """Write a LoRA run's adapter as a folder that PEFT loads."""
        return await self._export_pretrained("adapter", Path(target), checkpoint, dtype)

    async def export_gguf(
        self, target: str | Path, checkpoint: str = "best", *, dtype: str = "float32"
    ) -> Answer:
        """Write a file that llama.cpp runs, with the tokenizer and the chat template."""
        return await self._export_pretrained("gguf", Path(target), checkpoint, dtype)

    async def verify(
        self, towers: int = 3, tell: Callable[[str], None] = lambda _: None
    ) -> list[Finding]:
        """Test that one tower trains as `towers` do, and that a kill and a resume change nothing.

        Returns a finding for each of the two claims. The trials run on the CPU, in a temporary
        folder. `tell` is called with progress messages.
        """
        return await verification.verify(self._folder, towers, tell)

    async def export_metrics(self, target: str | Path) -> None:
        """Write every step event and decision as a table."""
        self.check_export("metrics", target)
        await asyncio.to_thread(write_metrics, self._folder.journal, Path(target))

    async def _export_pretrained(
        self, what: str, target: Path, checkpoint: str, dtype: str
    ) -> Answer:
        await asyncio.to_thread(self.check_export, what, target, dtype)
        saved, arrays, answer = await self._load(checkpoint)
        loaded = LoadedCheckpoint(self._folder, saved.manifest.spec, arrays, (), saved.name)
        write = self._questions("export_pretrained").write_pretrained
        answer.notices += await run_cancellable(partial(write, loaded, what, target, dtype), None)
        return answer

    async def _load(self, checkpoint: str) -> tuple[Checkpoint, Arrays, Answer]:
        answer, store = Answer(), self._folder.checkpoints
        saved, arrays = await asyncio.to_thread(
            checkpoint_average.load, store, checkpoint, answer.notices.append
        )
        answer.step, answer.checkpoint = saved.step, saved.name
        return saved, arrays, answer

    def _questions(self, feature: Feature) -> TaskQuestions:
        """Return the task's questions, or raise InputError if it lacks this feature."""
        task = self._folder.first_spec().task
        task.require(feature, self.name)
        return task.questions

    async def _ask(
        self,
        question: Question,
        checkpoint: str,
        gpu: str | int | None,
        on_text: OnText | None = None,
    ) -> Answer:
        """Put a question to a checkpoint, in a new query process."""
        devices = await self._choose_devices(gpu)
        return await ask(Query(path_to_text(self.folder), checkpoint, devices, question), on_text)

    async def _choose_devices(self, gpu: str | int | None) -> list[Device]:
        library = self._folder.first_spec().task.gpu_library
        request = Request(cpu=True) if gpu is None else Request(gpus=[gpu], library=library)
        # A query is brief, so it shares the card that it names with whoever holds that.
        return (await asyncio.to_thread(resolve, request)).candidates


def _checked_seed(length: int, seed: int | None) -> int:
    """Check the length and the seed of a text, and draw a seed if there is none."""
    if not 0 <= length <= MAX_SAMPLE:
        raise InputError(f"the length must be from 0 to {MAX_SAMPLE:,}, not {length}")
    keys.check({"seed": seed or 0})
    return secrets.randbits(32) if seed is None else seed


def _checked_chat(messages: str | Sequence[Mapping[str, str]]) -> list[Message]:
    turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    try:
        chat = msgspec.convert(list(turns), list[Message])
        msgspec.json.encode(chat)
    except msgspec.ValidationError as error:
        raise InputError(f"the messages are not a chat: {error}") from None
    except UnicodeEncodeError:
        raise InputError("a message is not UTF-8, which a tokenizer needs") from None
    if not chat or chat[-1].role != "user":
        raise InputError("a chat must end with a message of the user's, for the model to answer")
    return chat


def _decoding_options(
    settings: Mapping[str, Any] | None, ensemble: Sequence[str], n_best: int = 1
) -> DecodingOptions:
    members = []
    for text in ensemble:
        folder, checkpoint = RunFolder.find_with_checkpoint(text)
        folder.first_spec().task.require("translate", folder.name)
        members.append(CheckpointRef(path_to_text(folder.path), checkpoint))
    return DecodingOptions(keys.check(settings or {}), members, n_best)
