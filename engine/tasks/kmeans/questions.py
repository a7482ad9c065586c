"""Exports a k-means run's centroids, and the cluster of each point."""

from pathlib import Path
from typing import Any

from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io.tables.identity import RowIdentity
from gputui.engine.jobs import Arrays
from gputui.engine.queries import Answer, Question
from gputui.engine.runs.export_tables import write_matrix
from gputui.engine.tasks.kmeans.data import CENTROIDS, KMeansRun
from gputui.engine.tasks.kmeans.describe.question import DescribeClusters
from gputui.engine.tasks.kmeans.labels import write_labels
from gputui.engine.tasks.questions import LoadedCheckpoint, Predict, TaskQuestions


class LabelPoints(Question, frozen=True):
    """Asks for each point's nearest centroid to be written to `target`."""

    target: str
    with_ids: bool = False


class KMeansQuestions(TaskQuestions):
    """Writes the results of k-means as .npy files or as tables."""

    question_type = LabelPoints | Predict | DescribeClusters
    predict_keys = ("points.array",)

    def write_centroids(self, spec: KMeansRun, arrays: Arrays, target: Path) -> None:
        points = spec.data.points
        write_matrix(target, points.names, points.to_source_units(arrays[CENTROIDS]))

    def export_labels(self, target: Path, with_ids: bool) -> Question:
        return LabelPoints(path_to_text(target), with_ids)

    def describe(
        self, clusters: list[int], largest: int | None, rows: int, text: Path | None, plot: bool
    ) -> Question:
        return DescribeClusters(clusters, largest, rows, path_to_text(text) if text else "", plot)

    def answer(self, question: Any, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        if isinstance(question, DescribeClusters):
            from gputui.engine.tasks.kmeans.describe.report import describe  # Arrow and Numba

            answer.description = describe(question, checkpoint, answer.notices)
            return
        if isinstance(question, Predict):
            from gputui.engine.tasks.kmeans.predict import predict  # this loads Arrow and Numba

            answer.shape = question.write(predict, checkpoint, answer.notices)
            return
        from gputui.engine.kmeans.towers import Backend, ShardedPoints  # this loads Numba

        spec: KMeansRun = checkpoint.spec
        centroids = checkpoint.arrays[CENTROIDS]
        points = spec.data.points.open(checkpoint.folder.data)
        sharded = ShardedPoints(
            points, None, Backend.for_devices(checkpoint.devices, len(centroids))
        )
        chunks = (labels for _, labels, _ in sharded.nearest(centroids))
        identity = spec.data.points.identity or RowIdentity((("", len(points)),))
        if question.with_ids and not identity.id_names:
            answer.notices.append(
                "the points have no column of ids; points.ids names one at a start"
            )
        target = text_to_path(question.target)
        write_labels(chunks, identity, checkpoint.folder.data, target, with_ids=question.with_ids)
