"""Describes a k-means run's prepared data, and reads it from the cache."""

import contextlib
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.io.distinct_rows import count_distinct, too_few_message
from gputui.engine.io.records.fields import are_default_names
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.jobs import WEIGHTS
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.points import PointMatrix

CENTROIDS = WEIGHTS + "centroids"
"""The name of the centroids' array in a checkpoint."""


class PointSet(msgspec.Struct, frozen=True, tag="kmeans", tag_field="task"):
    """A k-means run's prepared points and initial centroids."""

    points: PointMatrix
    distinct: int
    """The number of distinct points, counted only up to the most centroids that the run needs."""
    start: PointMatrix | None = None
    """The initial centroids, in the units of the user's file and not standardised."""

    @classmethod
    def prepare(
        cls,
        config: KMeansRunConfig,
        on_progress: OnProgress | None = None,
        before: "PointSet | None" = None,
    ) -> "PointSet":
        """Reads the files that `config` names. With data from `before`, its centroids are kept."""
        if len(config.data.train) != 1:
            raise InputError(
                "k-means takes one file of points, or one folder or quoted glob of shards"
            )
        settings = config.kmeans
        points = PointMatrix.prepare(
            text_to_path(config.data.train[0]),
            config.points,
            missing=config.data.missing,
            unit_length=settings.metric == "cosine",
            on_progress=on_progress,
            before=before.points if before else None,
        )
        if before and points.has_same_rows(before.points):
            return before
        start = (
            before.start if before else _read_initial_centroids(settings.init, len(points.names))
        )
        matrix = points.open(cache.folder())
        distinct = count_distinct(matrix.__getitem__, points.rows, settings.most_centroids)
        return cls(points, distinct, start)

    def reread(self, config: KMeansRunConfig, on_progress: OnProgress) -> "PointSet":
        return self.prepare(config, on_progress, before=self)

    @property
    def stored(self) -> list[StoredFile]:
        return [*self.points.stored, *(self.start.stored if self.start else [])]

    def initial_centroids(self, folder: Path) -> NDArray[np.float64] | None:
        """Returns the file's [k, columns] centroids, scaled as the points are, or None.

        Named columns may be in any order.
        """
        if self.start is None:
            return None
        centroids, names = self.start.open(folder), self.start.names
        if not are_default_names(names) and sorted(set(names)) == sorted(self.points.names):
            centroids = centroids[:, [names.index(name) for name in self.points.names]]
        return self.points.from_source_units(centroids)

    def check(self, config: KMeansRunConfig, towers: int) -> None:
        """Refuses too few points for k or for the towers, and centroids of the wrong shape."""
        k, rows, width = config.kmeans.k_values[-1], self.points.rows, len(self.points.names)
        if self.distinct < k:
            advice = ": end the range of k there, or lower" if config.kmeans.is_range else ""
            raise InputError(too_few_message(self.distinct, k) + advice)
        if towers > rows:
            raise InputError(f"{towers} towers cannot share {rows} points: use fewer towers")
        if self.start and (self.start.rows, len(self.start.names)) != (k, width):
            raise InputError(
                f"kmeans.init has {self.start.rows} centroids of {len(self.start.names)} columns, "
                f"and this run needs {k} of {width}"
            )


def _read_initial_centroids(init: str, width: int) -> PointMatrix | None:
    if init in KMeansConfig.METHODS:
        return None
    path = text_to_path(init)
    if not path.exists():
        raise InputError(
            f"kmeans.init must be {', '.join(KMeansConfig.METHODS)} or a file, "
            f"and {path} does not exist"
        )
    try:
        return PointMatrix.prepare(path, TableConfig())
    except InputError:
        # The points.* keys describe the other file. But its width tells what `1,5` means here.
        options = TableConfig(decimal="comma") if width == 1 else TableConfig(separator="comma")
        with contextlib.suppress(InputError):
            return PointMatrix.prepare(path, options)
        raise


KMeansRun = RunSpec[KMeansRunConfig, PointSet]
