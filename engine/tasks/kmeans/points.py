"""Reads a table into the cache as a matrix of points, which is memory-mapped and never loaded."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import cache, scaling
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.io.records.fields import are_default_names
from gputui.engine.io.report import MAX_RECORD_CELLS
from gputui.engine.io.tables.config import MissingPolicy, TableConfig
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.io.tables.files import Shards, find_shards
from gputui.engine.io.tables.identity import RowIdentity
from gputui.engine.io.tables.matrix import Matrix, float_type
from gputui.engine.io.tables.raw_table import RawTable, read_table
from gputui.engine.io.tables.stream import TableRequest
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
    encoding: FeatureEncoding | None = None
    """How the table's cells became numbers. Older runs lack this and the fields below."""
    identity: RowIdentity | None = None
    first_record: tuple[tuple[str, str], ...] = ()

    @classmethod
    def prepare(
        cls,
        path: Path,
        options: TableConfig,
        *,
        missing: MissingPolicy = "refuse",
        unit_length: bool = False,
        on_progress: OnProgress | None = None,
        before: "PointMatrix | None" = None,
    ) -> "PointMatrix":
        """Reads, checks and caches a table, from a file, a folder of shards or a glob.

        The points from `before` give the columns and their encoding. If they came from a pipe,
        they are kept as they were.
        """
        if before and before.file.piped and is_piped(path):
            return before
        encoding = (before.encoding or FeatureEncoding(before.names)) if before else None
        request = TableRequest(
            options,
            missing,
            expected=encoding.expected if encoding else None,
            # A run that holds a float32 copy of float16 must find the same bytes again.
            keeps_float16=before is None or before.dtype == "float16",
        )
        with wrap_os_errors("cannot prepare the points"):
            shards = find_shards(path)
            if any(map(is_piped, shards.files)):
                points = _read(shards, request, encoding, unit_length, on_progress)
                return replace(points, file=replace(points.file, piped=True))
            stamp = cache.stamp(shards.files, (shards, request, encoding, unit_length))
            if (cached := cache.recall(stamp, cls)) and cache.renew(cached.stored[1:]):
                return cached
            points = _read(shards, request, encoding, unit_length, on_progress)
            cache.remember(stamp, points, points.file)
            return points

    @property
    def stored(self) -> list[StoredFile]:
        return [self.file, *(self.identity.stored if self.identity else [])]

    def has_same_rows(self, earlier: "PointMatrix") -> bool:
        """Returns whether these are the points that were read `earlier`, with the same ids."""

        def content(points: PointMatrix) -> object:
            return points.file.digest, points.file.in_place, points.means, points.deviations

        return content(self) == content(earlier) and earlier.identity in (None, self.identity)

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
    shards: Shards,
    request: TableRequest,
    encoding: FeatureEncoding | None,
    unit_length: bool,
    on_progress: OnProgress | None,
) -> PointMatrix:
    size = sum(file.stat().st_size for file in shards.files if file.is_file())

    def report(start: float, end: float) -> Callable[[float], None]:
        """Returns the callback for a stage that takes this part of the whole."""
        return lambda done: (
            on_progress(int((start + (end - start) * done) * size), size) if on_progress else None
        )

    with read_table(shards, request, report(0, 0.8)) as table:
        notices = list(table.notices)
        if encoding is None:
            encoding = FeatureEncoding.fit([(table, table.kept)])
            if not are_default_names(table.header):
                encoding = replace(encoding, header=table.header)
            notices += encoding.describe(table.path)
        elif len(table.features) != len(encoding.columns):
            raise InputError(
                f"the points now have {len(table.features)} columns, and the run's centroids "
                f"have {len(encoding.columns)}"
            )
        else:
            notices += encoding.describe_unseen(table)
        identity, dtype = RowIdentity.of(table), table.values.dtype
        if request.options.standardise or unit_length or table.has_missing or encoding.categories:
            dtype = float_type(dtype)  # float16 would round what is computed
        points = PointMatrix(
            file=StoredFile("", 0),
            rows=len(table.values if table.kept is None else table.kept),
            names=encoding.names,
            dtype=dtype.name,
            encoding=encoding,
            identity=identity,
            first_record=table.first_record(MAX_RECORD_CELLS),
        )
        if request.options.standardise:
            moments = scaling.Moments(len(points.names))
            for block in _encoded(table, encoding, report(0.8, 0.9)):
                moments.add(block)
            means, deviations = (tuple(each.tolist()) for each in moments.result())
            points = replace(points, means=means, deviations=deviations)
        if points.means or unit_length or encoding.changes(table):
            file = _store(points, identity, _encoded(table, encoding, report(0.9, 1)), unit_length)
        elif table.draft:
            file = StoredFile(table.draft.keep(), table.draft.size)
        else:
            file, points = cache.in_place(shards.files[0]), replace(points, offset=table.offset)
    report(0, 1)(1)
    return replace(points, file=replace(file, notices=(*notices, *file.notices)))


def _encoded(
    table: RawTable, encoding: FeatureEncoding, report: Callable[[float], None]
) -> Iterator[Matrix]:
    encode = encoding.encoder(table)
    for block, done in table.blocks(table.kept, len(encoding.names)):
        yield encode(block)
        report(done)


def _store(
    points: PointMatrix, identity: RowIdentity, blocks: Iterator[Matrix], unit_length: bool
) -> StoredFile:
    rows = 0
    with cache.draft("the points") as draft:
        for block in blocks:
            block = points.from_source_units(block) if points.means else block
            if unit_length:
                if not (nonzero := np.any(block, axis=1)).all():
                    name, row = identity.locate(rows + int(nonzero.argmin()), cache.folder())
                    raise InputError(
                        f"{name}, row {row} is all zeros"
                        f"{' once standardised' if points.means else ''}, so it has no direction "
                        "for the cosine metric: remove it, or use the Euclidean one"
                    )
                block = scaling.unit_rows(block)
            draft.write(block.astype(points.dtype, copy=False).tobytes())
            rows += len(block)
        return StoredFile(draft.keep(), draft.size)
