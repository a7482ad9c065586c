"""Lays out aligned columns. As space runs out, bars shrink first and then optional columns go."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from textual.content import Content

Cell = str | Content | Callable[[int], Content]
"""A string, styled text, or a function that draws the cell at its column's final width."""

_GAP = 2


@dataclass(frozen=True)
class Column:
    """A column's name, alignment and demands on width."""

    name: str
    width: int
    """The minimum width."""
    title: str | None = None
    """The heading, if that differs from the name."""
    left: bool = False
    grows: int = 0
    """How much extra width the column can use."""
    optional: int = 0
    """The column with the highest value is dropped first. A column with 0 is never dropped."""

    @property
    def heading(self) -> str:
        return self.name if self.title is None else self.title


@dataclass(frozen=True)
class TextTable:
    """Columns with their final widths, which format rows of cells as lines."""

    columns: tuple[Column, ...]

    @classmethod
    def fitted(cls, columns: Sequence[Column], width: int) -> "TextTable":
        """Drop and widen `columns` to fit in `width` cells."""
        kept = [replace(c, width=max(c.width, len(c.heading))) for c in columns]

        def spare() -> int:
            return width - sum(column.width + _GAP for column in kept) + _GAP

        while spare() < 0 and (dropped := max(kept, key=lambda column: column.optional)).optional:
            kept.remove(dropped)
        total_growth = sum(column.grows for column in kept)
        for index, column in enumerate(kept):
            if column.grows:
                extra = min(max(spare(), 0) * column.grows // total_growth, column.grows)
                kept[index] = replace(column, width=column.width + extra)
                total_growth -= column.grows
        return cls(tuple(kept))

    def has(self, name: str) -> bool:
        return any(column.name == name for column in self.columns)

    def heading(self) -> Content:
        return self.row({c.name: c.heading for c in self.columns}).stylize("$muted")

    def row(self, cells: Mapping[str, Cell]) -> Content:
        return Content(" " * _GAP).join(_fit(cells[c.name], c) for c in self.columns)


def _fit(cell: Cell, column: Column) -> Content:
    content = Content.assemble(cell(column.width) if callable(cell) else cell)
    content = content.truncate(column.width, ellipsis=True)
    spare = column.width - content.cell_length
    return content.pad_right(spare) if column.left else content.pad_left(spare)
