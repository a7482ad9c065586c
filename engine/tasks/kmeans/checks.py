"""Checks a k-means run's points for `gputui check`: duplicates, constant and dominant columns."""

import numpy as np

from gputui.engine.files import text_to_path
from gputui.engine.io import cache, matrix_checks
from gputui.engine.io.report import DataReport
from gputui.engine.io.sampling import sample
from gputui.engine.io.tables.table import are_default_names, listing
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.data import PointSet
from gputui.engine.text import format_bytes, pluralize, printable

_DOMINANT_SHARE = 0.99
"""A column with this share of the variance decides the clusters by itself."""


def check_data(report: DataReport, config: KMeansRunConfig, data: PointSet, towers: int) -> None:
    """Adds the figures and the warnings about `data` to `report`."""
    points = data.points
    count, names = points.rows, points.names
    size = f"{count:,} × {len(names):,} {points.dtype}, {format_bytes(points.file.size)}"
    report.add_line("points", size, points=count, features=len(names))
    if not are_default_names(names):
        report.add_line("columns", listing(names), columns=list(names))
    batch = min(config.kmeans.batch_size or count, count)
    report.add_steps(-(-count // batch), pluralize(batch, "point"), count, towers)

    rows = sample(count, matrix_checks.max_rows(len(names)))
    values = points.open(cache.folder())[rows]
    name = printable(text_to_path(config.data.train[0]).name)
    matrix_checks.constant_columns(report, values, names)
    duplicates = rows[matrix_checks.repeats(matrix_checks.hashes(values))].tolist()
    reason = "the same as an earlier row"
    report.flag("duplicate_rows", duplicates, lambda row: (name, row + 1), "row", reason)
    variances = values.var(axis=0, dtype=np.float64)
    if np.count_nonzero(variances) > 1 and variances.max() > _DOMINANT_SHARE * variances.sum():
        report.warnings.append(
            f"{names[variances.argmax()]} has over {_DOMINANT_SHARE:.0%} of the variance, so it "
            "alone decides the clusters: leave it out if it is an id, or set points.standardise"
        )
    report.add_coverage(
        len(rows), count, f"{len(rows):,} rows were searched, from all over the file"
    )
