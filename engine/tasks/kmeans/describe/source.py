"""Reads the points' own file again, for the cells that the run did not keep.

Each row is prepared as the run's was and compared with it, so no other row can take its place.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import scaling
from gputui.engine.io.records.fields import are_default_names
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.io.tables.files import find_shards
from gputui.engine.io.tables.matrix import Matrix
from gputui.engine.io.tables.new_table import NewTable
from gputui.engine.tasks.kmeans.data import KMeansRun
from gputui.engine.tasks.kmeans.describe.text_file import Cells
from gputui.engine.tasks.kmeans.points import PointMatrix


class SourceChanged(InputError):
    """The file no longer has the rows that the run clustered."""


def source_path(spec: KMeansRun) -> Path:
    return text_to_path(spec.config.data.train[0])


def reread(spec: KMeansRun, prepared: Matrix) -> Iterator[tuple[Matrix, Cells]]:
    """Yields the points in their own units, with their cells in all the file's columns.

    Raises InputError or OSError, perhaps only at the end, if the file does not give these points.
    """
    points, config, start = spec.data.points, spec.config, 0
    encoding = points.encoding or FeatureEncoding(points.names)
    shards = find_shards(source_path(spec))
    table = NewTable(shards, encoding, config.points, config.data.missing, largest=np.inf)
    for rows in table.blocks():
        if count := len(rows.features):
            if not _are_same(spec, rows.features, prepared[start : start + count]):
                raise SourceChanged
            start += count
            cells = rows.cells if rows.kept.all() else [x.filter(rows.kept) for x in rows.cells]
            yield rows.features, (_names(rows.names, points), cells)
    if start != points.rows:
        raise SourceChanged


def _names(names: Sequence[str], points: PointMatrix) -> Sequence[str]:
    """Calls a table's column of ids what the run does, where there is no header to name it."""
    others = set(names) - set(points.encoding.columns if points.encoding else ())
    has_id = points.identity and points.identity.id_names == ("id",)
    if has_id and len(others) == 1 and are_default_names(names):
        return ["id" if name in others else name for name in names]
    return names


def _are_same(spec: KMeansRun, features: Matrix, prepared: Matrix) -> bool:
    if features.shape != prepared.shape:
        return False
    points, is_cosine = spec.data.points, spec.config.kmeans.metric == "cosine"
    values = points.from_source_units(features) if points.means else features
    with np.errstate(all="ignore"):
        values = (scaling.unit_rows(values) if is_cosine else values).astype(prepared.dtype)
        if np.array_equal(values, prepared):
            return True
        # An earlier release may have rounded differently as it scaled the points.
        rounding = 8 * float(np.finfo(prepared.dtype).eps) * (is_cosine or bool(points.means))
        return np.allclose(values, prepared, rounding, rounding)
