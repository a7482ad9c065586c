"""Reads a table into the cache as a matrix of points, which is memory-mapped and never loaded."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import cache, scaling, tables
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.table import Matrix, NumericTable, slices
from gputui.engine.pipes import is_piped


class PointMatrix(msgspec.Struct, frozen=True, omit_defaults=True, tag="kmeans", tag_field="task"):
    """The location and shape of a prepared matrix with one point in each row."""

    file: StoredFile
    rows: int
    names: tuple[str, ...]
    dtype: cache.NumericDtype
    offset: int = 0
    """Where the numbers start in a file that is mapped in place."""
    means: tuple[float, ...] = ()
    """The mean that standardising subtracted from each column. Empty if not standardised."""
    deviations: tuple[float, ...] = ()
    """The deviation that standardising then divided each column by."""

    @classmethod
    def prepare(
        cls,
        path: Path,
        options: TableConfig,
        *,
        unit_length: bool = False,
        on_progress: OnProgress | None = None,
        before: "PointMatrix | None" = None,
    ) -> "PointMatrix":
        """Reads, checks and caches a table. If `before` came from a pipe, it is kept as it was."""
        with wrap_os_errors("cannot prepare the points"):
            if is_piped(path):
                if before and before.file.piped:
                    return before
                points = _read(path, options, unit_length, on_progress)
                return replace(points, file=replace(points.file, piped=True))
            stamp = cache.stamp([path], (options, unit_length))
            if cached := cache.recall(stamp, cls):
                return cached
            points = _read(path, options, unit_length, on_progress)
            cache.remember(stamp, points, points.file)
            return points

    @property
    def stored(self) -> list[StoredFile]:
        return [self.file]

    def open(self, folder: Path) -> Matrix:
        """Maps the points as a read-only, C-contiguous [rows, columns] array."""
        path, shape = cache.locate(self.file, folder), (self.rows, len(self.names))
        return np.asarray(np.memmap(path, np.dtype(self.dtype), "r", self.offset, shape))

    def to_source_units(self, centroids: ArrayLike) -> NDArray[np.float64]:
        """Undoes the standardising of [k, columns] centroids."""
        values = np.array(centroids, np.float64)
        return values * self.deviations + self.means if self.means else values

    def from_source_units(self, centroids: ArrayLike) -> NDArray[np.float64]:
        """Standardises [k, columns] centroids as the points were."""
        values = np.array(centroids, np.float64)
        return (values - self.means) / self.deviations if self.means else values


def _read(
    path: Path, options: TableConfig, unit_length: bool, on_progress: OnProgress | None
) -> PointMatrix:
    def report(done: float) -> None:
        if on_progress:
            on_progress(int(done * size), size)

    size = path.stat().st_size if path.is_file() else 0
    with tables.open_table(path, options, lambda: report(0)) as table:
        if options.standardise:
            return _store_standardised(table, unit_length, report)
        if table.offset is not None and size >= cache.IN_PLACE_BYTES and not unit_length:
            rows = sum(len(block) for block in _with_progress(table.checked(), report))
            file = cache.in_place(path)
            return PointMatrix(file, rows, table.names, table.dtype.name, table.offset)
        return _store(table, _with_progress(table.checked(), report), unit_length)


def _store_standardised(
    table: NumericTable, unit_length: bool, report: Callable[[float], None]
) -> PointMatrix:
    """Stores standardised points in two passes. The first saves the numbers, to parse text once."""
    moments = scaling.Moments(len(table.names))
    with cache.draft("the points") as raw:
        for block in _with_progress(table.checked(), lambda done: report(0.8 * done)):
            moments.add(block)
            raw.write(block.tobytes())
        means, deviations = moments.result()
        matrix = np.memmap(raw.flushed(), table.dtype, "r").reshape(-1, len(table.names))
        blocks = _with_progress(slices(matrix), lambda done: report(0.8 + 0.2 * done))
        scaled = ((block - means) / deviations for block in blocks)
        points = _store(table, scaled, unit_length, standardised=True)
    return replace(points, means=tuple(means.tolist()), deviations=tuple(deviations.tolist()))


def _store(
    table: NumericTable, blocks: Iterator[Matrix], unit_length: bool, *, standardised: bool = False
) -> PointMatrix:
    rows = 0
    with cache.draft("the points") as draft:
        for block in blocks:
            if unit_length:
                if not (nonzero := np.any(block, axis=1)).all():
                    raise InputError(
                        f"{table.path}, row {rows + int(nonzero.argmin()) + 1} is all zeros"
                        f"{' once standardised' if standardised else ''}, so it has no direction "
                        "for the cosine metric: remove it, or use the Euclidean one"
                    )
                block = scaling.unit_rows(block)
            draft.write(block.astype(table.dtype, copy=False).tobytes())
            rows += len(block)
        stored = StoredFile(draft.keep(), draft.size, notices=tuple(table.notices))
    return PointMatrix(stored, rows, table.names, table.dtype.name)


def _with_progress(
    blocks: Iterator[tuple[Matrix, float]], report: Callable[[float], None]
) -> Iterator[Matrix]:
    for block, done in blocks:
        yield block
        report(done)
