"""Findings in a language model's text."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import cache, sources
from gputui.engine.io.report import DataReport, Location, cite
from gputui.engine.io.sampling import sample
from gputui.engine.tasks.lm import corpus
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import Texts, scored_paths
from gputui.engine.text import excerpt, format_bytes, pluralize, printable

MOST_BYTES = 32 * 2**20
MOST_LINES = 10**6
MOST_FILES = 2000
LONG_LINE = 10_000

_TELLING = 20
"""Bytes. Shorter lines recur in any text."""
_REPEATS = 10
_REPEATED_SHARE = 0.001
_NOTABLE_OVERLAP = 0.01


class _Lines:
    """Those of a text, or of the start of each of its files where it is large."""

    def __init__(self, text: NDArray[np.uint8], starts: list[int], names: Sequence[str]) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        """Bytes that they cover."""
        self._firsts: list[int] = []
        self._names: list[str] = []
        ends, shards = [*starts[1:], len(text)], sample(len(starts), MOST_FILES).tolist()
        for number, shard in enumerate(shards):
            left = 1 if len(text) <= MOST_BYTES else len(shards) - number
            stop = min(ends[shard], starts[shard] + (MOST_BYTES - self.size) // left)
            content = text[starts[shard] : stop].tobytes()
            most = max((MOST_LINES - len(self.lines)) // left, 0)
            *lines, rest = content.split(b"\n" if b"\n" in content else b"\r", most)
            whole = len(lines) < most and (stop == ends[shard] or not lines)
            if whole and rest:  # a cut may fall within a character
                lines.append(rest if stop == ends[shard] else rest.rstrip(bytes(range(128, 256))))
            self._firsts.append(len(self.lines))
            self._names.append(names[shard])
            self.lines += lines
            self.size += len(content) - (0 if whole else len(rest))

    def place(self, index: int) -> Location:
        file = bisect_right(self._firsts, index) - 1
        return self._names[file], index - self._firsts[file] + 1


def check_data(found: DataReport, config: LMConfig, data: Texts, towers: int) -> None:
    text, offsets = corpus.load(data.train, cache.folder())
    starts, cut, train = offsets.tolist(), data.training_size(config), config.train
    names = _names(config.data.train, scored_paths(config.data), len(starts))
    whole = _Lines(text, starts, names)
    used = np.zeros(256, bool)
    used[np.frombuffer(b"\n".join([*whole.lines, b""]), np.uint8)] = True

    files = pluralize(len(starts), "file")
    found.add_line(
        "training", f"{format_bytes(cut)} from {files}", train_bytes=cut, files=len(starts)
    )
    held = data.valid.size if data.valid else len(text) - cut
    origin = "" if data.valid else ", held out from the end"
    found.add_line("validation", format_bytes(held) + origin if held else "none", valid_bytes=held)
    for name, stored in data.sets.items():
        found.add_line(f"set {name}", format_bytes(stored.size))
    found.add_line("vocabulary", f"{used.sum()} of the 256 bytes", vocabulary=int(used.sum()))
    each = f"{train.batch_size:,} rows × {train.seq_length:,} bytes"
    found.add_steps(data.updates(config), each, train.batch_size, towers)

    searched, examined, total = [whole], whole.size, len(text)
    if held:
        kept = [start for start in starts if start < cut] or [0]
        known = whole if cut == len(text) else _Lines(text[:cut], kept, names)
        if data.valid:
            valid, offsets = corpus.load(data.valid, cache.folder())
            given = _Lines(valid, offsets.tolist(), _names(config.data.valid, (), len(offsets)))
            searched.append(given)
            examined, total = examined + given.size, total + len(valid)
        else:
            given = _Lines(text[cut:], [0], ["the held-out end"])
        _overlap(found, known, given)
    _suspects(found, searched)
    found.add_coverage(
        examined, total, f"{format_bytes(examined)} was searched, from the start of files"
    )


def _names(texts: Sequence[str], leave_out: Sequence[Path], count: int) -> list[str]:
    """Of the files that were joined. Empty ones left no trace in the corpus."""
    try:
        paths = sources.expand([text_to_path(text) for text in texts], sources.expand(leave_out))
    except InputError:  # a pipe that has closed
        paths = []
    paths = [path for path in paths if not path.is_file() or path.stat().st_size]
    if len(paths) != count:
        return [f"file {number + 1}" for number in range(count)]
    alike = len({path.name for path in paths}) < count
    return [printable(str(path) if alike else path.name) for path in paths]


def _suspects(found: DataReport, texts: Sequence[_Lines]) -> None:
    lines, first = [line for text in texts for line in text.lines], texts[0]

    def place(index: int) -> Location:
        beyond = index - len(first.lines)
        return first.place(index) if beyond < 0 else texts[1].place(beyond)

    long = [i for i, line in enumerate(lines) if len(line) > LONG_LINE]
    found.flag("long_lines", long, place, "line", f"longer than {LONG_LINE:,} bytes")
    zeros = [i for i, line in enumerate(lines) if 0 in line]
    found.flag("nul_lines", zeros, place, "line", "NUL bytes, as in binary data or UTF-16")
    broken = [i for i, line in enumerate(lines) if not (line.isascii() or _is_utf8(line))]
    found.flag("invalid_utf8_lines", broken, place, "line", "not valid UTF-8")

    counts = Counter(line for line in map(bytes.strip, first.lines) if len(line) >= _TELLING)
    least = max(_REPEATS, _REPEATED_SHARE * len(first.lines))
    heavy = [(line, times) for line, times in counts.most_common(1000) if times >= least]
    found.figures["repeated_lines"] = sum(times for _, times in heavy)
    for line, times in heavy[:3]:
        places = [i for i, other in enumerate(first.lines) if other.strip() == line]
        found.warnings.append(
            f"{cite(places, place, 'line')}: the same line {times:,} times ('{_quote(line)}')"
        )
    if rest := heavy[3:]:
        found.warnings.append(
            f"{pluralize(len(rest), 'more line')} seen {rest[-1][1]:,} times or more"
        )


def _overlap(found: DataReport, train: _Lines, valid: _Lines) -> None:
    known = set(map(bytes.strip, train.lines))
    telling = [i for i, line in enumerate(valid.lines) if len(line.strip()) >= _TELLING]
    shared = [i for i in telling if valid.lines[i].strip() in known]
    found.add_overlap(len(shared), len(telling), "line")
    if shared and len(shared) >= _NOTABLE_OVERLAP * len(telling):
        found.warnings.append(
            f"{cite(shared, valid.place, 'line')}: also in training, which flatters validation "
            f"('{_quote(valid.lines[shared[0]].strip())}')"
        )


def _quote(line: bytes) -> str:
    return excerpt(line[:200].decode("utf-8", "backslashreplace"))


def _is_utf8(line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeDecodeError:
        return False
    return True
