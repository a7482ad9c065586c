"""Builds the description of a run's clusters, from its points and from the user's files."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gputui.engine.descriptions import ClusterReport, ClusterSummary, ExampleRow
from gputui.engine.errors import InputError, describe_os_error, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io.records.cells import DecimalMark
from gputui.engine.io.records.fields import are_default_names
from gputui.engine.io.tables.identity import RowIdentity
from gputui.engine.io.tables.matrix import Matrix
from gputui.engine.kmeans.towers import Backend
from gputui.engine.run_spec import AnyRunSpec
from gputui.engine.tasks.kmeans.data import CENTROIDS, KMeansRun
from gputui.engine.tasks.kmeans.describe import source
from gputui.engine.tasks.kmeans.describe.cells import OtherColumns
from gputui.engine.tasks.kmeans.describe.question import DescribeClusters
from gputui.engine.tasks.kmeans.describe.scan import PointScan
from gputui.engine.tasks.kmeans.describe.text_file import TextFile
from gputui.engine.tasks.kmeans.describe.words import WORDS
from gputui.engine.tasks.questions import LoadedCheckpoint

_COLUMNS = 20


def describe(
    question: DescribeClusters, checkpoint: LoadedCheckpoint, notices: list[str]
) -> ClusterReport:
    """Describes the checkpoint's clusters, and adds to `notices` whatever had to be left out."""
    spec: KMeansRun = checkpoint.spec
    centroids, points = checkpoint.arrays[CENTROIDS], spec.data.points
    k = len(centroids)
    for cluster in question.clusters:
        if not 0 <= cluster < k:
            raise InputError(f"there is no cluster {cluster}: they are numbered from 0 to {k - 1}")
    text_file = _open_text(question, checkpoint, notices)
    prepared = points.open(checkpoint.folder.data)
    backend = Backend.for_devices(checkpoint.devices, k)
    with wrap_os_errors("cannot describe the clusters"), tempfile.TemporaryFile() as label_file:
        scan = PointScan(spec, prepared, centroids, backend, question.rows, label_file)
        by_size = np.argsort(-scan.sizes, kind="stable").tolist()
        clusters = list(dict.fromkeys(question.clusters)) or by_size[: question.largest]
        report = _Report(spec, checkpoint.folder.data, scan, notices)
        report.read_source(prepared)
        if text_file:
            report.read_text(text_file)
    summaries = report.summaries(clusters, question.rows)
    if scan.features.anonymous and not (text_file or report.has_text):
        notices.append(
            f"{scan.features.anonymous:,} numbered columns look like an embedding, and are "
            "not listed. If a file has each row's text, name it with --text or describe.text"
        )
    return ClusterReport(
        k=k,
        points=points.rows,
        files=len(report.identity.files),
        spread=math.sqrt(scan.errors.sum() / points.rows),
        units="own" if report.has_own_units else "unit length",
        clusters=summaries,
        plot=scan.plot(clusters) if question.plot else None,
    )


def _open_text(
    question: DescribeClusters, checkpoint: LoadedCheckpoint, notices: list[str]
) -> TextFile | None:
    """A file that the question names must fit. One in the config may have gone since it was set."""
    points = checkpoint.spec.data.points
    if question.text:
        return TextFile(text_to_path(question.text), points)
    latest: AnyRunSpec = checkpoint.folder.spec()
    if configured := latest.config.describe.text:
        try:
            return TextFile(text_to_path(configured), points)
        except InputError as error:
            notices.append(f"describe.text is not used: {error}")
    return None


class _Report:
    """Joins the clusters with the rows' ids, and with the cells of the files that can be read."""

    def __init__(self, spec: KMeansRun, folder: Path, scan: PointScan, notices: list[str]) -> None:
        self._spec, self._folder, self._notices = spec, folder, notices
        self._scan, self._numbers = scan, scan.features.numbers
        points = spec.data.points
        self.identity = points.identity or RowIdentity(
            ((source.source_path(spec).name, points.rows),)
        )
        self._examples = np.union1d(scan.nearest.rows, scan.farthest.rows)
        places = self.identity.identify(self._examples, folder)
        self._places = dict(zip(self._examples.tolist(), places, strict=True))
        self._described = set(points.encoding.columns if points.encoding else points.names)
        """The columns that a further file would only repeat."""
        self._files: list[OtherColumns] = []
        self.has_own_units = spec.config.kmeans.metric != "cosine"
        self.has_text = False

    def read_source(self, prepared: Matrix) -> None:
        """Adds what only the points' own file has, or else a notice that says why it cannot."""
        points, path = self._spec.data.points, source.source_path(self._spec)
        if points.file.in_place and self.has_own_units:  # the points are that very file
            return
        if points.file.piped:
            problem = "the points came from a pipe"
        else:
            try:
                return self._read_source(path, prepared)
            except source.SourceChanged:
                problem = f"{path} has changed since the run read it"
            except (InputError, OSError) as error:
                reason = describe_os_error(error) if isinstance(error, OSError) else error
                problem = f"the points' file cannot be read again ({reason})"
        lost = "any other columns and text are left out"
        if not self.has_own_units and self._scan.features.named:
            lost += ", and the means are those of the rows as scaled to length 1"
        self._notices.append(f"{problem}: the rows are those that the run kept, so {lost}")

    def _read_source(self, path: Path, prepared: Matrix) -> None:
        scan, start, decimal = self._scan, 0, self._spec.config.points.decimal
        mark: DecimalMark | None = None if decimal == "auto" else decimal
        other = OtherColumns(
            path,
            scan.sizes,
            self._examples,
            skipped=self._described,
            ids=self.identity.id_names,
            mark=mark,
        )
        numbers = scan.features.new_numbers()
        for features, (names, columns) in source.reread(self._spec, prepared):
            labels = scan.labels(start, len(features))
            numbers.add(labels, features[:, scan.features.named])
            other.add(labels, names, columns)
            start += len(features)
        for row, found in other.ids.items():
            kept = self._places[row].ids
            if any(kept.get(name, cell).strip() != cell for name, cell in found.items()):
                raise source.SourceChanged
        self._numbers, self.has_own_units = numbers, True
        self._add(other)

    def read_text(self, file: TextFile) -> None:
        scan, start = self._scan, 0
        # Two files with no header have the same names for different columns.
        repeated = [name for name in self._described if not are_default_names([name])]
        other = OtherColumns(
            file.path, scan.sizes, self._examples, skipped=repeated, is_lines=file.is_lines
        )
        for names, columns in file.blocks(self._folder):
            if count := len(columns[0]):
                other.add(scan.labels(start, count), names, columns)
                start += count
        self._add(other)

    def _add(self, other: OtherColumns) -> None:
        self._files.append(other)
        self._described |= other.summarised
        self._notices += other.notices
        self.has_text |= bool(other.texts)

    def summaries(self, clusters: Sequence[int], rows: int) -> list[ClusterSummary]:
        scan, sizes = self._scan, self._scan.sizes
        columns = [self._numbers.result(clusters, _COLUMNS)]
        columns += [file.columns(clusters) for file in self._files]
        categories = [scan.features.categories(clusters, sizes)]
        categories += [file.categories(clusters) for file in self._files]
        with_text = next((file for file in reversed(self._files) if file.texts), None)
        texts = with_text.texts if with_text else {}
        words = with_text.words.result() if with_text else self._tokens(clusters)
        self.has_text |= bool(words)
        said = with_text.text_names if with_text else ()  # a run may have taken its text for ids

        def example(row: int, key: float) -> ExampleRow:
            place = self._places[row]
            ids = {name: cell for f in self._files for name, cell in f.ids.get(row, {}).items()}
            ids = {name: cell for name, cell in (ids | place.ids).items() if name not in said}
            return ExampleRow(place.file, place.row, math.sqrt(abs(key)), ids, texts.get(row, ""))

        def summary(cluster: int) -> ClusterSummary:
            size = int(sizes[cluster])
            found = (column for each in columns for column in each[cluster])
            return ClusterSummary(
                cluster=cluster,
                size=size,
                share=size / self._spec.data.points.rows,
                spread=math.sqrt(scan.errors[cluster] / size) if size else None,
                columns=sorted(found, key=lambda column: -abs(column.effect))[:_COLUMNS],
                categories=[column for each in categories for column in each[cluster]],
                words=words.get(cluster, []),
                nearest=[example(*row) for row in scan.nearest.of(cluster)[:rows]],
                farthest=[example(*row) for row in scan.farthest.of(cluster)],
            )

        return [summary(cluster) for cluster in clusters]

    def _tokens(self, clusters: Sequence[int]) -> dict[int, list[str]]:
        """Returns the tokens nearest each centroid, if the points are word vectors."""
        if self.identity.id_names != ("id",) or not are_default_names(self._spec.data.points.names):
            return {}
        tokens = {row: place.ids["id"] for row, place in self._places.items()}
        if 2 * sum(token.isalpha() for token in tokens.values()) <= len(tokens):
            return {}
        nearest = self._scan.nearest
        return {at: [tokens[row] for row, _ in nearest.of(at)[:WORDS]] for at in clusters}
