"""Checks a language model's text for `gputui check`: sizes, suspect lines and overlap."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io import cache
from gputui.engine.io.report import DataReport, Location, cite
from gputui.engine.io.sampling import sample
from gputui.engine.tasks.lm import corpus
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.corpus import Corpus
from gputui.engine.tasks.lm.data import Texts, shard_names
from gputui.engine.text import excerpt, format_bytes, pluralize
from gputui.engine.training.text_config import TextDataConfig


class SampleSize(NamedTuple):
    """How much of a text is searched."""

    bytes: int
    lines: int
    files: int


FULL_SAMPLE = SampleSize(32 * 2**20, 10**6, 2000)
QUICK_SAMPLE = SampleSize(2 * 2**20, 50_000, 100)
"""A start waits for its checks, so it searches less."""
LONG_LINE = 10_000

_FIRST_BYTES = 4096
_MIN_DISTINCTIVE_BYTES = 20
"""A line of fewer bytes recurs in any text, so it is not counted as a repeat."""
_MIN_REPEATS = 10
_REPEATED_SHARE = 0.001
_NOTABLE_OVERLAP = 0.01


class _LineSample:
    """The lines of a text, or of the start of each of its files if it is large."""

    def __init__(
        self, text: NDArray[np.uint8], starts: list[int], names: Sequence[str], limit: SampleSize
    ) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        """The bytes that the lines cover."""
        self._file_starts: list[int] = []
        self._names: list[str] = []
        ends, shards = [*starts[1:], len(text)], sample(len(starts), limit.files).tolist()
        for number, shard in enumerate(shards):
            files_left = 1 if len(text) <= limit.bytes else len(shards) - number
            stop = min(ends[shard], starts[shard] + (limit.bytes - self.size) // files_left)
            content = text[starts[shard] : stop].tobytes()
            max_lines = max((limit.lines - len(self.lines)) // files_left, 0)
            *lines, rest = content.split(b"\n" if b"\n" in content else b"\r", max_lines)
            whole = len(lines) < max_lines and (stop == ends[shard] or not lines)
            if whole and rest:  # a cut may fall within a character
                lines.append(rest if stop == ends[shard] else rest.rstrip(bytes(range(128, 256))))
            self._file_starts.append(len(self.lines))
            self._names.append(names[shard])
            self.lines += lines
            self.size += len(content) - (0 if whole else len(rest))

    def location_of(self, index: int) -> Location:
        file = bisect_right(self._file_starts, index) - 1
        return self._names[file], index - self._file_starts[file] + 1


def check_data(report: DataReport, config: LMConfig, data: Texts, towers: int) -> None:
    """Adds the figures and the warnings about `data` to `report`."""
    text, offsets = corpus.load(data.train, cache.folder())
    starts, train_size, train = offsets.tolist(), data.training_size(config), config.train
    limit = QUICK_SAMPLE if report.quick else FULL_SAMPLE
    names = _file_names(config.data, data.train)
    all_lines = _LineSample(text, starts, names, limit)
    used = np.zeros(256, bool)
    used[np.frombuffer(b"\n".join([*all_lines.lines, b""]), np.uint8)] = True

    _add_first_record(report, data.train, text)
    files = pluralize(len(starts), "file")
    report.add_line(
        "training",
        f"{format_bytes(train_size)} from {files}",
        train_bytes=train_size,
        files=len(starts),
        documents=data.train.documents,
    )
    valid_bytes = data.valid.size if data.valid else len(text) - train_size
    origin = "" if data.valid else ", held out from the end"
    report.add_line(
        "validation",
        format_bytes(valid_bytes) + origin if valid_bytes else "none",
        valid_bytes=valid_bytes,
    )
    for name, stored in data.sets.items():
        report.add_line(f"set {name}", format_bytes(stored.size))
    report.add_line("vocabulary", f"{used.sum()} of the 256 bytes", vocabulary=int(used.sum()))
    step_size = f"{train.batch_size:,} rows × {train.seq_length:,} bytes"
    report.add_steps(data.updates(config), step_size, train.batch_size, towers)

    searched, examined, total = [all_lines], all_lines.size, len(text)
    if valid_bytes:
        kept = [start for start in starts if start < train_size] or [0]
        train_lines = (
            all_lines
            if train_size == len(text)
            else _LineSample(text[:train_size], kept, names, limit)
        )
        if data.valid:
            valid, offsets = corpus.load(data.valid, cache.folder())
            valid_lines = _LineSample(
                valid, offsets.tolist(), _file_names(config.data, data.valid, valid=True), limit
            )
            searched.append(valid_lines)
            examined, total = examined + valid_lines.size, total + len(valid)
        else:
            valid_lines = _LineSample(text[train_size:], [0], ["the held-out end"], limit)
        _check_overlap(report, train_lines, valid_lines)
    _check_lines(report, searched)
    report.add_coverage(
        examined, total, f"{format_bytes(examined)} was searched, from the start of files"
    )


def _file_names(data: TextDataConfig, text: Corpus, *, valid: bool = False) -> Sequence[str]:
    numbered = (f"file {number + 1}" for number in range(text.shards))
    return shard_names(data, text, valid=valid) or list(numbered)


def _add_first_record(report: DataReport, stored: Corpus, text: NDArray[np.uint8]) -> None:
    size = min(stored.first_document_size or _FIRST_BYTES, _FIRST_BYTES)
    start = text[:size].tobytes().decode(errors="backslashreplace")
    report.add_first_record([(stored.first_field or "text", start)])


def _check_lines(report: DataReport, texts: Sequence[_LineSample]) -> None:
    lines, first = [line for text in texts for line in text.lines], texts[0]

    def location_of(index: int) -> Location:
        beyond = index - len(first.lines)
        return first.location_of(index) if beyond < 0 else texts[1].location_of(beyond)

    long = [i for i, line in enumerate(lines) if len(line) > LONG_LINE]
    report.flag("long_lines", long, location_of, "line", f"longer than {LONG_LINE:,} bytes")
    zeros = [i for i, line in enumerate(lines) if 0 in line]
    report.flag("nul_lines", zeros, location_of, "line", "NUL bytes, as in binary data or UTF-16")
    invalid = [i for i, line in enumerate(lines) if not (line.isascii() or _is_utf8(line))]
    report.flag("invalid_utf8_lines", invalid, location_of, "line", "not valid UTF-8")

    counts = Counter(
        line for line in map(bytes.strip, first.lines) if len(line) >= _MIN_DISTINCTIVE_BYTES
    )
    min_repeats = max(_MIN_REPEATS, _REPEATED_SHARE * len(first.lines))
    repeated = [(line, times) for line, times in counts.most_common(1000) if times >= min_repeats]
    report.figures["repeated_lines"] = sum(times for _, times in repeated)
    for line, times in repeated[:3]:
        indices = [i for i, other in enumerate(first.lines) if other.strip() == line]
        report.warnings.append(
            f"{cite(indices, location_of, 'line')}: the same line {times:,} times "
            f"('{_quote(line)}')"
        )
    if rest := repeated[3:]:
        report.warnings.append(
            f"{pluralize(len(rest), 'more line')} seen {rest[-1][1]:,} times or more"
        )


def _check_overlap(report: DataReport, train: _LineSample, valid: _LineSample) -> None:
    train_lines = set(map(bytes.strip, train.lines))
    distinctive = [
        i for i, line in enumerate(valid.lines) if len(line.strip()) >= _MIN_DISTINCTIVE_BYTES
    ]
    shared = [i for i in distinctive if valid.lines[i].strip() in train_lines]
    report.add_overlap(len(shared), len(distinctive), "line")
    if shared and len(shared) >= _NOTABLE_OVERLAP * len(distinctive):
        report.warnings.append(
            f"{cite(shared, valid.location_of, 'line')}: also in training, which flatters "
            f"validation ('{_quote(valid.lines[shared[0]].strip())}')"
        )


def _quote(line: bytes) -> str:
    return excerpt(line[:200].decode("utf-8", "backslashreplace"))


def _is_utf8(line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeDecodeError:
        return False
    return True
