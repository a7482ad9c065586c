"""Where each key is bound. Remapping finds clashes here, and the page of keys is made from it."""

from dataclasses import dataclass

from textual.binding import Binding

from gputui.tui import keys
from gputui.tui.keys import actions, charts


@dataclass(frozen=True)
class KeyContext:
    title: str
    own: tuple[Binding, ...]
    beside: tuple[Binding, ...] = (*keys.EVERYWHERE, *keys.MOVES)
    """The other keys that work there."""


_IN_DIALOG = (keys.INTERRUPT, keys.CANCEL, *keys.MOVES)

CONTEXTS = (
    KeyContext("Every screen", keys.EVERYWHERE),
    KeyContext("Lists and panels", keys.MOVES),
    KeyContext("The list of runs", (*keys.ON_RUN_LIST, *charts.ARRANGING)),
    KeyContext("A run", (*keys.ON_RUN, *actions.ON_RUN, actions.DECISION)),
    KeyContext("A chart", charts.ON_CHART, keys.EVERYWHERE),
    KeyContext("A comparison", (), (*charts.ON_COMPARISON, *keys.EVERYWHERE, *keys.MOVES[:2])),
    KeyContext("The GPUs", keys.ON_GPUS),
    KeyContext("A decision", actions.ON_DECISION, _IN_DIALOG),
    KeyContext("An edited config", actions.ON_EDITS, _IN_DIALOG),
    KeyContext("Forms", (*actions.ON_FORM, keys.CANCEL), _IN_DIALOG),
    KeyContext("Questions", (keys.CONFIRM, keys.DECLINE), (keys.INTERRUPT,)),
    KeyContext("Help and other dialogs", (keys.CLOSE,), (keys.INTERRUPT, *keys.MOVES)),
)

NAMED = {binding.id: binding for place in CONTEXTS for binding in place.own if binding.id}
"""The keys that a user can remap."""
