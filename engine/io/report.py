"""A survey, and the ways in which its findings are worded."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

import msgspec

from gputui.engine.io.tables.table import listing
from gputui.engine.sharding import split_rows
from gputui.engine.text import pluralize

NAMED = 5
"""Places that a warning names before it only counts."""

_HARMLESS = ("joined ", "is read in place")

Figure = int | float | str | list[Any]
Location = tuple[str, int]
"""A file's name, and a number from 1."""
Locate = Callable[[int], Location]


class DataReport(msgspec.Struct):
    figures: dict[str, Figure] = {}
    lines: list[tuple[str, str]] = []
    """Labels and their text, to print as a table."""
    warnings: list[str] = []

    def add_line(self, label: str, text: str, **figures: Figure) -> None:
        self.lines.append((label, text))
        self.figures |= figures

    def add_notices(self, notices: Iterable[str]) -> None:
        """What preparation had to say: lines dropped, columns left out, guesses made."""
        for notice in notices:
            if any(words in notice for words in _HARMLESS):
                self.add_line("note", notice)
            elif notice not in self.warnings:
                self.warnings.append(notice)

    def flag(self, key: str, indices: Sequence[int], locate: Locate, noun: str, why: str) -> None:
        """Count the suspects as the figure `key`, and warn of them by number if there are any."""
        self.figures[key] = len(indices)
        if indices:
            self.warnings.append(f"{cite(indices, locate, noun)}: {why}")

    def add_steps(self, count: int, each: str, rows: int, towers: int, remark: str = "") -> None:
        self.add_line("epoch", f"{pluralize(count, 'step')} of {each}", steps_per_epoch=count)
        shares = [len(part) for part in split_rows(rows, towers)]
        text = " + ".join(f"{size:,}" for size in shares)
        self.add_line("tower rows", f"{text} {remark}".strip(), tower_rows=shares)

    def add_overlap(self, shared: int, among: int, noun: str) -> None:
        part = shared / among if among else 0.0
        text = f"{shared:,} of {pluralize(among, 'validation ' + noun)} also in training"
        self.add_line("overlap", text + f" ({part:.1%})" * bool(shared), overlap=shared)
        self.figures["overlap_share"] = part

    def add_coverage(self, done: int, total: int, text: str) -> None:
        """Say so if only a sample was searched."""
        self.figures["examined_share"] = min(done / total, 1.0)
        if done < total:
            self.add_line(
                "sampled", f"{text}; counts of suspects and of overlap are for the sample"
            )


def cite(indices: Sequence[int], locate: Locate, noun: str) -> str:
    """As in `a.txt, lines 2, 7; b.txt, line 9 and 12 more`."""
    parts = []
    for name, places in groupby(map(locate, indices[:NAMED]), key=lambda place: place[0]):
        numbers = [str(number) for _, number in places]
        parts.append(f"{name}, {noun}{'s' * (len(numbers) > 1)} {listing(numbers)}")
    more = len(indices) - NAMED
    return "; ".join(parts) + (f" and {more:,} more" if more > 0 else "")
