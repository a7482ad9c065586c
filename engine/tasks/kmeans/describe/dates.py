"""Reads a column of dates as Unix times, unless the order of day and month is in doubt."""

import contextlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime

_DAYS = (
    "%Y-%m-%d",
    "%Y-%m",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
)
_TIMES = ("", " %H:%M", " %H:%M:%S")
_YEAR_LAST = re.compile(r"(\d\d?)[-/](\d\d?)[-/]\d{4}")
_MONTHS = 12


class DateColumn:
    """The forms that a column's dates may have."""

    def __init__(self, sample: Sequence[str]) -> None:
        """01/02/2024 is read only if `sample` has a date such as 13/02/2024 to show the order."""
        matches = [match for cell in sample if (match := _YEAR_LAST.match(cell))]
        days = list(_DAYS)
        if any(int(match[1]) > _MONTHS for match in matches):
            days.insert(0, "%d-%m-%Y")
        elif any(int(match[2]) > _MONTHS for match in matches):
            days.insert(0, "%m-%d-%Y")
        self._forms = [day + time for time in _TIMES for day in days]

    def unix_time(self, cell: str) -> float | None:
        cell = cell.replace("/", "-").removesuffix(" UTC")
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(cell)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        for index, form in enumerate(self._forms):
            with contextlib.suppress(ValueError):
                moment = datetime.strptime(cell, form)
                # strptime caches only five forms, so the one that fitted is tried first next time.
                self._forms.insert(0, self._forms.pop(index))
                return moment.replace(tzinfo=UTC).timestamp()
        return None
