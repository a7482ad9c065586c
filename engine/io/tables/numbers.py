"""Numbers as people and spreadsheets spell them."""

import re
from collections.abc import Iterable
from typing import Literal

Mark = Literal["point", "comma"]

# Typographers' minus signs, spaces and apostrophe, Fortran's exponent, and full-width forms.
_SPELLINGS = str.maketrans(
    "\u2212\u2013\u00a0\u202f\u2009\u2019dD０１２３４５６７８９．－", "--   'ee0123456789.-"
)
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_ABSENT = {"", "na", "n/a", "null", "none", "?", "-", "--", "\u2013", "\u2014", ".", "<na>", "\\n"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#+$)")


def _grammar(decimal: str, grouping: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}([{grouping} '])\d{{3}}(?:\1\d{{3}})*"
    lakhs = rf"[1-9]\d?(?:[{grouping} ]\d\d)+[{grouping} ]\d{{3}}" if grouping == "," else "(?!)"
    # "1," is a cell with its separator, where "1." is a number as NumPy prints it.
    fraction = r"\.\d*" if decimal == "." else r",\d+"
    whole = rf"(?:\d+|{thousands}|{lakhs})(?:{fraction})?"
    return re.compile(rf"[+-]?(?:{whole}|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_GRAMMARS: dict[Mark | None, tuple[re.Pattern[str], dict[int, int | None]]] = {
    "point": (_grammar(".", ","), str.maketrans("", "", ", '")),
    "comma": (_grammar(",", "."), str.maketrans(",", ".", ". '")),
    None: (_grammar(".", ""), str.maketrans("", "", " '")),
}


def parse(cell: str, mark: Mark | None) -> float | None:
    """The value of a stripped cell. With no decimal mark settled, a comma is not guessed at."""
    if mark != "comma" and _PLAIN.fullmatch(cell):
        return float(cell)
    grammar, to_plain = _GRAMMARS[mark]
    if not grammar.fullmatch(cell):
        if _NOT_FINITE.fullmatch(cell):
            return float(cell)
        # Spreadsheets guard a number against reformatting as ="12" or '12.
        cell = cell.translate(_SPELLINGS).removeprefix("=").strip('"').removeprefix("'")
        if not grammar.fullmatch(cell):
            return None
    return float(cell.translate(to_plain))


def is_number(cell: str) -> bool:
    """Under either decimal mark."""
    return parse(cell, "point") is not None or parse(cell, "comma") is not None


def is_absent(cell: str) -> bool:
    """Empty, or one of the usual ways to write that a value is missing."""
    return cell.lower() in _ABSENT or is_error(cell)


def is_error(cell: str) -> bool:
    """What a spreadsheet shows for a failed formula, such as #DIV/0!."""
    return _SPREADSHEET_ERROR.match(cell) is not None


def likelier_mark(cells: Iterable[str]) -> Mark | None:
    """The decimal mark that more cells need, if any needs one: 1.5 does, and 1.500 does not."""
    lead = sum((parse(cell, "comma") is None) - (parse(cell, "point") is None) for cell in cells)
    return None if lead == 0 else "point" if lead > 0 else "comma"
