"""Groups the keys by where they work, to detect clashing remaps and to generate the manual."""

from dataclasses import dataclass

from textual.binding import Binding

from gputui.tui import keys
from gputui.tui.keys import actions, charts, logs, run_list


@dataclass(frozen=True)
class KeyContext:
    """A screen or dialog, with the keys that it binds."""

    title: str
    bindings: tuple[Binding, ...]
    also_active: tuple[Binding, ...] = (*keys.EVERYWHERE, *keys.MOVES)
    """The other keys that work in this context."""


_IN_DIALOG = (keys.INTERRUPT, keys.CANCEL, *keys.MOVES)
_EXCEPT_NEW = tuple(key for key in keys.EVERYWHERE if key is not keys.NEW)
"""In the logs, `n` goes to the next match, as it does in a pager."""

CONTEXTS = (
    KeyContext("Every screen", keys.EVERYWHERE),
    KeyContext("Lists and panels", keys.MOVES),
    KeyContext("The list of runs", run_list.ALL),
    KeyContext("A run", (*keys.ON_RUN, *actions.ON_RUN, actions.DECISION, logs.OPEN)),
    KeyContext("The logs", logs.ON_LOGS, (*_EXCEPT_NEW, *keys.MOVES)),
    KeyContext("A chart", charts.ON_CHART, keys.EVERYWHERE),
    KeyContext("A comparison", (), (*charts.ON_COMPARISON, *keys.EVERYWHERE, *keys.MOVES[:2])),
    KeyContext("The GPUs", keys.ON_GPUS),
    KeyContext("A decision", actions.ON_DECISION, _IN_DIALOG),
    KeyContext("An edited config", actions.ON_EDITS, _IN_DIALOG),
    KeyContext("Forms", (*actions.ON_FORM, keys.CANCEL), _IN_DIALOG),
    KeyContext("Questions", (keys.CONFIRM, keys.DECLINE), (keys.INTERRUPT,)),
    KeyContext("Help and other dialogs", (keys.CLOSE,), (keys.INTERRUPT, *keys.MOVES)),
)

REMAPPABLE = {
    binding.id: binding for context in CONTEXTS for binding in context.bindings if binding.id
}
"""The bindings that a user can remap, by id."""
