"""Every key, declared once. The screens bind these, and the footer and help describe them.

A binding's description is its word in the footer, and its tooltip is its line in the help.
"""

from textual.binding import Binding
from textual.keys import format_key


def _key(keys: str, action: str, word: str, meaning: str = "", *, show: bool = True) -> Binding:
    return Binding(keys, action, word, show=show, tooltip=meaning, id=action)


PAUSE = _key("p", "pause", "pause", "pause, or resume a paused, stopped or crashed run")
RELOAD = _key("r", "reload", "reload", "apply the run's config.toml, and read its data again")
RATE = _key("l", "rate", "learning rate", "set the learning rate")
STOP = _key("s", "stop", "stop", "save a checkpoint and free the devices; asks first")
METRIC = _key("m", "metric", "metric", "chart the next metric beside the loss", show=False)
NEXT_PANEL = _key("tab", "app.focus_next", "panel", "choose the panel to scroll", show=False)
RUNS = _key("escape", "app.pop_screen", "runs", "go to the list of runs")
OPEN = _key("enter", "open", "open", "open the selected run")
HELP = _key("question_mark", "help", "help", "show this help")
LEAVE = _key("q", "app.quit", "leave", "leave the dashboard; runs go on")
# With priority, so that it also works in a dialog and while typing.
INTERRUPT = Binding("ctrl+c", "quit", tooltip="leave, from anywhere", show=False, priority=True)

CONFIRM = _key("y,enter", "dismiss(True)", "yes")
DECLINE = _key("n,escape", "dismiss(False)", "no")
SUBMIT = _key("enter", "submit", "set")
CANCEL = _key("escape", "dismiss", "cancel")
CLOSE = _key("escape,q,question_mark", "dismiss", "close")

# In a panel these scroll, and in the list of runs they move the selection.
MOVES = (
    _key("up,k", "move(-1)", "up", "a line up", show=False),
    _key("down,j", "move(1)", "down", "a line down", show=False),
    _key("pageup", "page(-1)", "page up", "a page up", show=False),
    _key("pagedown", "page(1)", "page down", "a page down", show=False),
    _key("home", "jump(-1)", "first", "the first line", show=False),
    _key("end", "jump(1)", "last", "the last line", show=False),
)

ON_RUN = (PAUSE, RELOAD, RATE, STOP, METRIC, NEXT_PANEL, RUNS, HELP, LEAVE)
ON_RUN_LIST = (OPEN, HELP, LEAVE)


def names(binding: Binding) -> list[str]:
    """A binding's keys, as a keyboard labels them."""
    return [format_key(key) if key != "enter" else key for key in binding.key.split(",")]
