"""Checks a k-means run's points for `gputui check`: duplicates, constant and dominant columns."""

from functools import partial

import numpy as np

from gputui.engine.io import cache, matrix_checks
from gputui.engine.io.records.fields import are_default_names
from gputui.engine.io.report import DataReport
from gputui.engine.io.sampling import sample
from gputui.engine.io.tables.identity import RowIdentity
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.data import PointSet
from gputui.engine.text import format_bytes, listing, pluralize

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
    if points.encoding:
        more = len(points.encoding.columns) - len(points.first_record)
        report.add_first_record(points.first_record, more)
    if config.kmeans.is_range:
        values_of_k = list(config.kmeans.k_values)
        report.add_line("k", f"{config.kmeans.k}, in {len(values_of_k)} fits", k_values=values_of_k)
    batch = min(config.kmeans.batch_size or count, count)
    report.add_steps(-(-count // batch), pluralize(batch, "point"), count, towers)

    rows = sample(count, matrix_checks.max_rows(len(names), report.quick))
    matrix = points.open(cache.folder())
    values = matrix[rows]
    matrix_checks.row_numbers(report, matrix, names)
    matrix_checks.constant_columns(report, values, names)
    duplicates = rows[matrix_checks.repeats(matrix_checks.hashes(values))].tolist()
    reason = "the same as an earlier row"
    identity = points.identity or RowIdentity((("the points", count),))
    locate = partial(identity.locate, folder=cache.folder())
    report.flag("duplicate_rows", duplicates, locate, "row", reason)
    variances = values.var(axis=0, dtype=np.float64)
    if np.count_nonzero(variances) > 1 and variances.max() > _DOMINANT_SHARE * variances.sum():
        report.warnings.append(
            f"{names[variances.argmax()]} has over {_DOMINANT_SHARE:.0%} of the variance, so it "
            "alone decides the clusters: leave it out if it is an id, or set points.standardise"
        )
    report.add_coverage(
        len(rows), count, f"{len(rows):,} rows were searched, from all over the file"
    )
