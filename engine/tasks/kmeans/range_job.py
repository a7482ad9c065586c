"""Runs k-means for each k of a range in turn, scores each fit, and keeps one of them."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gputui.engine.devices.device import Device
from gputui.engine.events import Decision, Fit, Notice
from gputui.engine.jobs import Arrays, JobRecord, Phase, Progress, SaveRequest, Snapshot
from gputui.engine.k_choice import CRITERION_TITLES, KChoice, KFit
from gputui.engine.kmeans import cpu
from gputui.engine.kmeans.search import RoundResult, Search
from gputui.engine.kmeans.shards import Matrix
from gputui.engine.tasks.kmeans import choice, criteria, gap
from gputui.engine.tasks.kmeans.choice import CHOICE, CHOICE_KEYS, FITS, RangeState
from gputui.engine.tasks.kmeans.criteria import SumsOfSquares
from gputui.engine.tasks.kmeans.data import CENTROIDS, KMeansRun
from gputui.engine.tasks.kmeans.job import Clustering

_SAMPLE_ROWS = 2000
_GAP_ROWS_PER_CLUSTER = 20
_FITTING = "fitting"
"""The array of the best centroids of the fit that is under way."""


class RangeClustering(Clustering):
    """The `Job` of a run with a range of k. Each fit is the very one that its k alone would give.

    Its steps count on from one fit to the next. Its rounds are not reported: each k has a `Fit`
    event, and the run has one decision, for the k that it keeps.
    """

    def __init__(
        self,
        spec: KMeansRun,
        devices: Sequence[Device],
        folder: Path,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(spec, devices, folder, clock)
        self._spec = spec
        self._range = RangeState(spec.config.kmeans.k_values[0], self._fit_settings)
        self._fit_arrays: Arrays = {}
        self._choice = choice.summarise(self._range, spec)
        self._distances: Matrix | None = None
        self._gap_test: gap.GapTest | None = None

    @property
    def progress(self) -> Progress:
        return choice.with_choice(super().progress, self._choice)

    @property
    def finished(self) -> str | None:
        return None if self._range.clear_clusters is None else choice.end_reason(self._choice)

    def snapshot(self) -> Snapshot:
        fitting = super().snapshot()
        arrays = fitting.arrays | self._fit_arrays | {_FITTING: fitting.arrays[CENTROIDS]}
        if kept := self._choice.kept:
            arrays[CENTROIDS] = choice.centroids_of(arrays, kept.k)
        return Snapshot(arrays, fitting.state | {CHOICE: msgspec.to_builtins(self._range)})

    def restore(self, latest: Snapshot, best: Snapshot | None) -> None:
        arrays = latest.arrays
        self._range = msgspec.convert(latest.state[CHOICE], RangeState)
        self._fit_arrays = {name: one for name, one in arrays.items() if name.startswith(FITS)}
        self._choice = choice.summarise(self._range, self._spec)
        self._search = self._new_search()
        super().restore(Snapshot(arrays | {CENTROIDS: arrays[_FITTING]}, latest.state), None)

    def configure(self, spec: KMeansRun, touched: Collection[str]) -> Iterator[JobRecord]:
        self._spec = spec
        yield from super().configure(spec, touched)
        yield from self._choose()
        if self._choice.kept and not CHOICE_KEYS.isdisjoint(touched):
            yield Notice(text=self._choice.summary)
            yield choice.save_request(self._choice)

    def advance(self) -> Iterator[JobRecord]:
        state = self._range
        if not state.fits or state.fits[-1].k != state.k:
            yield from super().advance()
            if self._search.finished:
                yield from self._score_fit()
        elif state.k < self._choice.high:
            yield from self._start_fit(state.k + 1)
        else:
            yield from self._test_for_clusters()

    @property
    def _k(self) -> int:
        return self._range.k

    @property
    def _step(self) -> int:
        return self._range.earlier_steps + self._search.state.step

    @property
    def _phase(self) -> str:
        return f"fitting k = {self._k} of {self._config.kmeans.k}"

    @property
    def _plots_steps(self) -> bool:
        return not self._range.fits  # from then on, the plot shows the k that is kept

    @property
    def _fit_settings(self) -> dict[str, Any]:
        """The settings that decide what the fits are."""
        settings = msgspec.structs.asdict(self._config.kmeans.for_k(1))
        return {name: value for name, value in settings.items() if name != "backend"}

    def _start_or_go_on(self, touched: Collection[str]) -> Iterator[JobRecord]:
        """Starts the range, or starts it again if its fits could not be compared with new ones."""
        before, self._state.points = self._state.points, self._data.points
        made_with, settings = self._range.settings, self._fit_settings
        changed = [f"kmeans.{name}" for name in made_with if made_with[name] != settings[name]]
        if before == self._data.points and not changed:
            return
        if before is not None:
            cause = ", ".join(changed) or "the points"
            yield Notice(text=f"{cause} changed: every k is fitted again")
        low = self._choice.low
        self._range = RangeState(low, settings, self._range.earlier_steps)
        self._fit_arrays, self._distances, self._gap_test = {}, None, None
        self._choice = choice.summarise(self._range, self._spec)
        yield from self._start_fit(low)
        yield SaveRequest(label="seeded")

    def _start_fit(self, k: int) -> Iterator[JobRecord]:
        self._range.k, self._range.earlier_steps = k, self._step
        self._search = self._new_search()
        self._state.search, self._state.inertia = self._search.state, None
        yield Phase(self._phase)
        self._search.start()

    def _new_search(self) -> Search:
        settings = self._config.kmeans.for_k(self._k)
        return Search(self._search.sharded, settings, self._config.seed, self._data.distinct)

    def _decide(self, round_result: RoundResult) -> Iterator[JobRecord]:
        every = self._config.checkpoint.every
        if every and self._step % every == 0 and not self._search.finished:
            yield SaveRequest()

    def _score_fit(self) -> Iterator[JobRecord]:
        assert self._projection, "a job is configured before it advances"
        centroids, sample = self._search.result, self._sample(_SAMPLE_ROWS)
        result = self._search.sharded.run_pass(centroids)
        if self._distances is None:
            self._distances = criteria.pairwise_distances(sample)
        labels, _ = cpu.open_shard(sample, None, 1).nearest(centroids, 0, len(sample))
        sums = SumsOfSquares.of(centroids, result.totals)
        fit = KFit(
            k=self._k,
            inertia=result.inertia,
            calinski_harabasz=sums.calinski_harabasz,
            bic=sums.bic,
            silhouette=criteria.silhouette(self._distances, labels),
        )
        plot = self._projection.clusters(self._step, centroids, result.totals)
        self._range.fits.append(fit)
        self._fit_arrays |= choice.fit_arrays(centroids, plot)
        before = self._choice.kept
        yield from self._choose(unless_kept=before)
        yield Fit(step=self._step, **msgspec.structs.asdict(fit))
        yield choice.save_request(self._choice)

    def _choose(self, unless_kept: KFit | None = None) -> Iterator[JobRecord]:
        """Brings the choice up to date, and shows the kept fit unless it is `unless_kept`."""
        self._choice = choice.summarise(self._range, self._spec)
        if (kept := self._choice.kept) and kept != unless_kept:
            yield self._model_summary(kept.k)
            yield choice.plot_of(self._fit_arrays, kept.k, self._step)

    def _test_for_clusters(self) -> Iterator[JobRecord]:
        """Fits one reference of the gap statistic, for each criterion's best k until one passes."""
        state = self._range
        _, fit = choice.best_fit(state.fits, unclear=state.unclear)
        if fit is None or fit.k in state.unclear:  # two points have no score
            yield from self._conclude(clear_clusters=False)
            return
        shares = state.reference_shares
        yield Phase("testing for clear clusters", len(shares) / gap.REFERENCES)
        if self._gap_test is None:
            sample = self._sample(max(_SAMPLE_ROWS, _GAP_ROWS_PER_CLUSTER * fit.k))
            settings = self._config.kmeans.for_k(fit.k)
            self._gap_test = gap.GapTest(sample, settings, self._config.seed)
        shares.append(self._gap_test.reference_share(len(shares)))
        if len(shares) == gap.REFERENCES:
            centroids = choice.centroids_of(self._fit_arrays, fit.k)
            whole = SumsOfSquares.of(centroids, self._search.sharded.run_pass(centroids).totals)
            # A fit to the sample gains from chance as the references do. But it may lack the
            # small clusters that all the points have.
            share = min(whole.within_share, self._gap_test.sample_share(centroids))
            if gap.has_clear_clusters(share, shares):
                yield from self._conclude(clear_clusters=True)
            else:
                state.unclear.append(fit.k)
                state.reference_shares, self._gap_test = [], None
                yield from self._choose(unless_kept=self._choice.kept)
                yield choice.save_request(self._choice)

    def _conclude(self, *, clear_clusters: bool) -> Iterator[JobRecord]:
        self._range.clear_clusters = clear_clusters
        yield from self._choose(unless_kept=self._choice.kept)
        chosen, progress = self._choice, self.progress
        assert chosen.kept, "every k has been fitted"
        yield from (Notice(text=text) for text in (_dissent(chosen), chosen.warning) if text)
        yield Decision(
            step=self._step,
            accepted=True,
            valid_loss=progress.best_loss,
            best_loss=progress.best_loss,
            lr=None,
            reason=chosen.summary,
            scores={"silhouette": chosen.kept.silhouette},
            inertia=progress.inertia,
        )
        yield choice.save_request(chosen)

    def _sample(self, size: int) -> Matrix:
        sharded, random = self._search.sharded, np.random.default_rng(self._config.seed)
        rows = random.choice(sharded.n_points, min(size, sharded.n_points), replace=False)
        return sharded.take(np.sort(rows))


def _dissent(chosen: KChoice) -> str:
    """Says which k the other criterion prefers, if that differs and the clusters are clear."""
    for name, title in CRITERION_TITLES.items():
        _, fit = choice.best_fit(chosen.fits, name)
        if chosen.clear_clusters and fit and fit.k != chosen.best:
            return f"by {title}, the best k would be {fit.k}"
    return ""
