"""Holds sentence pairs as text, each with the file and line that it came from."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.sources import short_names
from gputui.engine.tasks.translation.data import columns
from gputui.engine.tasks.translation.data.text_files import (
    MAX_LINES,
    LineReader,
    cite_lines,
    read_lines,
)
from gputui.engine.text import pluralize

_MAX_NAMED_FILES = 5


@dataclass
class SentencePairs:
    """The pairs read from one or more files, and the notices about reading them."""

    sources: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    """The first reference of each source."""
    extra_references: dict[int, list[str]] = field(default_factory=dict)
    """The other references of the pairs that have any, by the pair's index."""
    lines: "array[int]" = field(default_factory=lambda: array("I"))
    files: list[tuple[int, Path]] = field(default_factory=list)
    """The index of each file's first pair, and the file's path."""
    notices: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.sources)

    def references(self, index: int) -> list[str]:
        return [self.targets[index], *self.extra_references.get(index, ())]

    def add_pairs(self, path: Path, read: LineReader, *, strict: bool = False) -> None:
        """Adds a file of pairs. A line with no separator is dropped, or refused if `strict`."""
        lines, notices = read(path)
        self.notices += notices
        self.files.append((len(self), path))
        unsplit = []
        for number, cells in columns.rows(lines, path, self.notices):
            if len(cells) == 1 and cells[0]:
                unsplit.append(number)
                continue
            if len(cells) == 2:
                self.targets.append(cells[1])
            else:
                self._add_references(cells[1:])
            self.sources.append(cells[0])
            self.lines.append(number)
        if unsplit and strict:
            raise InputError(
                f"{cite_lines(path, unsplit)}: no ||| or tab parts source from reference"
            )
        if unsplit:
            self.notices.append(
                f"{cite_lines(path, unsplit)}: dropped {pluralize(len(unsplit), 'line')} "
                "with no ||| or tab between source and target"
            )
        self._check_size()

    def add_aligned(self, source: Path, targets: Sequence[Path], read: LineReader) -> None:
        """Adds a file of sources, and files that each hold one reference for every source."""
        sides = []
        for path in (source, *targets):
            lines, notices = read(path)
            self.notices += notices
            sides.append([line.strip() for line in lines])
        for path, side in zip(targets, sides[1:], strict=True):
            # Blank lines at the very end shift nothing.
            if len(side) != len(sides[0]) and _last_nonblank(side) != _last_nonblank(sides[0]):
                raise InputError(
                    f"{source} has {pluralize(len(sides[0]), 'line')} and {path} has "
                    f"{len(side):,}: they must match line for line"
                )
        count = min(map(len, sides))
        self.files.append((len(self), source))
        self.sources += sides[0][:count]
        self.lines.extend(range(1, count + 1))
        if len(targets) == 1:
            self.targets += sides[1][:count]
        else:
            for references in zip(*sides[1:], strict=False):
                if len(self.targets) < len(self.sources):
                    self._add_references(references)
        self._check_size()

    def note_dropped(self, dropped: NDArray[np.intp], reason: str) -> None:
        """Adds a notice for each file that lost pairs. The indices `dropped` are ascending."""
        parts = np.split(dropped, np.searchsorted(dropped, [start for start, _ in self.files[1:]]))
        affected = [
            (path, part) for (_, path), part in zip(self.files, parts, strict=True) if len(part)
        ]
        for path, part in affected[:_MAX_NAMED_FILES]:
            where = cite_lines(path, [self.lines[index] for index in part.tolist()])
            self.notices.append(f"{where}: dropped {pluralize(len(part), 'pair')} {reason}")
        if rest := affected[_MAX_NAMED_FILES:]:
            count = pluralize(sum(len(part) for _, part in rest), "pair")
            self.notices.append(f"{pluralize(len(rest), 'more file')}: dropped {count} {reason}")

    def dump_origins(self, kept: NDArray[np.intp]) -> Iterator[bytes]:
        """Serialises the file and line of the pairs at the ascending indices `kept`.

        The format is a line of JSON, with each file's name and first pair, and then each pair's
        line number as uint32.
        """
        names = short_names([path for _, path in self.files])
        file_starts = np.searchsorted(kept, [start for start, _ in self.files]).tolist()
        yield msgspec.json.encode((names, file_starts)) + b"\n"
        yield np.asarray(self.lines)[kept].astype("<u4").tobytes()

    def _add_references(self, references: Sequence[str]) -> None:
        first, *others = [text for text in references if text] or [""]
        if others:
            self.extra_references[len(self.targets)] = others
        self.targets.append(first)

    def _check_size(self) -> None:
        if len(self) > MAX_LINES:
            raise InputError(f"the files hold over {MAX_LINES:,} pairs, which is the limit")


def gather(
    pairs: Sequence[Path], sources: Sequence[Path], targets: Sequence[Path], read: LineReader
) -> SentencePairs:
    """Reads files of pairs, or sources and as many targets, or one source and its references."""
    text = SentencePairs()
    for path in pairs:
        text.add_pairs(path, read)
    if len(sources) == len(targets):
        for source, target in zip(sources, targets, strict=True):
            text.add_aligned(source, [target], read)
    elif len(sources) == 1:
        text.add_aligned(sources[0], targets, read)
    else:
        raise InputError(
            f"{len(sources)} source files cannot be matched with {len(targets)} of targets: give "
            "one target for each source, or one source and its references"
        )
    return text


def read_test_set(paths: Sequence[Path]) -> tuple[list[str], list[list[str]], list[str]]:
    """Returns the sources, the references of each, and notices. No pair is dropped.

    One path is a file of pairs. Several are a file of sources, and then its files of references.
    """
    if not paths:
        raise InputError("name a file of pairs, or a file of sources and then their references")
    text = SentencePairs()
    if len(paths) == 1:
        text.add_pairs(paths[0], read_lines, strict=True)
    else:
        text.add_aligned(paths[0], paths[1:], read_lines)
    if not any(text.sources):
        raise InputError(f"{paths[0]} is empty")
    return text.sources, [text.references(index) for index in range(len(text))], text.notices


def read_origins(path: Path, pairs: NDArray[np.intp]) -> list[tuple[str, int]]:
    """Looks up the file name and line number of some pairs in what `dump_origins` wrote."""
    with path.open("rb") as file:
        head = file.readline()
    names, file_starts = msgspec.json.decode(head, type=tuple[list[str], list[int]])
    lines = np.memmap(path, "<u4", "r", len(head))[pairs].tolist()
    files = (np.searchsorted(file_starts, pairs, "right") - 1).tolist()
    return [(names[file], line) for file, line in zip(files, lines, strict=True)]


def _last_nonblank(lines: list[str]) -> int:
    """Returns the number of the last line that is not blank."""
    count = len(lines)
    while count and not lines[count - 1]:
        count -= 1
    return count
