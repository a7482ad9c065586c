"""Collects and words what `gputui check` finds in the data."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

import msgspec

from gputui.engine.sharding import split_rows
from gputui.engine.text import excerpt, listing, pluralize

_MAX_CITED = 5
"""How many locations a warning lists before it only counts the rest."""

FIRST_RECORD = "first record"
_RECORD_LENGTH = 160
MAX_RECORD_CELLS = 16

_HARMLESS_NOTICES = (
    "joined ",
    "is read in place",
    "one-hot encoded as",
    "left out as an index",
    "left out as ids",
    "images are decoded to",
    "part is scored",
    "part is used for",
    "text is counted by word",
)

Figure = int | float | str | list[Any]
Location = tuple[str, int]
"""A file's name, and a line or row number counted from 1, or 0 for the whole file."""
Locate = Callable[[int], Location]


class DataReport(msgspec.Struct):
    """The results of checking a run's data: figures for JSON, lines for people, and warnings."""

    figures: dict[str, Figure] = {}
    lines: list[tuple[str, str]] = []
    """Pairs of a label and its text, to print as a table."""
    warnings: list[str] = []
    quick: bool = False
    """A start is waiting for this report, so checks that take long on large data are left out."""

    def add_line(self, label: str, text: str, **figures: Figure) -> None:
        """Adds a line to the table, and records the figures behind it."""
        self.lines.append((label, text))
        self.figures |= figures

    def add_first_record(self, values: Sequence[tuple[str, str]], more: int = 0) -> None:
        """Shows how the data was understood, given the names and values of its first record.

        `more` is the number of its values that are not shown.
        """
        length = max(_RECORD_LENGTH // max(len(values), 1), 24)
        text = ", ".join(f"{name} = {_one_line(value, length)}" for name, value in values)
        shown = [[name, excerpt(value, 1000)] for name, value in values]
        self.add_line(FIRST_RECORD, text + f" and {more:,} more" * (more > 0), first_record=shown)

    def add_notices(self, notices: Iterable[str]) -> None:
        """Adds the notices from data preparation, as warnings unless they are harmless."""
        for notice in notices:
            if any(words in notice for words in _HARMLESS_NOTICES):
                self.add_line("note", notice)
            elif notice not in self.warnings:
                self.warnings.append(notice)

    def flag(self, key: str, indices: Sequence[int], locate: Locate, noun: str, why: str) -> None:
        """Records the number of suspect rows as the figure `key`, and warns of any by location."""
        self.figures[key] = len(indices)
        if indices:
            self.warnings.append(f"{cite(indices, locate, noun)}: {why}")

    def add_steps(self, count: int, each: str, rows: int, towers: int, remark: str = "") -> None:
        """Adds the steps in an epoch, and how a batch of `rows` is split among the towers."""
        self.add_line("epoch", f"{pluralize(count, 'step')} of {each}", steps_per_epoch=count)
        shares = [len(part) for part in split_rows(rows, towers)]
        text = " + ".join(f"{size:,}" for size in shares)
        self.add_line("tower rows", f"{text} {remark}".strip(), tower_rows=shares)

    def add_overlap(self, shared: int, total: int, noun: str) -> None:
        """Adds how many of the `total` validation items also appear in the training data."""
        share = shared / total if total else 0.0
        text = f"{shared:,} of {pluralize(total, 'validation ' + noun)} also in training"
        if shared:
            text += f" ({share:.1%})"
        self.add_line("overlap", text, overlap=shared, overlap_share=share)

    def add_coverage(self, done: int, total: int, text: str) -> None:
        """Records the share of the data that was searched, and says so if it was a sample."""
        self.figures["examined_share"] = min(done / total, 1.0)
        if done < total:
            self.add_line(
                "sampled", f"{text}; counts of suspects and of overlap are for the sample"
            )


def _one_line(text: str, length: int) -> str:
    return excerpt(text[: 2 * length].replace("\n", "\\n").replace("\t", "\\t"), length)


def cite(indices: Sequence[int], locate: Locate, noun: str) -> str:
    """Lists locations for a message, as in `a.txt, lines 2, 7; b.txt, line 9 and 12 more`.

    `noun` is the unit that locations count, such as "line".
    """
    parts = []
    for name, locations in groupby(
        map(locate, indices[:_MAX_CITED]), key=lambda location: location[0]
    ):
        numbers = [str(number) for _, number in locations]
        plural = "s" if len(numbers) > 1 else ""
        parts.append(name if numbers == ["0"] else f"{name}, {noun}{plural} {listing(numbers)}")
    more = len(indices) - _MAX_CITED
    return "; ".join(parts) + (f" and {more:,} more" if more > 0 else "")
