"""Puts the description of a cluster into words, for both `gputui describe` and its screen."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gputui.engine.descriptions import (
    CategorySummary,
    ClusterReport,
    ClusterSummary,
    ColumnSummary,
    ExampleRow,
)
from gputui.engine.text import excerpt, pluralize
from gputui.tui import formats

LABEL_WIDTH = len("categories") + 1

_MIN_COLUMNS, _MAX_COLUMNS = 2, 6
_CATEGORIES, _CATEGORY_COLUMNS = 3, 8
_NOTABLE_EFFECT = 0.25
"""A column whose mean differs by fewer standard deviations does not set a cluster apart."""
_NOTABLE_SHARE = 0.2
_TEXT_LENGTH = 200


def overview(report: ClusterReport, step: int) -> str:
    return (
        f"{pluralize(report.k, 'cluster')} of {pluralize(report.points, 'point')}, "
        f"spread {spread(report.spread)}, step {step:,}"
    )


def heading(cluster: ClusterSummary) -> str:
    if not cluster.size:
        return f"cluster {cluster.cluster}: no points"
    return (
        f"cluster {cluster.cluster}: {pluralize(cluster.size, 'point')} "
        f"({percent(cluster.share)}), spread {spread(cluster.spread)}"
    )


def spread(value: float | None) -> str:
    return f"{value:,.0f}" if value and 999 <= value < 1e7 else formats.significant(value, 3)


def percent(share: float) -> str:
    """Formats a share, and never rounds it to none or to all."""
    if 0 < share < 0.095:
        return f"{100 * share:#.2g}%" if share >= 1e-5 else "<0.001%"
    return ">99%" if 0.995 <= share < 1 else formats.share(share)


class Line(NamedTuple):
    """A line about a cluster."""

    label: str
    """What this and the lines after it are, up to the next label."""
    text: str
    place: str = ""
    """For a row: where it is and how far from the centroid, which goes before the text."""


def details(report: ClusterReport, cluster: ClusterSummary) -> Iterator[Line]:
    notable = sum(abs(each.effect) >= _NOTABLE_EFFECT for each in cluster.columns)
    columns = cluster.columns[: min(max(notable, _MIN_COLUMNS), _MAX_COLUMNS)]
    categories = sorted(cluster.categories, key=_excess, reverse=True)[:_CATEGORY_COLUMNS]
    sections = {
        "words": [", ".join(cluster.words)] * bool(cluster.words),
        "columns": [_column(each) for each in columns],
        "categories": [_categories(each) for each in categories],
    }
    for label, texts in sections.items():
        for index, text in enumerate(texts):
            yield Line("" if index else label, text)
    width = max((len(_place(row, report)) for row in cluster.nearest + cluster.farthest), default=0)
    for label, rows in (("nearest", cluster.nearest), ("farthest", cluster.farthest)):
        for index, row in enumerate(rows):
            yield Line("" if index else label, _cells(row), _place(row, report).ljust(width + 2))


def gist(cluster: ClusterSummary) -> str:
    """Says in a few words what sets a cluster apart."""
    parts = [
        each.commonest[0].value
        if each.commonest[0].value.isalpha() and each.commonest[0].value not in ("true", "false")
        else f"{each.name}={each.commonest[0].value}"
        for each in sorted(cluster.categories, key=_excess, reverse=True)[:2]
        if _excess(each) >= _NOTABLE_SHARE
    ]
    columns = [each for each in cluster.columns[:4] if abs(each.effect) >= _NOTABLE_EFFECT]
    parts += [f"{_arrow(each)}{each.name}" for each in columns]
    # The words lead for an embedding, but would crowd out the columns that made a table's clusters.
    words = cluster.words[:5]
    parts = [*parts, *words] if any(each.clustered for each in columns) else [*words, *parts]
    if parts or not cluster.nearest:
        return ", ".join(parts)
    return "near the overall mean" if cluster.columns else _cells(cluster.nearest[0])


def _excess(column: CategorySummary) -> float:
    return column.commonest[0].share - column.commonest[0].overall


def _arrow(column: ColumnSummary) -> str:
    return "↑" if column.effect > 0 else "↓"


def _column(column: ColumnSummary) -> str:
    mean, overall = column.mean, column.overall
    if isinstance(mean, float) and isinstance(overall, float):
        # Enough digits to show the difference, as between the years 2019.4 and 2021.2.
        size = max(abs(mean), abs(overall))
        digits = 2 + math.ceil(math.log10(size / abs(mean - overall))) if mean != overall else 3
        whole = math.floor(math.log10(size)) + 1 if 1 <= size < 1e12 else 0
        digits = min(max(digits, whole, 3), 15)
        mean, overall = (formats.significant(value, digits) for value in (mean, overall))
    note = "" if column.clustered else ", not clustered"
    return (
        f"{_arrow(column)} {column.name} {mean} (overall {overall}, {column.effect:+.1f} sd{note})"
    )


def _categories(column: CategorySummary) -> str:
    shares = (
        f"{each.value} {percent(each.share)} (overall {percent(each.overall)})"
        for each in column.commonest[:_CATEGORIES]
    )
    return f"{column.name}: {', '.join(shares)}"


def _place(row: ExampleRow, report: ClusterReport) -> str:
    place = f"{row.file}, row {row.row:,}" if report.files > 1 else f"row {row.row:,}"
    return f"{place} at {spread(row.distance)}"


def _cells(row: ExampleRow) -> str:
    ids = [f"{name} {excerpt(cell, 60)}" for name, cell in row.ids.items() if cell]
    text = excerpt(" ".join(row.text.split()), _TEXT_LENGTH)
    return "  ".join(filter(None, (", ".join(ids), text)))
