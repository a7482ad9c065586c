"""Assigns new rows to a run's centroids, a block at a time, and writes them with their clusters."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import scaling
from gputui.engine.io.source_file import file_notice
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.io.tables.files import find_shards
from gputui.engine.io.tables.matrix import MAX_MAGNITUDE
from gputui.engine.io.tables.new_table import NewRows, NewTable
from gputui.engine.kmeans.shards import Matrix, Vector
from gputui.engine.kmeans.towers import Backend, ShardedPoints
from gputui.engine.runs.export_predictions import Answered, write_outputs, write_with_input
from gputui.engine.runs.export_tables import is_npy
from gputui.engine.tasks.kmeans.data import CENTROIDS, KMeansRun
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.text import pluralize


def predict(
    checkpoint: LoadedCheckpoint, source: Path, target: Path, notices: list[str]
) -> tuple[int, int]:
    """Writes each row's cluster, and in a table its distance. Returns the rows and columns."""
    centroids = checkpoint.arrays[CENTROIDS]
    backend = Backend.for_devices(checkpoint.devices, len(centroids))
    blocks = (
        (rows, *_nearest(rows.features, centroids, backend))
        for rows in _new_points(checkpoint.spec, source, centroids.dtype.name, notices)
    )
    if is_npy(target):
        return write_outputs(target, ((rows.kept, labels) for rows, labels, _ in blocks))
    tables = (
        Answered(rows, [("cluster", pa.array(labels)), ("distance", pa.array(distances))])
        for rows, labels, distances in blocks
    )
    return write_with_input(target, tables, notices)


def _nearest(
    points: Matrix, centroids: Matrix, backend: Backend
) -> tuple[NDArray[np.int32], Vector]:
    """Returns the label of each point's nearest centroid, and the Euclidean distance to it."""
    labels, distances = np.empty(len(points), np.int32), np.empty(len(points))
    if len(points):
        for rows, found, squares in ShardedPoints(points, None, backend).nearest(centroids):
            labels[rows], distances[rows] = found, np.sqrt(squares)
    return labels, distances


def _new_points(spec: KMeansRun, source: Path, dtype: str, notices: list[str]) -> Iterator[NewRows]:
    """Yields the input with its features prepared as the run's points were, then adds notices."""
    config, points, largest = spec.config, spec.data.points, MAX_MAGNITUDE[dtype]
    encoding = points.encoding or FeatureEncoding(points.names)
    shards = find_shards(source)
    table = NewTable(shards, encoding, config.points, config.data.missing, largest=largest)
    count = zeros = 0
    for rows in table.blocks():
        values, kept = rows.features, rows.kept
        if points.means:
            with np.errstate(over="ignore"):
                values = points.from_source_units(values)
            if (far := np.abs(values) > largest).any():
                row, column = np.argwhere(far)[0]
                raise InputError(
                    f"{source}, row {count + np.flatnonzero(kept)[row] + 1:,}: once standardised, "
                    f"{points.names[column]} is so large that its square would overflow"
                )
        if config.kmeans.metric == "cosine":
            has_direction, kept = values.any(axis=1), kept.copy()
            kept[rows.kept] = has_direction
            zeros += int((~has_direction).sum())
            values = scaling.unit_rows(values if has_direction.all() else values[has_direction])
        count += len(kept)
        yield replace(rows, kept=kept, features=np.ascontiguousarray(values, dtype))
    if not count:
        raise InputError(f"{source} has no rows")
    notices += table.notices
    if zeros:
        what = f"{pluralize(zeros, 'row')} of zeros{' once standardised' if points.means else ''}"
        why = "the cosine metric needs a direction"
        notices.append(file_notice(source, f"no answer for {what}: {why}"))
