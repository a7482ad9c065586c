"""Every key, declared once. The screens bind these, and the footer and help describe them.

A binding's description is its word in the footer, and its tooltip is its line in the help.
"""

from textual.binding import Binding
from textual.keys import format_key

from gputui.tui.keys.declaring import key

PAUSE = key("p", "pause", "pause", "pause, or resume a paused, stopped or crashed run")
RELOAD = key("r", "reload", "reload", "apply the run's config.toml, and read its data again")
RATE = key("l", "rate", "learning rate", "set the learning rate")
STOP = key("s", "stop", "stop", "save a checkpoint and free the devices; asks first")
METRIC = key("m", "metric", "metric", "chart the next metric beside the loss", show=False)
NEXT_PANEL = key("tab", "app.focus_next", "panel", "choose the panel to scroll", show=False)
RUNS = key("escape", "app.pop_screen", "runs", "go to the list of runs")
OPEN = key("enter", "open", "open", "open the selected run")
HELP = key("question_mark", "help", "help", "show this help")
LEAVE = key("q", "app.quit", "leave", "leave the dashboard; runs go on")
# With priority, so that it also works in a dialog and while typing.
INTERRUPT = Binding("ctrl+c", "quit", tooltip="leave, from anywhere", show=False, priority=True)

CONFIRM = key("y,enter", "dismiss(True)", "yes")
DECLINE = key("n,escape", "dismiss(False)", "no")
SUBMIT = key("enter", "submit", "set")
CANCEL = key("escape", "dismiss", "cancel")
CLOSE = key("escape,q,question_mark", "dismiss", "close")

# In a panel these scroll, and in the list of runs they move the selection.
MOVES = (
    key("up,k", "move(-1)", "up", "a line up", show=False),
    key("down,j", "move(1)", "down", "a line down", show=False),
    key("pageup", "page(-1)", "page up", "a page up", show=False),
    key("pagedown", "page(1)", "page down", "a page down", show=False),
    key("home", "jump(-1)", "first", "the first line", show=False),
    key("end", "jump(1)", "last", "the last line", show=False),
)

ON_RUN = (PAUSE, RELOAD, RATE, STOP, METRIC, NEXT_PANEL, RUNS, HELP, LEAVE)
ON_RUN_LIST = (OPEN, HELP, LEAVE)


def names(binding: Binding) -> list[str]:
    """A binding's keys, as a keyboard labels them."""
    return [format_key(name) if name != "enter" else name for name in binding.key.split(",")]
