"""Decides which k of a range a run keeps, and reads and changes that choice in a checkpoint.

It needs no kernels, so a client can change the choice of a run that has no worker.
"""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from gputui.engine.events import Clusters
from gputui.engine.jobs import Arrays, Progress, SaveRequest, Snapshot
from gputui.engine.k_choice import CRITERION_TITLES, Criterion, KChoice, KFit
from gputui.engine.tasks.kmeans.data import CENTROIDS, KMeansRun
from gputui.engine.tasks.spec import RevisedCheckpoint

CHOICE = "choice"
"""The key of the `RangeState` in a checkpoint's state."""
CHOICE_KEYS = frozenset({"kmeans.pick", "kmeans.criterion"})
"""The keys that only choose among the fits."""
FITS = "fits/"
"""The prefix of each fit's arrays: its centroids, and its plot as the bytes of an event."""


class RangeState(msgspec.Struct):
    """How far a run has got through its range of k."""

    k: int
    """The k that is being fitted, or was last."""
    settings: dict[str, Any]
    """The settings that the fits were made with."""
    earlier_steps: int = 0
    fits: list[KFit] = []
    reference_shares: list[float] = []
    """The results so far of the test for clear clusters, which follows the last fit."""
    unclear: list[int] = []
    """The values of k that have failed that test."""
    clear_clusters: bool | None = None


def fit_arrays(centroids: Any, plot: Clusters) -> Arrays:
    """Returns the arrays that store one fit."""
    prefix, encoded = f"{FITS}{len(centroids)}/", msgspec.json.encode(plot)
    return {prefix + "centroids": centroids, prefix + "plot": np.frombuffer(encoded, np.uint8)}


def centroids_of(arrays: Arrays, k: int) -> Any:
    return arrays[f"{FITS}{k}/centroids"]


def plot_of(arrays: Arrays, k: int, step: int) -> Clusters:
    plot = msgspec.json.decode(arrays[f"{FITS}{k}/plot"].tobytes(), type=Clusters)
    return msgspec.structs.replace(plot, step=step)


def best_fit(
    fits: list[KFit], asked: Criterion | None = None, unclear: Collection[int] = ()
) -> tuple[Criterion, KFit | None]:
    """Returns the criterion in force, and its best fit with k above 1.

    Calinski-Harabasz merges round clusters in many dimensions, and the BIC splits long ones. So
    unless one is `asked` for, the silhouette settles any disagreement between them. A k that
    has proved `unclear` gives way to the other.
    """
    peaks: dict[Criterion, KFit] = {}
    for name in [asked] if asked else CRITERION_TITLES:
        if scored := [fit for fit in fits if fit.k > 1 and fit.score(name) is not None]:
            peaks[name] = max(scored, key=lambda fit: fit.score(name) or 0)
    if not peaks:
        return asked or "calinski_harabasz", None
    return max(peaks.items(), key=lambda peak: (peak[1].k not in unclear, peak[1].silhouette or 0))


def summarise(state: RangeState, spec: KMeansRun) -> KChoice:
    """Returns the choice that the fits so far and the run's settings lead to."""
    settings = spec.config.kmeans
    low, high = settings.k_values[0], settings.k_values[-1]
    criterion, fit = best_fit(
        state.fits, None if settings.criterion == "auto" else settings.criterion, state.unclear
    )
    best = fit.k if fit else low if state.fits else None
    warnings, at_edge = [], False
    if state.clear_clusters is False:
        warnings.append("no clear clusters: evenly spread points split about as well")
        best = 1 if low == 1 else best
    if state.clear_clusters is not None:
        # Below 2 there is only 1, which the test for clear clusters stands for.
        at_edge = best == high < spec.data.distinct or best == low > 2
    if at_edge:
        way = "higher" if best == high else "lower"
        warnings.append(f"the best k is at the edge of the range, so a {way} one may be better")
    return KChoice(
        low=low,
        high=high,
        criterion=criterion,
        best=best,
        picked=settings.pick or None,
        pick_key="kmeans.pick",
        clear_clusters=state.clear_clusters,
        at_edge=at_edge,
        warning="; ".join(warnings),
        fits=list(state.fits),
    )


def with_choice(progress: Progress, choice: KChoice) -> Progress:
    """Returns `progress` with the figures of the fit that is kept."""
    progress = msgspec.structs.replace(progress, k_choice=choice)
    if not (kept := choice.kept):
        return msgspec.structs.replace(progress, best_loss=None)
    loss = kept.inertia / (progress.n_points or 1)
    return msgspec.structs.replace(progress, k=kept.k, inertia=kept.inertia, best_loss=loss)


def save_request(choice: KChoice) -> SaveRequest:
    """Asks for a checkpoint that becomes the best, so that `best` has the kept k and every fit."""
    return SaveRequest("accepted", f"k{choice.kept.k}" if choice.kept else "", best=True)


def end_reason(choice: KChoice) -> str:
    return "; ".join(filter(None, [choice.warning, choice.summary]))


def choose_again(spec: KMeansRun, latest: Snapshot, progress: Progress) -> RevisedCheckpoint | None:
    """Returns a checkpoint with the choice that `spec` makes, unless that is still to be fitted."""
    if CHOICE not in latest.state:
        return None
    choice = summarise(msgspec.convert(latest.state[CHOICE], RangeState), spec)
    if not choice.kept or choice.picked not in (None, choice.kept.k):
        return None
    arrays = latest.arrays | {CENTROIDS: centroids_of(latest.arrays, choice.kept.k)}
    return RevisedCheckpoint(
        save_request(choice),
        Snapshot(arrays, latest.state),
        with_choice(progress, choice),
        events=[plot_of(arrays, choice.kept.k, progress.step)],
        summary=choice.summary,
        end_reason=end_reason(choice),
    )
