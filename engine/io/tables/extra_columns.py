"""Columns that are read beside a table's numbers, such as labels, and that may hold text."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.tables import numbers


class ExtraColumn(NamedTuple):
    column: int
    worded: bool
    """Its cells are read as text, and stand in the blocks as their numbers in `Words`."""


PickExtraColumns = Callable[[Sequence[str], Sequence[int], Sequence[int]], list[ExtraColumn]]
"""Picks them, given every name, the columns that hold data, and those of them that hold text."""


class CategoryCodes:
    """The different cells of a column, numbered as they come."""

    def __init__(self) -> None:
        self.cells: list[str] = []
        self._numbers: dict[str, int] = {}

    def number(self, cell: str) -> int | None:
        """None for a cell with no value."""
        cell = cell.strip()
        if not cell or numbers.is_error(cell):
            return None
        if cell not in self._numbers:
            self._numbers[cell] = len(self.cells)
            self.cells.append(cell)
        return self._numbers[cell]

    def column(self, cells: Any) -> NDArray[np.float64]:
        """The numbers of an Arrow array of strings, with NaN for a cell with no value."""
        coded = cells.fill_null("").dictionary_encode()
        known = np.array([self.number(cell) for cell in coded.dictionary.to_pylist()], np.float64)
        return np.asarray(known[coded.indices.to_numpy()])
