"""Declares every key once. Screens bind these, and the footer, help, palette and docs list them.

A binding's description is its word in the footer, its tooltip is its line in the help, and its id
is its name in a user's keys.toml. `contexts.py` says which keys are active together.
"""

from dataclasses import replace
from typing import Any

from textual.binding import Binding
from textual.keys import format_key, key_to_character
from textual.screen import Screen

from gputui.tui.keys.binding import key

PAUSE = key("p", "pause", "pause", "pause, or resume a paused, stopped or crashed run")
RELOAD = key("r", "reload", "reload", "apply the run's config.toml, and read its data again")
LEARNING_RATE = key("l", "rate", "learning rate", "set the learning rate")
STOP = key("s", "stop", "stop", "save a checkpoint and free the devices; asks first")
METRIC = key("m", "metric", "metric", "chart the next metric beside the loss", show=False)
METRIC_LIST = key("M", "metric_list", "metrics", "choose that metric from a list", show=False)
NEXT_PANEL = key(
    "tab", "app.focus_next", "panel", "choose the panel to scroll", show=False, name="panel"
)
RUNS = key("escape", "app.pop_screen", "runs", "go to the list of runs", name="runs")
OPEN = key("enter", "open", "open", "open the selected run")
BACK = key("escape", "app.pop_screen", "back", "go back", name="back")

NEW = key("n", "app.new_run", "new", "start a new run, from a form")
GPUS = key("g", "app.gpus", "GPUs", "show every GPU, and who is using it")
PALETTE = key(
    "colon,ctrl+p",
    "app.command_palette",
    "commands",
    "find a command or a theme by its name",
    show=False,
    name="palette",
)
HELP = key("question_mark", "app.help", "help", "show this help")
LEAVE = key("q", "app.quit", "leave", "leave the dashboard; runs go on", name="leave")
# This has priority, so that it also works in a dialog and while typing. It cannot be remapped.
INTERRUPT = Binding("ctrl+c", "quit", tooltip="leave, from anywhere", show=False, priority=True)

CONFIRM = key("y,enter", "dismiss(True)", "yes", "answer yes")
DECLINE = key("n,escape", "dismiss(False)", "no", "answer no")
SUBMIT = key("enter", "submit", "set")
CANCEL = key("escape", "dismiss", "cancel", "close a form, and change nothing", name="cancel")
CLOSE = key("escape,q,question_mark", "dismiss", "close", "close what was shown", name="close")

# In a panel these scroll, and in the list of runs they move the selection.
MOVES = (
    key("up,k", "move(-1)", "up", "a line up", show=False),
    key("down,j", "move(1)", "down", "a line down", show=False),
    key("pageup", "page(-1)", "page up", "a page up", show=False),
    key("pagedown", "page(1)", "page down", "a page down", show=False),
    key("home", "jump(-1)", "first", "the first line", show=False),
    key("end", "jump(1)", "last", "the last line", show=False),
)

EVERYWHERE = (NEW, GPUS, PALETTE, HELP, LEAVE, INTERRUPT)
"""The app binds these, so they work on every screen. In a dialog only INTERRUPT works."""
ON_RUN = (PAUSE, RELOAD, LEARNING_RATE, STOP, METRIC, METRIC_LIST, NEXT_PANEL, RUNS, HELP, LEAVE)
ON_RUN_LIST = (OPEN, NEW, GPUS, HELP, LEAVE)
ON_GPUS = (NEXT_PANEL, BACK, HELP, LEAVE)

remapped: dict[str, str] = {}
"""The keys that the user has remapped, by binding id."""


def label(name: str) -> str:
    """Return a key's name as it is printed on a keyboard."""
    text = name if name in ("enter", "backspace") else format_key(name)
    return (key_to_character(name) or name) if "_" in text else text


def labels(binding: Binding) -> list[str]:
    """Return the labels of a binding's keys, after the user's remapping."""
    return [label(name) for name in remapped.get(binding.id or "", binding.key).split(",")]


def active_on(screen: Screen[Any]) -> list[Binding]:
    """List the keys that work on a screen now: its own, its widgets', the app's, then MOVES."""
    active, by_id = screen.active_bindings, dict[str, Binding]()
    screen_bindings = list(Binding.make_bindings(screen.BINDINGS))
    for name in dict.fromkeys([*(binding.key for binding in screen_bindings), *active]):
        if name in active and (binding := active[name].binding).tooltip:
            identity = binding.id or name
            all_keys = f"{by_id[identity].key},{name}" if identity in by_id else name
            by_id[identity] = replace(binding, key=all_keys)
    if not screen.focused and not any(move.key in active for move in MOVES):
        by_id |= {move.id or "": move for move in MOVES}  # its panels are not mounted yet
    last = [binding.id or binding.key for binding in (*EVERYWHERE, *MOVES)]
    first = [binding.id for binding in screen_bindings]
    order = [*(name for name in (*first, *by_id) if name not in last), *last]
    return [by_id[name] for name in dict.fromkeys(order) if name and name in by_id]
