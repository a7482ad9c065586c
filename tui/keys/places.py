"""Where each key is bound. Remapping finds clashes with this, and docs/keys.md is made from it."""

from dataclasses import dataclass

from textual.binding import Binding

from gputui.tui import keys
from gputui.tui.keys import actions, charts


@dataclass(frozen=True)
class Place:
    title: str
    own: tuple[Binding, ...]
    beside: tuple[Binding, ...] = (*keys.EVERYWHERE, *keys.MOVES)
    """The other keys that work there."""


_IN_DIALOG = (keys.INTERRUPT, keys.CANCEL, *keys.MOVES)

PLACES = (
    Place("Every screen", keys.EVERYWHERE),
    Place("Lists and panels", keys.MOVES),
    Place("The list of runs", (*keys.ON_RUN_LIST, *charts.ARRANGING)),
    Place("A run", (*keys.ON_RUN, *actions.ON_RUN, actions.DECISION)),
    Place("A chart", charts.ON_CHART, keys.EVERYWHERE),
    Place("A comparison", (), (*charts.ON_COMPARISON, *keys.EVERYWHERE, *keys.MOVES[:2])),
    Place("The GPUs", keys.ON_GPUS),
    Place("A decision", actions.ON_DECISION, _IN_DIALOG),
    Place("An edited config", actions.ON_EDITS, _IN_DIALOG),
    Place("Forms", (*actions.ON_FORM, keys.CANCEL), _IN_DIALOG),
    Place("Questions", (keys.CONFIRM, keys.DECLINE), (keys.INTERRUPT,)),
    Place("Help and other dialogs", (keys.CLOSE,), (keys.INTERRUPT, *keys.MOVES)),
)

NAMED = {binding.id: binding for place in PLACES for binding in place.own if binding.id}
"""The keys that a user can remap."""
