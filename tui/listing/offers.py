"""Chooses the keys that the list's footer offers for the selected or the marked rows."""

from collections.abc import Sequence
from dataclasses import replace

from textual.binding import Binding

from gputui.tui import keys
from gputui.tui.keys import logs, run_list
from gputui.tui.keys.contexts import is_displaced
from gputui.tui.listing.rows import Row
from gputui.tui.listing.selection import Listing

_CHART = replace(run_list.COMPARE, description="chart")
_CLEAR = replace(run_list.CLEAR, show=True)


def footer_keys(selected: Row | None, marked: Sequence[Row], listing: Listing) -> list[Binding]:
    """Return the keys that apply now. A narrow footer drops the later ones."""
    if not selected:
        return [keys.NEW, keys.GPUS, keys.HELP, keys.LEAVE]
    targets = marked or [selected]
    is_unfolded = selected.status.name in listing.unfolded or listing.is_nested(selected)
    compares = bool(marked) or len(selected.trials) > 1
    applies = [
        (keys.OPEN, not marked),
        (run_list.UNFOLD, bool(selected.trials) and not is_unfolded and not marked),
        (run_list.FOLD, is_unfolded and not marked),
        (run_list.MARK, True),
        (run_list.COMPARE, bool(marked)),
        (run_list.STOP, any(row.status.live for row in targets)),
        (run_list.DELETE, not all(row.status.live for row in targets)),
        (run_list.TAG, bool(marked)),
        (_CLEAR, bool(marked)),
        (run_list.MARK_ALL, bool(marked)),
        (run_list.FILTER, True),
        (run_list.ORDER, True),
        (run_list.TAG, not marked),
        (keys.NEW, True),
        (run_list.COMPARE if compares else _CHART, not marked),
        (run_list.RENAME, not marked and not rename_obstacle(selected)),
        (run_list.MARK_ALL, not marked),
        (logs.OPEN, not selected.sweep),
        (keys.GPUS, True),
    ]
    offered = (key for key, wanted in applies if wanted and not is_displaced(key.action))
    return [*offered, keys.HELP, keys.LEAVE]


def rename_obstacle(row: Row) -> str:
    """Say why a row cannot be renamed, or return an empty string if it can."""
    if row.sweep:
        return "its trials know it by this name, so tag it instead"
    return "stop it first, or tag it for now" if row.status.live else ""
