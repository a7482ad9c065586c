"""The k-means algorithm, which advances one pass at a time so that a run can stop after any.

A descent is a series of Lloyd or mini-batch updates, until the centroids converge. The first
descent is followed by rounds of breathing k-means (B. Fritzke): add m centroids, descend, remove m,
and descend again. A round is kept if the inertia fell. Otherwise it is undone and m, the breath, is
lowered by one. The search ends when m is 0.

On large inputs, the preset ends a descent, and the refinement, once they gain too little.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct, field

from gputui.engine.errors import InputError
from gputui.engine.kmeans import initialisation, updates
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.kmeans.hartigan import hartigan_centroids
from gputui.engine.kmeans.presets import Effort, effort_for
from gputui.engine.kmeans.shards import Matrix, Totals, Vector
from gputui.engine.kmeans.towers import PassResult, ShardedPoints
from gputui.engine.text import pluralize

# On points with no clusters, rounds can gain a tiny amount for ever. So a round with a smaller
# relative gain than this also lowers m.
_MIN_GAIN = 1e-4
# A mini-batch cannot show that a cluster is empty, so up to this many full passes may follow the
# batches, to relocate empty clusters.
_RELOCATION_PASSES = 10
# Squares of distances below this underflow even in float64, which decides close cases.
_MIN_SPREAD = 1e-150
# New centroids start beside old ones, and gain little until they have moved apart.
_MIN_GROWN_UPDATES = 2

REOPENING_KEYS = frozenset({"kmeans.max_iter", "kmeans.tol", "kmeans.min_gain", "kmeans.preset"})


class SearchState(Struct):
    """A search's progress, apart from its arrays. Checkpoints store it."""

    step: int = 0
    stage: Literal["first", "grown", "shrunk", "resting"] = "first"
    """The descent under way (the first, or after adding or removing m), or between rounds."""
    iteration: int = 0
    """How many updates the current descent has made."""
    converged: bool = field(default=False, name="settled")
    """Whether the last update moved the centroids by no more than the tolerance."""
    round: int = 0
    added: int = 0
    """How many centroids the current round has added: its m."""
    breath_reduction: int = field(default=0, name="exhaled")
    """How far m has been lowered."""
    best_inertia: float | None = None
    ended_early: bool = False
    """Whether the last descent ended because its next update would have gained too little."""

    @property
    def descent_summary(self) -> str:
        """Says how the last descent ended."""
        made = pluralize(self.iteration, "iteration")
        if self.ended_early and not self.iteration:
            return "kept the seeded centroids, since an iteration would gain too little"
        if self.ended_early:
            return f"ended after {made}, since another would gain too little"
        return f"{'converged' if self.converged else 'reached kmeans.max_iter'} after {made}"


@dataclass(frozen=True)
class RoundResult:
    """Whether a round, or the first descent, was kept, and why."""

    accepted: bool
    inertia: float
    breath: int
    reason: str


@dataclass(frozen=True)
class SearchStep:
    """One step's pass, the centroids that it used, and the round's result if it ended one."""

    centroids: Matrix
    pass_result: PassResult
    round_result: RoundResult | None = None


class Search:
    """Runs k-means step by step.

    The points, settings and seed fix the result. Each step derives its random numbers from the seed
    and its own number, so there is no generator state to save.
    """

    centroids: Matrix

    def __init__(
        self, sharded: ShardedPoints, settings: KMeansConfig, seed: int, distinct: int
    ) -> None:
        """`distinct` is the number of distinct points, counted at least up to k + breath."""
        self.sharded = sharded
        self.settings = settings
        self.distinct = distinct
        self.state = SearchState()
        self.best: Matrix | None = None
        self.seen_weights: Vector = np.zeros(settings.k)
        """[k]: the weight that mini-batches have given each centroid in this descent."""
        self._seed = seed

    def start(self, centroids: Matrix | None = None) -> None:
        """Starts from `centroids` [k, d], or else from those that `settings.init` picks.

        Raises InputError if the points are so close together that all distances would be 0.
        """
        are_means = centroids is None and self._effort.init == "hartigan"
        if centroids is None:
            centroids = self._initial_centroids()
        # The centroids are looked at first, because the variance costs two passes.
        crowded = len(centroids) > 1 and float(np.ptp(centroids, axis=0).max()) < _MIN_SPREAD
        if crowded and self.sharded.variance < _MIN_SPREAD**2:
            raise InputError(
                f"the points differ by less than {_MIN_SPREAD:g}, which is too small to square: "
                "multiply them by a constant"
            )
        state = self.state
        self.best, state.best_inertia, state.added, state.breath_reduction = None, None, 0, 0
        self._start_descent("first", centroids)
        if are_means and self._batched:  # or the first batch's few points would replace them
            self.seen_weights = self.sharded.run_pass(self.centroids).totals.weights

    def _initial_centroids(self) -> Matrix:
        effort, k = self._effort, self.settings.k
        if effort.init == "hartigan":
            return hartigan_centroids(self.sharded, k, effort, self._random())
        if effort.init == "random":
            return initialisation.random_rows(self.sharded, k, self._random())
        return initialisation.kmeans_plus_plus(self.sharded, k, self._random())

    def reopen(self) -> None:
        """Lets a finished search continue. Call it when one of `REOPENING_KEYS` has changed."""
        state = self.state
        if self.finished or (state.stage == "resting" and not state.round and state.ended_early):
            state.stage, state.converged, state.added, state.breath_reduction = "first", False, 0, 0
            state.iteration = 0 if state.round else state.iteration

    @property
    def result(self) -> Matrix:
        """The best k centroids so far."""
        return self.centroids if self.best is None else self.best

    @property
    def breath(self) -> int:
        """How many centroids the next round will add, or 0 if there will be no more rounds."""
        settings = self.settings
        if not (settings.refine and self.state.best_inertia and self._effort.refines):
            return 0
        initial = (
            min(settings.breath, settings.k, self.distinct - settings.k) if settings.k > 1 else 0
        )
        return max(initial - self.state.breath_reduction, 0)

    @property
    def finished(self) -> bool:
        return self.state.stage == "resting" and self.breath == 0

    @property
    def limited_by_preset(self) -> bool:
        """Whether the thorough preset would take this finished search further."""
        settings = self.settings
        fewer_rounds = settings.refine and self._effort.min_round_gain > _MIN_GAIN
        return fewer_rounds or (self.state.ended_early and settings.min_gain is None)

    def step(self) -> SearchStep:
        """Makes one pass over the points or a mini-batch, and updates the centroids."""
        state, settings, centroids = self.state, self.settings, self.centroids
        state.step += 1
        if state.stage == "resting":
            pass_result = self.sharded.run_pass(centroids)
            state.round, state.added = state.round + 1, self.breath
            grown = updates.breathe_in(centroids, pass_result.totals, state.added, self._random())
            self._start_descent("grown", grown)
            return SearchStep(centroids, pass_result)

        at_max_iter = state.iteration >= settings.max_iter
        batched = self._batched
        if batched and not (at_max_iter or state.converged):
            rows = np.sort(self._random().integers(self.sharded.n_points, size=settings.batch_size))
            pass_result = self.sharded.subset(rows).run_pass(centroids)
            self._apply_update(
                updates.mini_batch_update(centroids, self.seen_weights, pass_result.totals)
            )
            self.seen_weights = self.seen_weights + pass_result.totals.weights
            return SearchStep(centroids, pass_result)

        # A descent ends with a pass that moves nothing, so that its inertia matches its centroids.
        pass_result = self.sharded.run_pass(centroids)
        may_relocate = state.iteration < settings.max_iter + batched * _RELOCATION_PASSES
        is_over = at_max_iter or state.converged
        state.ended_early = not is_over and self._would_gain_little(pass_result.totals)
        if not (is_over or state.ended_early) or (
            may_relocate and not pass_result.totals.weights.all()
        ):
            self._apply_update(updates.lloyd_update(self.sharded, centroids, pass_result.totals))
            if not np.array_equal(self.centroids, centroids):
                return SearchStep(centroids, pass_result)
        if state.stage == "grown":
            utilities = self.sharded.utilities(centroids)
            self._start_descent("shrunk", updates.breathe_out(centroids, utilities, state.added))
            return SearchStep(centroids, pass_result)
        return SearchStep(centroids, pass_result, self._end_round(pass_result.inertia))

    def _would_gain_little(self, totals: Totals) -> bool:
        """Whether moving each centroid to its cluster's mean would gain less than is asked for."""
        min_gain, state = self._effort.min_gain, self.state
        if not min_gain or (state.stage == "grown" and state.iteration < _MIN_GROWN_UPDATES):
            return False
        held = totals.weights > 0
        means = self._normalised(totals.sums[held] / totals.weights[held, None])
        shifts = np.square(means - self.centroids[held], dtype=np.float64).sum(axis=1)
        return bool(shifts @ totals.weights[held] < min_gain * totals.errors.sum())

    def _end_round(self, inertia: float) -> RoundResult:
        """Keeps the current centroids if they are the best so far, and else restores the best."""
        state, best = self.state, self.state.best_inertia
        if best is not None and not inertia < best:
            round_result = RoundResult(False, inertia, state.added, "no gain: undone")
            state.breath_reduction += state.stage == "shrunk"
        elif best is None or state.stage == "first":
            round_result = RoundResult(True, inertia, 0, state.descent_summary)
        else:
            gain = 1 - inertia / best
            round_result = RoundResult(
                True, inertia, state.added, f"inertia fell by {100 * gain:.2g}%"
            )
            state.breath_reduction += gain < _MIN_GAIN
        needed = self._effort.min_round_gain
        if best and state.stage == "shrunk" and needed > max(1 - inertia / best, _MIN_GAIN):
            state.breath_reduction = self.settings.breath
        if round_result.accepted:
            self.best, state.best_inertia = self.centroids, inertia
        self.centroids, state.stage = self.result, "resting"
        return round_result

    def _start_descent(self, stage: Literal["first", "grown", "shrunk"], centroids: Matrix) -> None:
        self.centroids, self.seen_weights = self._normalised(centroids), np.zeros(len(centroids))
        self.state.stage, self.state.iteration, self.state.converged = stage, 0, False

    def _apply_update(self, centroids: Matrix) -> None:
        before, self.centroids = self.centroids, self._normalised(centroids)
        shift = np.square(self.centroids - before, dtype=np.float64).sum()
        limit = self.settings.tol and self.settings.tol * self.sharded.variance
        self.state.iteration += 1
        self.state.converged = bool(shift <= limit)

    def _normalised(self, centroids: Matrix) -> Matrix:
        """Casts centroids to the points' type. For cosine, it first scales them to length 1."""
        if self.settings.metric == "cosine":
            lengths = np.linalg.norm(centroids.astype(np.float64), axis=1, keepdims=True)
            centroids = centroids / np.where(lengths > 0, lengths, 1)
        return np.ascontiguousarray(centroids, self.sharded.dtype)

    @property
    def _batched(self) -> bool:
        return 0 < self.settings.batch_size < self.sharded.n_points and self.settings.max_iter > 0

    @property
    def _effort(self) -> Effort:
        return effort_for(self.settings, self.sharded.n_points, self.sharded.n_dims)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng((self._seed, self.state.step))
