"""The keys of the screen that shows what a run has printed."""

from gputui.tui.keys.binding import key

OPEN = key("L", "logs", "logs", "show and search all that the run has printed")

SEARCH = key("slash", "search", "search", "find text; a capital makes case matter", priority=True)
NEXT_MATCH = key("n", "match(1)", "next match", "go down to the next line that matches")
PREVIOUS_MATCH = key("N", "match(-1)", "previous match", "go up to the one before", show=False)
WRAP = key("w", "wrap", "wrap", "wrap long lines, or cut them at the edge")
LEFT = key("left,h", "shift(-1)", "scroll left", "scroll long lines to the left", show=False)
RIGHT = key("right,l", "shift(1)", "scroll right", "scroll long lines to the right", show=False)
BACK = key("escape", "leave_logs", "back", "drop the search, or else go back")
ON_LOGS = (SEARCH, NEXT_MATCH, PREVIOUS_MATCH, WRAP, LEFT, RIGHT, BACK)
