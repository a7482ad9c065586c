"""Exports a k-means run's centroids, and the cluster of each point."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.jobs import Arrays
from gputui.engine.queries import Answer, Question
from gputui.engine.runs.export_files import atomic_file, csv_cell
from gputui.engine.tasks.kmeans.data import CENTROIDS, KMeansRun
from gputui.engine.tasks.questions import LoadedCheckpoint, TaskQuestions


class LabelPoints(Question, frozen=True):
    """Asks for each point's nearest centroid to be written to `target`."""

    target: str


class KMeansQuestions(TaskQuestions):
    """Writes the results of k-means as .npy or CSV files."""

    question_type = LabelPoints

    def write_centroids(self, spec: KMeansRun, arrays: Arrays, target: Path) -> None:
        points = spec.data.points
        write_table(points.to_source_units(arrays[CENTROIDS]), points.names, target)

    def export_labels(self, target: Path) -> Question:
        return LabelPoints(path_to_text(target))

    def answer(self, question: LabelPoints, checkpoint: LoadedCheckpoint, answer: Answer) -> None:
        from gputui.engine.kmeans.towers import Backend, ShardedPoints  # this loads Numba

        spec: KMeansRun = checkpoint.spec
        centroids = checkpoint.arrays[CENTROIDS]
        points = spec.data.points.open(checkpoint.folder.data)
        sharded = ShardedPoints(
            points, None, Backend.for_devices(checkpoint.devices, len(centroids))
        )
        chunks = (labels for _, labels, _ in sharded.nearest(centroids))
        _write_labels(chunks, len(points), text_to_path(question.target))


def _write_labels(chunks: Iterable[NDArray[np.int32]], count: int, target: Path) -> None:
    """Write each point's cluster, counted from 0, as .npy or as one CSV column."""
    with atomic_file(target) as temp, temp.open("wb") as file:
        if target.suffix.lower() == ".npy":
            header = {"descr": "<i4", "fortran_order": False, "shape": (count,)}
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in chunks:
                file.write(chunk.astype("<i4").tobytes())
        else:
            file.write(b"cluster\n")
            for chunk in chunks:
                file.write("".join(f"{label}\n" for label in chunk.tolist()).encode())


def write_table(matrix: NDArray[Any], names: Sequence[str], target: Path) -> None:
    """Write a matrix as .npy, or as CSV under the names of its columns."""
    with atomic_file(target) as temp, temp.open("wb") as file:
        if target.suffix.lower() == ".npy":
            np.save(file, matrix)
            return
        with io.TextIOWrapper(file, "utf-8", newline="") as text:
            table = csv.writer(text, lineterminator="\n")
            table.writerow(map(csv_cell, names))
            table.writerows(matrix)
