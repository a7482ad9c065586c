"""Runs k-means as a job: each pass over the points is a step, and each round a decision."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from gputui.engine.devices.device import Device
from gputui.engine.events import Decision, Notice
from gputui.engine.jobs import (
    ROLLED_BACK_TO,
    Job,
    JobRecord,
    ModelSummary,
    Phase,
    Progress,
    SaveRequest,
    Snapshot,
)
from gputui.engine.kmeans.search import REOPENING_KEYS, RoundResult, Search, SearchState, SearchStep
from gputui.engine.kmeans.towers import Backend, ShardedPoints
from gputui.engine.meter import Meter, StepResult
from gputui.engine.tasks.kmeans.data import CENTROIDS, KMeansRun
from gputui.engine.tasks.kmeans.plot_budget import PlotBudget
from gputui.engine.tasks.kmeans.points import PointMatrix
from gputui.engine.tasks.kmeans.projection import Projection
from gputui.engine.text import pluralize

_REPORT_SHARE = 1 / 300
"""Reports thin out sooner than in training, to leave room in the journal for the plots."""


class _JobState(msgspec.Struct):
    """What a checkpoint stores besides the arrays."""

    search: SearchState = msgspec.field(name="place")
    points: PointMatrix | None
    """The points that the centroids and inertias belong to. None until they are first seeded."""
    inertia: float | None
    seconds: float


class Clustering(Job):
    """The `Job` of a k-means run. It steps a `Search`, and turns its results into records."""

    def __init__(
        self,
        spec: KMeansRun,
        devices: Sequence[Device],
        folder: Path,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._config = config = spec.config
        self._folder = folder
        self._backend = Backend.for_devices(devices, config.kmeans.most_centroids)
        self._meter = Meter(devices, clock, mean=False, report_share=_REPORT_SHARE)
        self._data = spec.data
        settings = config.kmeans.for_k(config.kmeans.k_values[0])
        self._search = Search(self._shard_points(), settings, config.seed, self._data.distinct)
        self._state = _JobState(self._search.state, None, None, 0.0)
        self._projection: Projection | None = None
        self._unplotted: SearchStep | None = None
        self._plot_budget = PlotBudget()
        self._compiled = False
        self._sent_notices: set[str] = set()

    @property
    def progress(self) -> Progress:
        state, count = self._search.state, self._data.points.rows
        best = state.best_inertia
        return Progress(
            step=self._step,
            best_loss=None if best is None else best / count,
            inertia=self._state.inertia if best is None else best,
            n_points=count,
            k=self._k,
        )

    @property
    def finished(self) -> str | None:
        state = self._search.state
        if not self._search.finished:
            return None
        refined = f"refined in {pluralize(state.round, 'round')}"
        advice = "; kmeans.preset=thorough may gain more" * self._search.limited_by_preset
        return (refined if state.round else state.descent_summary) + advice

    def snapshot(self) -> Snapshot:
        search = self._search
        arrays = {CENTROIDS: search.result, "moving": search.centroids, "seen": search.seen_weights}
        copies = {name: array.copy() for name, array in arrays.items()}
        return Snapshot(copies, msgspec.to_builtins(self._state))

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        search, arrays = self._search, latest.arrays
        self._state = msgspec.convert(latest.state, _JobState, str_keys=True)
        search.state = self._state.search
        search.centroids, search.seen_weights = arrays["moving"], arrays["seen"]
        search.best = None if search.state.best_inertia is None else arrays[CENTROIDS]
        if ROLLED_BACK_TO in latest.state:
            search.start(arrays[CENTROIDS])
            self._state.inertia = None

    def configure(self, spec: KMeansRun, touched: Collection[str]) -> Iterator[JobRecord]:
        search = self._search
        self._config, search.settings = spec.config, spec.config.kmeans.for_k(self._k)
        yield self._model_summary(self._k)
        if spec.data != self._data:
            self._data, self._projection = spec.data, None
            search.sharded, search.distinct = self._shard_points(), self._data.distinct
        if self._projection is None:
            yield Phase("placing the points")
            yield from self._new_notices()
            self._projection = Projection(
                search.sharded,
                self._data.points.names,
                self._config.seed,
                cosine=search.settings.metric == "cosine",
            )
            yield self._projection.scatter()
        yield from self._start_or_go_on(touched)

    def _start_or_go_on(self, touched: Collection[str]) -> Iterator[JobRecord]:
        search, state = self._search, self._state
        before, points = state.points, self._data.points
        state.points = points
        if before is None:
            yield Phase("seeding")
            search.start(self._data.initial_centroids(self._folder))
            yield SaveRequest(label="seeded")
        elif before != points:
            yield Notice(text="the points have changed: Lloyd starts again from the best centroids")
            search.start(points.from_source_units(before.to_source_units(search.result)))
            state.inertia = None
        elif not REOPENING_KEYS.isdisjoint(touched):
            search.reopen()

    def advance(self) -> Iterator[JobRecord]:
        search, state = self._search, self._state
        yield Phase(self._phase)
        start = time.perf_counter()
        result = search.step()
        self._unplotted = result if self._plots_steps else None
        seconds = time.perf_counter() - start
        pass_result, step = result.pass_result, self._step
        first, self._compiled = not self._compiled, True
        rows = search.sharded.rows
        # A batch smaller than the number of towers leaves the last ones idle.
        errors, weights, compute = (
            np.pad(x, (0, len(rows) - len(x)))
            for x in (pass_result.errors, pass_result.weights, pass_result.seconds)
        )
        self._meter.add(step, StepResult(rows, errors, weights, compute, seconds, warm_up=first))
        state.inertia = pass_result.inertia * self._batch_scale(result)
        state.seconds += seconds

        if first or result.round_result or self._meter.due:
            yield from self._report(force_plot=self._search.finished)
        every = self._config.checkpoint.every
        if result.round_result:
            yield from self._decide(result.round_result)
        elif every and step % every == 0:
            yield SaveRequest()

    def drain(self) -> Iterator[JobRecord]:
        return self._report(force_plot=True)

    def _report(self, *, force_plot: bool) -> Iterator[JobRecord]:
        if report := self._meter.report():
            report.inertia, report.seconds = self._state.inertia, round(self._state.seconds, 3)
            yield report
            yield from self._new_notices()
        result, search = self._unplotted, self._search
        if result and self._projection and (force_plot or self._plot_budget.is_due(self._clock())):
            centroids, totals = result.centroids, result.pass_result.totals
            if result.round_result and not result.round_result.accepted:
                # The round was undone, so show the centroids that were restored.
                centroids = search.result
                totals = search.sharded.run_pass(centroids).totals
            self._unplotted = None
            plot = self._projection.clusters(self._step, centroids, totals)
            self._plot_budget.spend(len(msgspec.json.encode(plot)), self._clock())
            yield plot

    def _new_notices(self) -> Iterator[Notice]:
        """Yields the backend's new notices. A card may have to start streaming at any step."""
        for text in self._search.sharded.notices:
            if text not in self._sent_notices:
                self._sent_notices.add(text)
                yield Notice(text=text)

    def _decide(self, round_result: RoundResult) -> Iterator[JobRecord]:
        state, progress = self._search.state, self.progress
        yield Decision(
            step=state.step,
            accepted=round_result.accepted,
            valid_loss=round_result.inertia / self._data.points.rows,
            best_loss=progress.best_loss,
            lr=None,
            reason=round_result.reason,
            round=state.round,
            inertia=round_result.inertia,
            breath=round_result.breath,
        )
        if round_result.accepted:
            label = f"round{state.round}_inertia{round_result.inertia:.6g}"
            yield SaveRequest("accepted", label, best=True)
        else:
            yield SaveRequest(label=f"round{state.round}_undone")

    @staticmethod
    def _model_summary(k: int) -> ModelSummary:
        return ModelSummary(graph=None, tokens={CENTROIDS: [f"cluster{n}" for n in range(k)]})

    @property
    def _k(self) -> int:
        """The k that is being fitted."""
        return self._config.kmeans.k_values[0]

    @property
    def _step(self) -> int:
        return self._search.state.step

    @property
    def _plots_steps(self) -> bool:
        """Whether the plot follows the centroids as they move."""
        return True

    @property
    def _phase(self) -> str:
        state = self._search.state
        if state.stage == "first":
            return "Lloyd" if self._compiled else "compiling the kernels"
        if state.stage == "resting":
            return f"round {state.round + 1}: adding {self._search.breath}"
        doing = "adding" if state.stage == "grown" else "removing"
        return f"round {state.round}: {doing} {state.added}"

    def _batch_scale(self, result: SearchStep) -> float:
        """Returns the factor that scales a mini-batch's sums to all the points."""
        return self._data.points.rows / float(result.pass_result.weights.sum())

    def _shard_points(self) -> ShardedPoints:
        return ShardedPoints(self._data.points.open(self._folder), None, self._backend)
