"""k-means as a run: each pass over the points is a step, and each round a decision."""

import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from gputui.engine.devices.device import Device
from gputui.engine.events import Decision, Notice
from gputui.engine.jobs import (
    CENTROIDS,
    ROLLED_BACK_TO,
    ModelSummary,
    Phase,
    Progress,
    Record,
    Save,
    Snapshot,
)
from gputui.engine.kmeans.search import Outcome, Place, Search, Verdict
from gputui.engine.kmeans.towers import Backend, ShardedPoints
from gputui.engine.meter import Meter, StepResult
from gputui.engine.tasks.kmeans.data import KMeansRun
from gputui.engine.tasks.kmeans.points import PointMatrix
from gputui.engine.tasks.kmeans.projection import Picture

_PICTURE_SECONDS = 0.4


class _State(msgspec.Struct):
    place: Place
    points: PointMatrix | None
    """What the centroids and inertias are of."""
    inertia: float | None
    seconds: float


class Clustering:
    """A `Job`."""

    def __init__(self, spec: KMeansRun, devices: Sequence[Device], folder: Path) -> None:
        self._config = config = spec.config
        self._folder = folder
        self._backend = Backend.for_devices(devices, config.kmeans.k + config.kmeans.breath)
        self._meter = Meter(devices, mean=False)
        self._data = spec.data
        self._search = Search(self._towers(), config.kmeans, config.seed, self._data.distinct)
        self._state = _State(self._search.place, None, None, 0.0)
        self._picture: Picture | None = None
        self._unseen: Outcome | None = None
        self._next_picture = 0.0
        self._warm = False
        self._told: set[str] = set()

    @property
    def progress(self) -> Progress:
        place, count = self._search.place, self._data.points.rows
        best = place.best_inertia
        return Progress(
            step=place.step,
            best_loss=None if best is None else best / count,
            inertia=self._state.inertia if best is None else best,
            n_points=count,
            k=self._config.kmeans.k,
        )

    @property
    def finished(self) -> str | None:
        place = self._search.place
        if not self._search.finished:
            return None
        if place.round:
            return f"refined in {place.round} {'round' if place.round == 1 else 'rounds'}"
        return place.descent

    def snapshot(self) -> Snapshot:
        search = self._search
        arrays = {CENTROIDS: search.result, "moving": search.centroids, "seen": search.seen}
        return Snapshot(arrays, msgspec.to_builtins(self._state))

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        self._state, search, arrays = (
            msgspec.convert(latest.state, _State),
            self._search,
            latest.arrays,
        )
        search.place, search.centroids, search.seen = (
            self._state.place,
            arrays["moving"],
            arrays["seen"],
        )
        search.best = None if search.place.best_inertia is None else arrays[CENTROIDS]
        if ROLLED_BACK_TO in latest.state:
            search.start(arrays[CENTROIDS])
            self._state.inertia = None

    def configure(self, spec: KMeansRun, touched: Collection[str]) -> Iterator[Record]:
        search, state = self._search, self._state
        self._config, search.settings = spec.config, spec.config.kmeans
        labels = [f"cluster{number}" for number in range(spec.config.kmeans.k)]
        yield ModelSummary(graph=None, tokens={CENTROIDS: labels})
        if spec.data != self._data:
            self._data, self._picture = spec.data, None
            search.towers, search.distinct = self._towers(), self._data.distinct
        if self._picture is None:
            yield Phase("placing the points")
            yield from self._new_notices()
            self._picture = Picture(search.towers, self._data.points.names, self._config.seed)
            yield self._picture.scatter()

        before, points = state.points, self._data.points
        state.points = points
        if before is None:
            yield Phase("seeding")
            search.start(self._data.first_centroids(self._folder))
            yield Save(label="seeded")
        elif before != points:
            yield Notice(text="the points have changed: Lloyd starts again from the best centroids")
            search.start(points.from_source_units(before.to_source_units(search.result)))
            state.inertia = None
        elif "kmeans.max_iter" in touched or "kmeans.tol" in touched:
            search.descend_further()

    def advance(self) -> Iterator[Record]:
        search, state = self._search, self._state
        yield Phase(self._phase)
        began = time.perf_counter()
        outcome = self._unseen = search.step()
        seconds, sweep, step = time.perf_counter() - began, outcome.sweep, search.place.step
        first, self._warm = not self._warm, True
        rows = search.towers.rows
        # A batch smaller than the number of towers leaves the last ones idle.
        errors, weights, compute = (
            np.pad(x, (0, len(rows) - len(x))) for x in (sweep.errors, sweep.weights, sweep.seconds)
        )
        self._meter.add(step, StepResult(rows, errors, weights, compute, seconds, warm_up=first))
        state.inertia = sweep.inertia * self._scale(outcome)
        state.seconds += seconds

        if first or outcome.verdict or self._meter.due:
            yield from self._report(picture=self._search.finished)
        every = self._config.checkpoint.every
        if outcome.verdict:
            yield from self._decide(outcome.verdict)
        elif every and step % every == 0:
            yield Save()

    def drain(self) -> Iterator[Record]:
        return self._report(picture=True)

    def _report(self, *, picture: bool) -> Iterator[Record]:
        if report := self._meter.report():
            report.inertia, report.seconds = self._state.inertia, round(self._state.seconds, 3)
            yield report
            yield from self._new_notices()
        outcome, search = self._unseen, self._search
        if outcome and self._picture and (picture or time.monotonic() >= self._next_picture):
            centroids, sizes = (
                outcome.centroids,
                outcome.sweep.totals.weights * self._scale(outcome),
            )
            if outcome.verdict and not outcome.verdict.accepted:  # show what it went back to
                centroids, sizes = search.result, search.towers.sweep(search.result).totals.weights
            self._unseen, self._next_picture = None, time.monotonic() + _PICTURE_SECONDS
            yield self._picture.clusters(search.place.step, centroids, sizes)

    def _new_notices(self) -> Iterator[Notice]:
        """A card that runs short of memory may start streaming at any step."""
        for text in self._search.towers.notices:
            if text not in self._told:
                self._told.add(text)
                yield Notice(text=text)

    def _decide(self, verdict: Verdict) -> Iterator[Record]:
        place, progress = self._search.place, self.progress
        yield Decision(
            step=place.step,
            accepted=verdict.accepted,
            valid_loss=verdict.inertia / self._data.points.rows,
            best_loss=progress.best_loss,
            lr=None,
            reason=verdict.reason,
            round=place.round,
            inertia=verdict.inertia,
            breath=verdict.breath,
        )
        if verdict.accepted:
            yield Save("accepted", f"round{place.round}_inertia{verdict.inertia:.6g}", best=True)
        else:
            yield Save(label=f"round{place.round}_undone")

    @property
    def _phase(self) -> str:
        place = self._search.place
        if place.stage == "first":
            return "Lloyd" if self._warm else "compiling the kernels"
        if place.stage == "resting":
            return f"round {place.round + 1}: adding {self._search.breath}"
        doing = "adding" if place.stage == "grown" else "removing"
        return f"round {place.round}: {doing} {place.added}"

    def _scale(self, outcome: Outcome) -> float:
        """From a mini-batch to all the points."""
        return self._data.points.rows / float(outcome.sweep.weights.sum())

    def _towers(self) -> ShardedPoints:
        return ShardedPoints(self._data.points.open(self._folder), None, self._backend)
