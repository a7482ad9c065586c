"""Describes the columns that are read beside a table's features, such as labels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.tables import numbers


class ExtraColumn(NamedTuple):
    """A column that is read in addition to the features, and that may hold text."""

    column: int
    as_text: bool
    """Whether its cells are read as text, and appear in the blocks as `CategoryCodes`."""


PickExtraColumns = Callable[[Sequence[str], Sequence[int], Sequence[int]], list[ExtraColumn]]
"""Picks the extra columns, given all names, the nonempty columns, and the text columns."""


class CategoryCodes:
    """Gives each distinct cell of a text column an integer code, in order of appearance."""

    def __init__(self) -> None:
        self.cells: list[str] = []
        self._codes: dict[str, int] = {}

    def code(self, cell: str) -> int | None:
        """Returns a cell's code, or None if the cell is empty or a spreadsheet error."""
        cell = cell.strip()
        if not cell or numbers.is_error(cell):
            return None
        if cell not in self._codes:
            self._codes[cell] = len(self.cells)
            self.cells.append(cell)
        return self._codes[cell]

    def encode(self, cells: Any) -> NDArray[np.float64]:
        """Returns the codes of an Arrow array of strings, with NaN for a cell with no value."""
        encoded = cells.fill_null("").dictionary_encode()
        codes = np.array([self.code(cell) for cell in encoded.dictionary.to_pylist()], np.float64)
        return np.asarray(codes[encoded.indices.to_numpy()])
