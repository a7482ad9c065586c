"""The keys of the list of runs."""

from gputui.tui.keys import ON_RUN_LIST, logs
from gputui.tui.keys.binding import key

MARK = key("space", "mark", "mark", "mark the selected run, or unmark it")
MARK_ALL = key("a", "mark_all", "all", "mark all that are listed, or unmark them")
COMPARE = key("c", "compare", "compare", "chart the marked runs together, or else the selected run")
STOP = key("s", "stop_marked", "stop", "stop the marked runs, or this one; asks first")
DELETE = key("d,delete", "delete", "delete", "delete the marked runs, or this one; asks first")
TAG = key("t", "tag", "tag", "edit the tags of the marked runs, or of this one")
RENAME = key("r", "rename", "rename", "rename the selected run")
UNFOLD = key("right", "unfold", "trials", "list a sweep's trials under it")
FOLD = key("left", "fold", "fold", "fold a sweep's trials into its row")
PREVIEW = key("v", "preview", "preview", "hide the preview, or show it", show=False)
FILTER = key("slash", "filter", "filter", "list only the runs that match some words", priority=True)
ORDER = key("o", "order", "order", "sort by the next column")
REVERSE = key("O", "reverse_order", "reverse", "reverse the order", show=False)
CLEAR = key("escape", "clear_filter", "clear", "drop the filter, or else the marks", show=False)

ALL = (
    *ON_RUN_LIST,
    *(MARK, MARK_ALL, COMPARE, STOP, DELETE, TAG, RENAME, UNFOLD, FOLD),
    *(FILTER, ORDER, REVERSE, CLEAR, PREVIEW, logs.OPEN),
)

NEWER = (MARK_ALL, STOP, DELETE, TAG, RENAME, UNFOLD, FOLD, PREVIEW)
