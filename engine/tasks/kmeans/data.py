"""The data of a k-means run: its points, and the centroids to start from if a file gives them."""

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
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.table import are_default_names
from gputui.engine.jobs import RunSpec
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.points import PointMatrix


class PointSet(msgspec.Struct, frozen=True, tag="kmeans", tag_field="task"):
    points: PointMatrix
    distinct: int
    """Different points, counted as far as the algorithm cares."""
    start: PointMatrix | None = None
    """In the units of the user's file, and not standardised."""

    @classmethod
    def prepare(
        cls,
        config: KMeansRunConfig,
        on_progress: OnProgress | None = None,
        before: "PointSet | None" = None,
    ) -> "PointSet":
        """Read the files that `config` names. A run that has data `before` keeps its start."""
        if len(config.data.train) != 1:
            raise InputError("k-means takes one file of points")
        settings = config.kmeans
        points = PointMatrix.prepare(
            text_to_path(config.data.train[0]),
            config.points,
            unit_length=settings.metric == "cosine",
            on_progress=on_progress,
            before=before.points if before else None,
        )
        if before and points == before.points:
            return before
        if before and len(points.names) != len(before.points.names):
            raise InputError(
                f"the points now have {len(points.names)} columns, and the run's centroids "
                f"have {len(before.points.names)}"
            )
        start = before.start if before else _read_start(settings.init, len(points.names))
        matrix = points.open(cache.folder())
        return cls(
            points,
            count_distinct(matrix.__getitem__, points.rows, settings.k + settings.breath),
            start,
        )

    def reread(self, config: KMeansRunConfig, on_progress: OnProgress) -> "PointSet":
        return self.prepare(config, on_progress, before=self)

    @property
    def stored(self) -> list[StoredFile]:
        return [*self.points.stored, *(self.start.stored if self.start else [])]

    def first_centroids(self, folder: Path) -> NDArray[np.float64] | None:
        """Those that a file gives, as the points are stored. Named columns may be in any order."""
        if self.start is None:
            return None
        given, names = self.start.open(folder), self.start.names
        if not are_default_names(names) and sorted(set(names)) == sorted(self.points.names):
            given = given[:, [names.index(name) for name in self.points.names]]
        return self.points.from_source_units(given)

    def check(self, config: KMeansRunConfig, towers: int) -> None:
        k, rows, width = config.kmeans.k, self.points.rows, len(self.points.names)
        if self.distinct < k:
            raise InputError(too_few_message(self.distinct, k))
        if towers > rows:
            raise InputError(f"{towers} towers cannot share {rows} points: use fewer towers")
        if self.start and (self.start.rows, len(self.start.names)) != (k, width):
            raise InputError(
                f"kmeans.init has {self.start.rows} centroids of {len(self.start.names)} columns, "
                f"and this run needs {k} of {width}"
            )


def _read_start(init: str, width: int) -> PointMatrix | None:
    if init in KMeansConfig.METHODS:
        return None
    path = text_to_path(init)
    if not path.exists():
        raise InputError(
            f"kmeans.init must be k-means++, random or a file, and {path} does not exist"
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
