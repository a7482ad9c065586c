"""The keys of the screen that describes a run's clusters."""

from gputui.tui.keys import HELP, LEAVE, NEXT_PANEL
from gputui.tui.keys.binding import key

OPEN = key("D", "describe", "describe", "list the clusters, and say what each holds")

FIND = key(
    "slash", "find_cluster", "find", "find clusters by some text, or a number", priority=True
)
SORT = key("s", "sort_clusters", "sort", "order the clusters by size, by spread or by number")
REFRESH = key("r", "refresh_clusters", "refresh", "describe the clusters as they are now")
BACK = key("escape", "leave_clusters", "back", "drop the search, or else go back")
ON_CLUSTERS = (FIND, SORT, REFRESH, NEXT_PANEL, BACK, HELP, LEAVE)
