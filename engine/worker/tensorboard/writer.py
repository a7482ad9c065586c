"""Writes a run's `tensorboard` folder, a second record of its metrics in TensorBoard's formats.

Only the `tensorboard` package's protos and record writer are used. They need no TensorFlow.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from gputui.engine.events import Event
from gputui.engine.jobs import WEIGHTS, Arrays, ModelSummary
from gputui.engine.worker.tensorboard import summaries
from gputui.engine.worker.tensorboard.projector import Projector

_PREFIX = "events.out.tfevents."
_HISTOGRAM_GROWTH = 1.02
"""The step grows by at least this factor between histograms, so their number is logarithmic."""


class TensorBoardWriter:
    """Writes one new event file, and the projector's files. Every failure is raised as OSError."""

    def __init__(self, folder: Path, step: int) -> None:
        """What earlier workers recorded beyond `step` is marked as abandoned."""
        folder.mkdir(exist_ok=True)
        self._file = _next_file(folder).open("xb")
        self._records = RecordWriter(self._file)
        self._projector = Projector(folder)
        self._tokens: Mapping[str, Sequence[str]] = {}
        self._last_histogram_step: int | None = None
        self._pending_histograms: tuple[int, list[Any]] | None = None
        """The latest histograms and their step, if they came too soon to be written."""
        self._write(0, file_version="brain.Event:2")
        # On a START, TensorBoard discards all that it has read from that step onwards.
        self._write(step + 1, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def add_event(self, event: Event) -> None:
        if isinstance(event, summaries.Summarised):
            self._write_summary(event.step, summaries.of_event(event), event.time)

    def write_graph(self, model_summary: ModelSummary) -> None:
        """Write the model's graph if it has one, and keep its labels for the projector."""
        self._tokens = model_summary.tokens
        if model_summary.graph is None:
            return
        try:
            graph = model_summary.graph()
        except Exception as error:  # a user's model may fail to trace in any way
            raise OSError(f"the graph cannot be drawn ({type(error).__name__})") from error
        self._write(0, graph_def=graph)

    def add_weights(self, step: int, arrays: Arrays) -> None:
        """Record histograms and embeddings. Some calls are skipped, but never the last one."""
        last = self._last_histogram_step
        if step != last:
            histograms = [
                summaries.histogram(name, array)
                for name, array in sorted(arrays.items())
                if name.startswith(WEIGHTS)
            ]
            self._pending_histograms = step, [value for value in histograms if value is not None]
            if last is None or step >= last * _HISTOGRAM_GROWTH:
                self._flush_histograms()

        self._projector.update(
            {
                name.removeprefix(WEIGHTS): (arrays[name], labels)
                for name, labels in self._tokens.items()
                if name in arrays
            }
        )

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            self._flush_histograms()
            self._projector.flush()

    def _flush_histograms(self) -> None:
        if self._pending_histograms:
            self._last_histogram_step, values = self._pending_histograms
            self._pending_histograms = None
            self._write_summary(self._last_histogram_step, values)

    def _write_summary(self, step: int, values: list[Any], wall_time: float = 0.0) -> None:
        if values:
            self._write(step, wall_time, summary=summary_pb2.Summary(value=values))

    def _write(self, step: int, wall_time: float = 0.0, **content: Any) -> None:
        if self._file.closed:
            raise OSError("the event file is closed")
        event = event_pb2.Event(step=step, wall_time=wall_time or time.time(), **content)
        self._records.write(event.SerializeToString())
        self._records.flush()


def _next_file(folder: Path) -> Path:
    """Number the new file. TensorBoard reads in order of name, and a clock may go backwards."""
    counts = (path.name.removeprefix(_PREFIX) for path in folder.glob(_PREFIX + "*"))
    last = max((int(count) for count in counts if count.isdecimal()), default=0)
    return folder / f"{_PREFIX}{last + 1:06d}"
