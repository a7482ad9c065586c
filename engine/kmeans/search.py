"""The k-means algorithm, one pass over the points at a time, so that it can stop anywhere.

Lloyd descends from the first centroids. Then come rounds of breathing (B. Fritzke): add m
centroids, descend, take m away, descend. A round is kept if the inertia fell; otherwise it is
undone and m is lowered, until m is 0.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct

from gputui.engine.kmeans import moves, seeding
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.kmeans.shards import Matrix, Vector
from gputui.engine.kmeans.towers import ShardedPoints, Sweep

# On points with no clusters, rounds can go on gaining a hair for ever. Those lower m too.
_WORTHWHILE_GAIN = 1e-4
# Batches cannot tell that a centroid has no points, so a few whole passes may follow to mend that.
_MENDING_PASSES = 10


class Place(Struct):
    """Where a search has got to, beside its arrays."""

    step: int = 0
    stage: Literal["first", "grown", "shrunk", "resting"] = "first"
    iteration: int = 0
    """Updates in this descent."""
    settled: bool = False
    """The last update barely moved the centroids."""
    round: int = 0
    added: int = 0
    """m, for the round under way."""
    exhaled: int = 0
    """How far m has been lowered."""
    best_inertia: float | None = None

    @property
    def descent(self) -> str:
        """How the last descent ended."""
        how = "converged" if self.settled else "reached kmeans.max_iter"
        return (
            f"{how} after {self.iteration} {'iteration' if self.iteration == 1 else 'iterations'}"
        )


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    inertia: float
    breath: int
    reason: str


@dataclass(frozen=True)
class Outcome:
    """Of one step: the pass made with `centroids`, and the verdict if it ended a round."""

    centroids: Matrix
    sweep: Sweep
    verdict: Verdict | None = None


class Search:
    """The points, settings and seed fix its course: each random stream derives from the step."""

    centroids: Matrix

    def __init__(
        self, towers: ShardedPoints, settings: KMeansConfig, seed: int, distinct: int
    ) -> None:
        """`distinct` counts the different points, at least as far as k + `settings.breath`."""
        self.towers = towers
        self.settings = settings
        self.distinct = distinct
        self.place = Place()
        self.best: Matrix | None = None
        self.seen: Vector = np.zeros(settings.k)
        self._seed = seed

    def start(self, given: Matrix | None = None) -> None:
        """Begin at the given centroids, or else at those that `settings.init` picks."""
        if given is None:
            pick = seeding.random_rows if self.settings.init == "random" else seeding.plus_plus
            given = pick(self.towers, self.settings.k, self._random())
        place = self.place
        self.best, place.best_inertia, place.added, place.exhaled = None, None, 0, 0
        self._descend("first", given)

    def descend_further(self) -> None:
        """After `max_iter` or `tol` has changed: take a finished search up again."""
        place = self.place
        if self.finished:
            place.stage, place.settled, place.added, place.exhaled = "first", False, 0, 0
            place.iteration = 0 if place.round else place.iteration

    @property
    def result(self) -> Matrix:
        """The best k centroids so far."""
        return self.centroids if self.best is None else self.best

    @property
    def breath(self) -> int:
        """m, for the next round."""
        settings = self.settings
        if not (settings.refine and self.place.best_inertia):
            return 0
        most = min(settings.breath, settings.k, self.distinct - settings.k) if settings.k > 1 else 0
        return max(most - self.place.exhaled, 0)

    @property
    def finished(self) -> bool:
        return self.place.stage == "resting" and self.breath == 0

    def step(self) -> Outcome:
        place, settings, centroids = self.place, self.settings, self.centroids
        place.step += 1
        if place.stage == "resting":
            sweep = self.towers.sweep(centroids)
            place.round, place.added = place.round + 1, self.breath
            grown = moves.breathe_in(centroids, sweep.totals, place.added, self._random())
            self._descend("grown", grown)
            return Outcome(centroids, sweep)

        spent = place.iteration >= settings.max_iter
        batched = 0 < settings.batch_size < self.towers.count and settings.max_iter > 0
        if batched and not (spent or place.settled):
            rows = np.sort(self._random().integers(self.towers.count, size=settings.batch_size))
            sweep = self.towers.subset(rows).sweep(centroids)
            self._move(moves.running_means(centroids, self.seen, sweep.totals))
            self.seen = self.seen + sweep.totals.weights
            return Outcome(centroids, sweep)

        # A descent ends on a pass that moves nothing, so its inertia is its centroids' own.
        sweep = self.towers.sweep(centroids)
        may_mend = place.iteration < settings.max_iter + batched * _MENDING_PASSES
        if not (spent or place.settled) or (may_mend and not sweep.totals.weights.all()):
            self._move(moves.means(self.towers, centroids, sweep.totals))
            if not np.array_equal(self.centroids, centroids):
                return Outcome(centroids, sweep)
        if place.stage == "grown":
            utilities = self.towers.utilities(centroids)
            self._descend("shrunk", moves.breathe_out(centroids, utilities, place.added))
            return Outcome(centroids, sweep)
        return Outcome(centroids, sweep, self._judge(sweep.inertia))

    def _judge(self, inertia: float) -> Verdict:
        place, best = self.place, self.place.best_inertia
        if best is not None and not inertia < best:
            verdict = Verdict(False, inertia, place.added, "no gain: undone")
            place.exhaled += place.stage == "shrunk"
        elif best is None or place.stage == "first":
            verdict = Verdict(True, inertia, 0, place.descent)
        else:
            gain = 1 - inertia / best
            verdict = Verdict(True, inertia, place.added, f"inertia fell by {100 * gain:.2g}%")
            place.exhaled += gain < _WORTHWHILE_GAIN
        if verdict.accepted:
            self.best, place.best_inertia = self.centroids, inertia
        self.centroids, place.stage = self.result, "resting"
        return verdict

    def _descend(self, stage: Literal["first", "grown", "shrunk"], centroids: Matrix) -> None:
        self.centroids, self.seen = self._fitted(centroids), np.zeros(len(centroids))
        self.place.stage, self.place.iteration, self.place.settled = stage, 0, False

    def _move(self, centroids: Matrix) -> None:
        before, self.centroids = self.centroids, self._fitted(centroids)
        shift = np.square(self.centroids - before, dtype=np.float64).sum()
        limit = self.settings.tol and self.settings.tol * self.towers.variance
        self.place.iteration += 1
        self.place.settled = bool(shift <= limit)

    def _fitted(self, centroids: Matrix) -> Matrix:
        """In the points' own type, and for cosine on the unit sphere with them."""
        if self.settings.metric == "cosine":
            lengths = np.linalg.norm(centroids.astype(np.float64), axis=1, keepdims=True)
            centroids = centroids / np.where(lengths > 0, lengths, 1)
        return np.ascontiguousarray(centroids, self.towers.dtype)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng((self._seed, self.place.step))
