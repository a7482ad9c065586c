"""Lays out each class's precision and recall beside the confusion matrix, as lines of text."""

from rich.cells import cell_len, set_cell_size

from gputui.engine.target_reports import TargetReport
from gputui.engine.text import printable
from gputui.tui import formats

_MAX_NAME = 20
_MAX_HEADING = 8
"""Longer names would make the matrix too wide, so its columns are then numbered."""


def table_lines(report: TargetReport, width: int) -> list[str]:
    """Return a heading and a line for each class. A matrix that does not fit is left out."""
    if not report.classes:
        return []
    names = [printable(one.name) for one in report.classes]
    named = all(cell_len(name) <= _MAX_HEADING for name in names)
    choices = [(names, names)] if named else []
    numbers = [str(number) for number in range(1, len(names) + 1)]
    numbered = [f"{n:>{len(numbers[-1])}} {name}" for n, name in zip(numbers, names, strict=True)]
    for labels, headings in [*choices, (numbered, numbers)] if report.confusion else []:
        matrix = [
            [f"→{heading}", *(f"{count:,}" if count else "·" for count in column)]
            for heading, column in zip(headings, zip(*report.confusion, strict=True), strict=True)
        ]
        if cell_len((lines := _lines(report, labels, matrix, width))[0]) <= width:
            return lines
    return _lines(report, names, [], width)


def selection_note(report: TargetReport) -> str:
    """Say which classes are listed, if some are not."""
    if len(report.classes) == report.class_count:
        return ""
    which = "most confused" if report.confusion else "most missed"
    return f"the {len(report.classes):,} {which} of {report.class_count:,}"


def _lines(
    report: TargetReport, labels: list[str], matrix: list[list[str]], width: int
) -> list[str]:
    columns = [
        ["count", *(f"{one.count:,}" for one in report.classes)],
        ["precision", *(_share(one.precision) for one in report.classes)],
        ["recall", *(_share(one.recall) for one in report.classes)],
        *matrix,
    ]
    widths = [max(map(cell_len, column)) + 1 for column in columns]
    if _MAX_NAME + sum(widths) + len(widths) <= width:
        widths = [size + 1 for size in widths]
    labels = ["class" if report.confusion else "label", *labels]
    room = min(max(map(cell_len, labels)), _MAX_NAME, max(width - sum(widths), _MAX_HEADING))
    return [
        (set_cell_size(label, room - 1) + "…" if cell_len(label) > room else label)
        + " " * (room - cell_len(label))
        + "".join(
            " " * (size - cell_len(cell)) + cell for cell, size in zip(row, widths, strict=True)
        )
        for label, *row in zip(labels, *columns, strict=True)
    ]


def _share(value: float | None) -> str:
    return formats.UNKNOWN if value is None else f"{value:.1%}"
