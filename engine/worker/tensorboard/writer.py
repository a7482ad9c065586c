"""A run's `tensorboard` folder: a second record of its figures, in TensorBoard's formats.

Only the `tensorboard` package's protos and record writer are used. They need no TensorFlow.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from gputui.engine.events import Decision, Event, Logged, Sample, Step, Translations
from gputui.engine.jobs import CENTROIDS, WEIGHTS, Arrays, ModelSummary
from gputui.engine.worker.tensorboard import summaries
from gputui.engine.worker.tensorboard.projector import Projector

_PREFIX = "events.out.tfevents."
_HISTOGRAM_GROWTH = 1.02
"""Histograms lie this factor of steps apart at least, so their number grows as a logarithm."""


class TensorBoardWriter:
    """One worker's writing. Whatever goes wrong in it is raised as OSError."""

    def __init__(self, folder: Path, step: int) -> None:
        """What earlier workers recorded beyond `step` is marked as abandoned."""
        folder.mkdir(exist_ok=True)
        self._file = _next_file(folder).open("xb")
        self._records = RecordWriter(self._file)
        self._projector = Projector(folder)
        self._tokens: Mapping[str, Sequence[str]] = {}
        self._histograms_at: int | None = None
        self._held: tuple[int, list[Any]] | None = None
        """The latest histograms and their step, if they came too soon to be written."""
        self._write(0, file_version="brain.Event:2")
        # A reader drops all that it has from a start's step on, that step included.
        self._write(step + 1, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def add(self, event: Event) -> None:
        if isinstance(event, Step | Logged | Decision | Sample | Translations):
            self._summarise(event.step, summaries.of_event(event), event.time)

    def write_graph(self, model_summary: ModelSummary) -> None:
        self._tokens = model_summary.tokens
        try:
            graph = model_summary.graph()
        except Exception as error:  # a user's model may fail to trace in any way
            raise OSError(f"the graph cannot be drawn ({type(error).__name__})") from error
        self._write(0, graph_def=graph)

    def weights(self, step: int, arrays: Arrays) -> None:
        """Record the model as it is at `step`. The last one given is in place after `close`."""
        last = self._histograms_at
        if step != last:
            histograms = [
                summaries.histogram(name, array)
                for name, array in sorted(arrays.items())
                if name.startswith(WEIGHTS)
            ]
            self._held = step, [value for value in histograms if value is not None]
            if last is None or step >= last * _HISTOGRAM_GROWTH:
                self._release()

        tokens = dict(self._tokens)
        if CENTROIDS in arrays:
            tokens[CENTROIDS] = [f"cluster{number}" for number in range(len(arrays[CENTROIDS]))]
        self._projector.show(
            {
                name.removeprefix(WEIGHTS): (arrays[name], labels)
                for name, labels in tokens.items()
                if name in arrays
            }
        )

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            self._release()
            self._projector.flush()

    def _release(self) -> None:
        if self._held:
            (self._histograms_at, values), self._held = self._held, None
            self._summarise(self._histograms_at, values)

    def _summarise(self, step: int, values: list[Any], when: float = 0.0) -> None:
        if values:
            self._write(step, when, summary=summary_pb2.Summary(value=values))

    def _write(self, step: int, when: float = 0.0, **content: Any) -> None:
        if self._file.closed:
            raise OSError("the event file is closed")
        event = event_pb2.Event(step=step, wall_time=when or time.time(), **content)
        self._records.write(event.SerializeToString())
        self._records.flush()


def _next_file(folder: Path) -> Path:
    """Readers take files in the order of their names. A count keeps that order on any clock."""
    counts = (path.name.removeprefix(_PREFIX) for path in folder.glob(_PREFIX + "*"))
    last = max((int(count) for count in counts if count.isdecimal()), default=0)
    return folder / f"{_PREFIX}{last + 1:06d}"
