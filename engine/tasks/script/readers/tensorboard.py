"""Follows the scalars in a script's TensorBoard event files, without TensorFlow."""

import os
import struct
from collections.abc import Iterator
from typing import Any

from gputui.engine.metric_names import VALIDATION_WORDS
from gputui.engine.tasks.script.readers import names
from gputui.engine.tasks.script.readers.event_files import EventFileFinder
from gputui.engine.tasks.script.readers.reading import Count, Reading, Source
from gputui.engine.text import printable

_MAX_FILES = 200
_RECORDS_PER_READ = 500
_MAX_RECORD_BYTES = 2**16
"""A larger record is an image or a graph, and is skipped unread."""
_HEADER = struct.Struct("<QI")
"""A record's length and that length's checksum. The record and its checksum follow."""
_CHECKSUM_BYTES = 4


class TensorBoardReader:
    """Reads what has been added to each of the script's event files."""

    def __init__(self, finder: EventFileFinder) -> None:
        self.notices: list[str] = []
        """What the user should be told. The caller empties it."""
        self._finder = finder
        self._files: list[_EventFile] = []
        self._dropped_any = False

    def read(self, *, last: bool) -> Iterator[Reading]:
        """Yield a bounded number of new readings, or all that are left if this is the `last`."""
        for path in self._finder.find_new(last=last):
            self._files.append(_EventFile(path, self._finder.started_at))
        while True:
            readings = [reading for file in self._files for reading in file.read()]
            yield from sorted(readings, key=lambda reading: reading.time)
            for file in [file for file in self._files if file.is_damaged]:
                self._files.remove(file)
                self.notices.append(f"{printable(file.path)} is damaged, and is read no further")
            if not last or not any(file.has_more for file in self._files):
                break
        if len(self._files) > _MAX_FILES:
            del self._files[:-_MAX_FILES]
            if not self._dropped_any:
                self._dropped_any = True
                self.notices.append(f"only the newest {_MAX_FILES} TensorBoard files are followed")


class _EventFile:
    """One event file, and how far it has been read."""

    def __init__(self, path: str, started_at: float) -> None:
        self.path = path
        self.has_more = self.is_damaged = False
        self._started_at = started_at
        self._offset = 0
        parent, self._folder_name = os.path.split(os.path.dirname(path))
        # Keras and others keep `train` and `validation` apart by folder, under the same tags.
        is_split = self._folder_name in VALIDATION_WORDS
        self._is_validation = is_split and os.path.isdir(os.path.join(parent, "train"))

    def read(self) -> list[Reading]:
        """Return the new scalars, with those of one step together."""
        if not (records := self._read_records()):
            return []
        # Imported here, since most scripts write no event file.
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
        from tensorboard.compat.proto.event_pb2 import Event

        readings: list[Reading] = []
        for record in records:
            try:
                event = Event.FromString(record)
            except DecodeError:
                self.is_damaged = True
                break
            if 0 < event.wall_time < self._started_at:  # from an earlier run
                continue
            step = Count(max(event.step, 0))
            for value in event.summary.value:
                if (number := _scalar(value)) is None or not (name := self._name(value.tag)):
                    continue
                if not readings or readings[-1].step != step or name in readings[-1].figures:
                    readings.append(Reading(step=step, source=Source.TENSORBOARD))
                readings[-1].figures[name], readings[-1].time = number, event.wall_time
        return readings

    def _read_records(self) -> list[bytes]:
        records: list[bytes] = []
        self.has_more = False
        try:
            if (size := os.stat(self.path).st_size) <= self._offset:
                return records
            with open(self.path, "rb") as file:
                for _ in range(_RECORDS_PER_READ):
                    file.seek(self._offset)
                    length, _checksum = _HEADER.unpack(file.read(_HEADER.size))
                    end = self._offset + _HEADER.size + length + _CHECKSUM_BYTES
                    if end > size:  # it is still being written
                        self.is_damaged = length > 2**31
                        return records
                    if length <= _MAX_RECORD_BYTES:
                        records.append(file.read(length))
                    self._offset = end
                self.has_more = True
        except (OSError, struct.error):  # it has been deleted, or it ends here
            pass
        return records

    def _name(self, tag: str) -> str:
        if tag.endswith("_vs_iterations"):  # Keras repeats each validation under such a tag
            return ""
        if self._folder_name.startswith(tag.replace("/", "_") + "_"):  # PyTorch's `add_scalars`
            tag = self._folder_name
        if self._is_validation or self._folder_name == "train":
            tag = tag.removeprefix("epoch_")
        name = names.normalise(tag)
        if not names.is_figure(name):
            return ""
        if self._is_validation and not names.split_of(name):
            return f"{'test' if self._folder_name == 'test' else 'val'}_{name}"
        return name


def _scalar(value: Any) -> float | None:
    """Return a summary's number, in the old form or as a tensor, or None if it is no scalar."""
    if value.WhichOneof("value") == "simple_value":
        return float(f"{value.simple_value:.7g}")
    plugin = value.metadata.plugin_data.plugin_name
    if (
        not value.HasField("tensor")
        or value.tensor.tensor_shape.dim
        or plugin not in ("", "scalars")
    ):
        return None
    from tensorboard.util.tensor_util import make_ndarray

    try:
        array = make_ndarray(value.tensor)
    except (TypeError, ValueError, KeyError):  # a type that NumPy lacks, or a wrong size
        return None
    return float(str(array)) if array.dtype.kind in "fiu" else None
