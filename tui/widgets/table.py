"""Aligned columns that compact in stages: bars shrink first, and then lesser columns go."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from textual.content import Content

Cell = str | Content | Callable[[int], Content]
"""A figure, styled text, or something that draws itself at the width that its column got."""

_GAP = 2


@dataclass(frozen=True)
class Column:
    name: str
    width: int
    """The least that it needs."""
    title: str | None = None
    """Its heading, where that is not its name."""
    left: bool = False
    grows: int = 0
    """How much more width it can use."""
    optional: int = 0
    """The highest of these goes first. A column with 0 always stays."""

    @property
    def heading(self) -> str:
        return self.name if self.title is None else self.title


@dataclass(frozen=True)
class TextTable:
    columns: tuple[Column, ...]

    @classmethod
    def fitted(cls, columns: Sequence[Column], width: int) -> "TextTable":
        kept = [replace(c, width=max(c.width, len(c.heading))) for c in columns]

        def spare() -> int:
            return width - sum(column.width + _GAP for column in kept) + _GAP

        while spare() < 0 and (least := max(kept, key=lambda column: column.optional)).optional:
            kept.remove(least)
        wanted = sum(column.grows for column in kept)
        for index, column in enumerate(kept):
            if column.grows:
                extra = min(max(spare(), 0) * column.grows // wanted, column.grows)
                kept[index] = replace(column, width=column.width + extra)
                wanted -= column.grows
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
