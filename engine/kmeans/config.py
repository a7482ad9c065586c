"""The settings of the k-means algorithm, which runs and the `KMeans` estimator share."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from gputui.engine.config.parsers import Parser, absolute_path
from gputui.engine.config.schema import Section, fixed, live

_METHODS = ("auto", "k-means++", "hartigan", "random")


def _parse_init(value: Any, base: Path) -> str | None:
    if value in _METHODS:
        return str(value)
    return absolute_path(value, base) if isinstance(value, str | Path) and value != "" else None


_INIT = Parser(_parse_init, expects="text")


class KMeansConfig(Section, frozen=True):
    """The `kmeans` keys: the number of clusters, and how they are searched for."""

    METHODS: ClassVar = _METHODS

    k: Annotated[int, fixed("clusters to find", ge=1, le=100_000)] = 8
    preset: Annotated[
        Literal["quick", "standard", "thorough"],
        live("how much work is spent on small gains; standard in new runs"),
    ] = "thorough"
    init: Annotated[
        str,
        fixed(
            "k-means++, hartigan, random, a file of k centroids, or auto, as in new runs",
            parser=_INIT,
        ),
    ] = "k-means++"
    metric: Annotated[
        Literal["euclidean", "cosine"], fixed("cosine scales points and centroids to length 1")
    ] = "euclidean"
    max_iter: Annotated[int, live("updates in each descent", ge=0)] = 300
    tol: Annotated[
        float, live("a descent ends when the squared shift is this share of the variance", ge=0)
    ] = 1e-4
    min_gain: (
        Annotated[
            float,
            live("a descent ends when an update would gain under this share of the inertia", ge=0),
        ]
        | None
    ) = None
    refine: Annotated[bool, live("go on after Lloyd with rounds of breathing")] = True
    breath: Annotated[int, fixed("centroids that a first round adds", ge=1, le=1000)] = 5
    batch_size: Annotated[int, live("points in a mini-batch update; 0 is all of them", ge=0)] = 0
    backend: Annotated[
        Literal["auto", "cpu", "cuda"],
        live("insist on the CPU or on GPUs; auto follows the towers"),
    ] = "auto"
