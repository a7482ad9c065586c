"""Detects the separator between the cells of a text table."""

import re
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.io.tables import lines, numbers
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.lines import CsvRecord, UnclosedQuote
from gputui.engine.text import excerpt

# In order of preference, since a comma or a space may also be part of a number.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_ONE_COLUMN = "\x1f"
"""ASCII's unit separator. No table contains it, so it leaves each line as one cell."""

_MIN_DISTINCT_TAILS = 50


def find(path: Path, sample: list[str], options: TableConfig) -> tuple[str, list[CsvRecord]]:
    """Returns the separator, and the records into which it splits a file's first lines."""
    declared = re.fullmatch(r'"?sep=([^"\w])"?[\s,;]*', sample[0], re.IGNORECASE)
    if declared:  # Excel's convention: a first line such as sep=;
        sample = ["", *sample[1:]]
    if options.separator != "auto":
        separator = _SEPARATORS[options.separator]
    elif declared:
        separator = declared[1]
    else:
        separator = _best_separator(sample)
        if separator == "," and _commas_are_in_numbers(path, sample, options):
            separator = _ONE_COLUMN
    return separator, _records(sample, separator, path)


def _records(sample: list[str], separator: str, path: Path | None = None) -> list[CsvRecord]:
    """Parses up to any unclosed quote. With a `path`, refuses one that precedes every number."""
    records = []
    try:
        for record in lines.records(sample, 1, separator):
            records.append(record)
    except UnclosedQuote as quote:
        if path and not any(numbers.is_number(cell) for each in records for cell in each.cells):
            raise lines.unclosed_quote_error(path, quote.line) from None
    return records


def _best_separator(sample: list[str]) -> str:
    """Returns the separator that leaves the most digits in cells that are numbers."""
    joined = "\n".join(sample)
    present = [each for each in _SEPARATORS.values() if each in joined and each != " "]
    scores = {each: _score(sample, each) for each in [*present, " "]}
    best = max(present, key=lambda each: scores[each][0], default=" ")
    (digits, words), (spaced_digits, spaced_words) = scores[best], scores[" "]
    # Spaces also cut numbers out of text, as in "Route 66", so they must leave less text too,
    # or else the other separator must be a stray one.
    stray = digits == 0 and not all(best in line for line in sample if line)
    return " " if spaced_digits > digits and (spaced_words < words or stray) else best


def _score(sample: list[str], separator: str) -> tuple[int, int]:
    """Counts the digits in numeric cells, and the text cells, on the lines that have a digit."""
    digits = words = 0
    for record in _records(sample, separator):
        if not record.starts_like_comment and re.search(r"\d", sample[record.line - 1]):
            numeric = [cell for cell in record.cells if numbers.is_number(cell)]
            words += sum(map(bool, record.cells)) - len(numeric)
            if len(record.cells) > 1 or separator == " ":
                digits += sum(map(str.isdigit, "".join(numeric)))
    return digits, words


def _commas_are_in_numbers(path: Path, sample: list[str], options: TableConfig) -> bool:
    """Returns whether lines such as 1,5 are one number and not two. Refuses if it is ambiguous."""
    records = [
        record
        for record in _records(sample, ",")
        if record.filled and not record.starts_like_comment
    ]
    rows = [record for record in records if any(map(numbers.is_number, record.cells))]
    row_lines = [sample[row.line - 1].strip() for row in rows]
    if not rows or not all(map(numbers.is_number, row_lines)):
        return False
    if any('"' in line for line in row_lines) or options.decimal == "point":
        return False
    if options.decimal == "comma":
        return True
    above = [record for record in records if record.line < rows[0].line]
    if above and above[-1].filled == max(row.filled for row in rows):
        return False
    # A tenth of all fractions start with 0, and no whole number does.
    tails = [row.cells[1] for row in rows if row.filled == 2 and len(row.cells[1]) > 1]
    if not above and len(set(tails)) >= _MIN_DISTINCT_TAILS and all(t[0] != "0" for t in tails):
        return False
    # Fractions are written to one length, or else with no zeros at their ends.
    lengths = {len(row.cells[1]) for row in rows if row.filled == 2}
    if (
        not above
        and len(lengths) > 1
        and any(t[-1] == "0" for t in tails)
        and all(t[0] != "0" for t in tails)
    ):
        return False
    row = next((row for row in rows if row.filled > 1), rows[0])
    line = sample[row.line - 1].strip()
    setting = (
        "points.separator=tab" if numbers.parse(line, "comma") is None else "points.decimal=comma"
    )
    raise InputError(
        f"{path}, line {row.line}: '{excerpt(line)}' may be {row.filled} columns or one number; "
        f"set points.separator=comma for columns, or {setting} for one number"
    )
