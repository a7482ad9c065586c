"""Findings in the points of a k-means run."""

import numpy as np

from gputui.engine.files import text_to_path
from gputui.engine.io import cache, matrix_checks
from gputui.engine.io.report import DataReport
from gputui.engine.io.sampling import sample
from gputui.engine.io.tables.table import are_default_names, listing
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.data import PointSet
from gputui.engine.text import format_bytes, pluralize, printable

_DOMINANT = 0.99
"""A column's share of the variance at which the others no longer matter."""


def check_data(found: DataReport, config: KMeansRunConfig, data: PointSet, towers: int) -> None:
    points = data.points
    count, names = points.rows, points.names
    size = f"{count:,} × {len(names):,} {points.dtype}, {format_bytes(points.file.size)}"
    found.add_line("points", size, points=count, features=len(names))
    if not are_default_names(names):
        found.add_line("columns", listing(names), columns=list(names))
    batch = min(config.kmeans.batch_size or count, count)
    found.add_steps(-(-count // batch), pluralize(batch, "point"), count, towers)

    rows = sample(count, matrix_checks.max_rows(len(names)))
    values = points.open(cache.folder())[rows]
    name = printable(text_to_path(config.data.train[0]).name)
    matrix_checks.constant_columns(found, values, names)
    again = rows[matrix_checks.repeats(matrix_checks.hashes(values))].tolist()
    why = "the same as an earlier row"
    found.flag("duplicate_rows", again, lambda row: (name, row + 1), "row", why)
    variances = values.var(axis=0, dtype=np.float64)
    if np.count_nonzero(variances) > 1 and variances.max() > _DOMINANT * variances.sum():
        found.warnings.append(
            f"{names[variances.argmax()]} has over {_DOMINANT:.0%} of the variance, so it alone "
            "decides the clusters: leave it out if it is an id, or set points.standardise"
        )
    found.add_coverage(
        len(rows), count, f"{len(rows):,} rows were searched, from all over the file"
    )
