"""Writes a comparison's table as CSV or Markdown, with a line for each run."""

import re
import shlex
from pathlib import Path

from gputui.engine.comparison.description import Comparison
from gputui.engine.runs.export_files import atomic_file
from gputui.engine.runs.export_tables import Column, write_table
from gputui.engine.text import printable

# An underscore inside a word is no emphasis, and escaping it would only make the file hard to read.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def write_csv(comparison: Comparison, target: Path) -> None:
    """Write full names and exact values, for a program to read."""
    rows = comparison.rows
    titles = ["run", *(row.title.replace(" ", "_") for row in rows)]
    cells = [[_csv_cell(value) for value in row.values] for row in rows]
    names = [run.status.name for run in comparison.runs]
    write_table(target, [Column(title, "string") for title in titles], [[names, *cells]])


def write_markdown(comparison: Comparison, target: Path) -> None:
    """Write full names and rounded values, in columns that also line up as plain text."""
    names = ["run", *(run.status.name for run in comparison.runs)]
    columns = [(names, False)] + [
        ([row.title, *row.texts], all(_is_number(v) for v in row.values if v is not None))
        for row in comparison.rows
    ]
    padded = []
    for texts, numeric in columns:
        title, *cells = (_MARKUP.sub(r"\\\g<0>", printable(text)) for text in texts)
        width = max(3, len(title), *map(len, cells))
        rule = "-" * (width - 1) + (":" if numeric else "-")
        padded.append(
            [c.rjust(width) if numeric else c.ljust(width) for c in (title, rule, *cells)]
        )
    text = "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))
    with atomic_file(target) as temp:
        temp.write_text(text, encoding="utf-8")


def _csv_cell(value: object) -> object:
    if isinstance(value, tuple):
        return str(value[0]) if len(value) == 1 else shlex.join(map(str, value))
    return value


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
