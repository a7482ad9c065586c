"""Findings in the points of a k-means run."""

import numpy as np

from gputui.engine.config.schema import Config
from gputui.engine.data import cache
from gputui.engine.data.findings import matrix
from gputui.engine.data.findings.report import Survey
from gputui.engine.data.frames.mapped import sample
from gputui.engine.data.pointset import PointSet
from gputui.engine.data.tables.table import listing, made_up_names
from gputui.engine.files import text_to_path
from gputui.engine.text import amount, counted, printable

_DOMINANT = 0.99
"""A column's share of the variance at which the others no longer matter."""


def examine(found: Survey, config: Config, data: PointSet, towers: int) -> None:
    points = data.points
    count, names = points.rows, points.names
    size = f"{count:,} × {len(names):,} {points.dtype}, {amount(points.file.size)}"
    found.say("points", size, points=count, features=len(names))
    if not made_up_names(names):
        found.say("columns", listing(names), columns=list(names))
    batch = min(config.kmeans.batch_size or count, count)
    found.steps(-(-count // batch), counted(batch, "point"), count, towers)

    rows = sample(count, matrix.most_rows(len(names)))
    values = points.open(cache.folder())[rows]
    name = printable(text_to_path(config.data.train[0]).name)
    matrix.constant_columns(found, values, names)
    again = rows[matrix.repeats(matrix.hashes(values))].tolist()
    why = "the same as an earlier row"
    found.flag("duplicate_rows", again, lambda row: (name, row + 1), "row", why)
    variances = values.var(axis=0, dtype=np.float64)
    if np.count_nonzero(variances) > 1 and variances.max() > _DOMINANT * variances.sum():
        found.warnings.append(
            f"{names[variances.argmax()]} has over {_DOMINANT:.0%} of the variance, so it alone "
            "decides the clusters: leave it out if it is an id, or set points.standardise"
        )
    found.examined(len(rows), count, f"{len(rows):,} rows were searched, from all over the file")
