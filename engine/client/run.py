"""A handle on one run. It holds no state of its own, so any number of them can share a run."""

import asyncio
import contextlib
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gputui.engine.client import changes, orders
from gputui.engine.client.asking import ask
from gputui.engine.client.orders import Patience, Reply
from gputui.engine.client.placing import place
from gputui.engine.client.preparing import prepare
from gputui.engine.config import keys
from gputui.engine.config.schema import Config
from gputui.engine.data import corpus
from gputui.engine.data.cache import OnProgress
from gputui.engine.data.pointset import PointSet
from gputui.engine.devices.choice import Request
from gputui.engine.errors import InputError, NoAnswer
from gputui.engine.events import Event
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.jobs import CENTROIDS, Snapshot
from gputui.engine.queries import Answer, Embed, Label, Query, Question, Score, Write
from gputui.engine.runs import export, journal
from gputui.engine.runs.checkpoints import Checkpoint
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.history import History
from gputui.engine.runs.inbox import Flow
from gputui.engine.runs.status import Status

MAX_SAMPLE = 10**7
TABLE_FORMATS = (".npy", ".csv")

_FOLLOW_SECONDS = 0.05


@dataclass(frozen=True)
class View:
    """All that a screen shows of a run. `history` is one object, brought up to date in place."""

    status: Status
    history: History


async def open_run(run: str | Path) -> "Run":
    """The run with this name, or in this folder."""
    return Run(await asyncio.to_thread(RunFolder.find, run))


async def list_runs() -> list[Status]:
    """Every run that can be read, newest first."""

    def gather() -> list[Status]:
        found = []
        for folder in RunFolder.all():
            with contextlib.suppress(InputError, OSError):
                found.append(folder.status())
        return sorted(found, key=lambda status: status.created, reverse=True)

    return await asyncio.to_thread(gather)


class Run:
    """Commands return once applied. They raise InputError if refused, and NoAnswer if the
    worker is stalled or `timeout` seconds pass."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.name = folder.name
        self.folder = folder.path

    async def status(self) -> Status:
        return await asyncio.to_thread(self._folder.status)

    async def config(self) -> Config:
        """The settings that the run's next step will run under."""
        return (await asyncio.to_thread(self._folder.setup)).config

    def mark(self) -> int:
        """The present end of the journal, for `follow` to start from."""
        return journal.size(self._folder.journal)

    async def follow(self, since: int = 0) -> AsyncIterator[Event]:
        """The run's events, from its first or from a `mark`, until its worker has gone."""
        reader = journal.Reader(self._folder.journal, since)
        while True:
            over = self._over()
            for event in reader.read():
                yield event
            if over and reader.caught_up:
                return
            await asyncio.sleep(_FOLLOW_SECONDS if reader.caught_up else 0)

    async def watch(self, interval: float = 0.25) -> AsyncIterator[View]:
        """A view at once, and then whenever anything has changed. It goes on across restarts."""
        reader, history, shown = journal.Reader(self._folder.journal), History(), None
        while True:
            status = await self.status()
            events = await asyncio.to_thread(reader.read)
            for event in events:
                history.add(event)
            if shown is None or (reader.caught_up and (status, history.seq) != shown):
                shown = (status, history.seq)
                yield View(status, history)
            if reader.caught_up:
                await asyncio.sleep(interval)

    async def wait(self, timeout: float | None = None) -> Status:
        """The run's status once its worker has gone. A paused run is waited for."""
        try:
            async with asyncio.timeout(timeout):
                while not self._over():
                    await asyncio.sleep(_FOLLOW_SECONDS)
        except TimeoutError:
            state = (await self.status()).state
            raise NoAnswer(f"{self.name} is still {state} after {timeout:g} s") from None
        return await self.status()

    async def pause(self, timeout: float | None = None) -> Reply:
        """Hold the run between two steps. Its worker keeps its devices and memory."""
        if reply := await orders.steer(self._folder, Flow("pause"), timeout):
            return reply
        raise InputError(f"nothing to pause: {self.name} is {(await self.status()).state}")

    async def stop(self, timeout: float | None = None) -> Reply:
        """Save a checkpoint and end the worker. The devices are free on return."""
        reply = await orders.steer(self._folder, Flow("stop"), timeout)
        patience = Patience(self._folder, timeout)
        worker = (await self.status()).pid
        # Someone may resume the run at once, so wait for this worker only.
        while not self._over() and (await self.status()).pid in (worker, None):
            await patience.wait()
        status = await self.status()
        return reply or Reply(status.step, f"already {status.state}")

    async def resume(
        self,
        settings: Mapping[str, Any] | None = None,
        devices: Request | None = None,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Go on after a pause, a stop or a crash, or past a limit that has been raised."""
        values = keys.check(settings or {})
        return await changes.resume(
            self._folder, values, devices or Request(), timeout, on_progress
        )

    async def set(
        self,
        settings: Mapping[str, Any],
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Change keys, all or none, and write them to the run's config.toml."""
        values = keys.check(settings)
        order = await prepare(partial(changes.plan, self._folder, "set", values, None), on_progress)
        return await orders.change(self._folder, order, timeout)

    async def reload(
        self, timeout: float | None = None, on_progress: OnProgress | None = None
    ) -> Reply:
        """Apply what differs in the run's config.toml, all or none, and read its data again."""
        order = await prepare(partial(changes.plan, self._folder, "reload", {}, None), on_progress)
        return await orders.change(self._folder, order, timeout)

    async def remove(self) -> None:
        """Delete the run's folder. A run with a worker is refused."""
        lock = await asyncio.to_thread(self._folder.take_lock)
        if lock is None:
            stop = shlex.join(["gputui", "stop", self.name])
            raise InputError(f"{self.name} is {(await self.status()).state}: `{stop}` first")
        with lock:
            await asyncio.to_thread(self._folder.delete)

    async def sample(
        self,
        prompt: bytes = b"",
        length: int = 500,
        *,
        temperature: float = 0.8,
        seed: int | None = None,
        checkpoint: str = "best",
        gpu: str | int | None = None,
    ) -> Answer:
        """The answer's `text` has the `length` bytes that the model writes after `prompt`."""
        if not 0 <= length <= MAX_SAMPLE:
            raise InputError(f"the length must be from 0 to {MAX_SAMPLE:,}, not {length}")
        keys.check({"sample.temperature": temperature, "seed": seed or 0})
        seed = secrets.randbits(32) if seed is None else seed
        return await self._ask(Write(prompt, length, temperature, seed), checkpoint, gpu)

    async def evaluate(
        self,
        files: Sequence[str | Path],
        *,
        checkpoint: str = "best",
        gpu: str | int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Answer:
        """The answer's `scores` has the model's `loss` on these files, in nats a byte."""
        text = await prepare(partial(corpus.prepare, list(map(Path, files)), ()), on_progress)
        if text.size < 2:
            raise InputError("the text is too small to score: it needs at least 2 bytes")
        return await self._ask(Score(text), checkpoint, gpu)

    async def embed(
        self,
        lines: str | Path,
        target: str | Path,
        *,
        checkpoint: str = "best",
        gpu: str | int | None = None,
    ) -> Answer:
        """Write the model's features for each line of a text file to an .npy file."""
        self.check_targets(target, formats=[".npy"])
        if Path(lines).is_dir():
            raise InputError(f"{lines} is a folder: name one file of lines")
        text = await prepare(partial(corpus.prepare, [Path(lines)], ()), None)
        return await self._ask(Embed(text, path_to_text(Path(target))), checkpoint, gpu)

    def check_targets(self, *targets: str | Path, formats: Sequence[str] = ()) -> None:
        """Refuse to export over the run's own input, or under a name in none of `formats`."""
        config = self._folder.setup().config
        inputs = (*config.data.train, *config.data.valid)
        for target in targets:
            export.check_target(Path(target), formats, [text_to_path(text) for text in inputs])

    async def export_centroids(self, target: str | Path, checkpoint: str = "best") -> Answer:
        """Write the centroids, in the units of the points' file, as .npy or .csv."""
        self._require("kmeans")
        self.check_targets(target, formats=TABLE_FORMATS)
        found, snapshot, answer = await self._load(checkpoint)
        points = found.manifest.setup.data_as(PointSet).points
        centroids = points.to_source_units(snapshot.arrays[CENTROIDS])
        await asyncio.to_thread(export.centroids, centroids, points.names, Path(target))
        return answer

    async def export_labels(
        self, target: str | Path, checkpoint: str = "best", *, gpu: str | int | None = None
    ) -> Answer:
        """Write each point's nearest centroid, as .npy or .csv."""
        self.check_targets(target, formats=TABLE_FORMATS)
        return await self._ask(Label(path_to_text(Path(target))), checkpoint, gpu)

    async def export_weights(self, target: str | Path, checkpoint: str = "best") -> Answer:
        """Write the model's weights to an .npz file."""
        self.check_targets(target)
        _, snapshot, answer = await self._load(checkpoint)
        await asyncio.to_thread(export.weights, snapshot, Path(target))
        return answer

    async def export_metrics(self, target: str | Path) -> None:
        """Write every step event and decision to a CSV file."""
        self.check_targets(target)
        await asyncio.to_thread(export.metrics, self._folder.journal, Path(target))

    async def _load(self, checkpoint: str) -> tuple[Checkpoint, Snapshot, Answer]:
        answer, store = Answer(), self._folder.checkpoints
        found, snapshot = await asyncio.to_thread(store.load, checkpoint, answer.notices.append)
        answer.step, answer.checkpoint = found.step, found.name
        return found, snapshot, answer

    def _require(self, task: keys.Task) -> None:
        if (actual := self._folder.first_setup().task) != task:
            kinds = keys.TASK_NAMES
            raise InputError(
                f"that needs a {kinds[task]} run, and {self.name} is a {kinds[actual]} run"
            )

    async def _ask(self, what: Question, checkpoint: str, gpu: str | int | None) -> Answer:
        self._require("kmeans" if isinstance(what, Label) else "lm")
        request = Request(cpu=True) if gpu is None else Request(gpus=[gpu])
        devices = await asyncio.to_thread(place, request)
        return await ask(Query(path_to_text(self.folder), checkpoint, devices, what))

    def _over(self) -> bool:
        return not self._folder.status().live and not self._folder.locked
