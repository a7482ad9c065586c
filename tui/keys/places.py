"""Where each key is bound. Remapping finds clashes with this, and docs/keys.md is made from it."""

from dataclasses import dataclass

from textual.binding import Binding

from gputui.tui import keys


@dataclass(frozen=True)
class Place:
    title: str
    own: tuple[Binding, ...]
    beside: tuple[Binding, ...] = (*keys.EVERYWHERE, *keys.MOVES)
    """The other keys that work there."""


PLACES = (
    Place("Every screen", keys.EVERYWHERE),
    Place("Lists and panels", keys.MOVES),
    Place("The list of runs", keys.ON_RUN_LIST),
    Place("A run", keys.ON_RUN),
    Place("The GPUs", keys.ON_GPUS),
    Place("Questions", (keys.CONFIRM, keys.DECLINE), (keys.INTERRUPT,)),
    Place("Forms", (keys.CANCEL,), (keys.INTERRUPT, keys.SUBMIT)),
    Place("Help and other dialogs", (keys.CLOSE,), (keys.INTERRUPT, *keys.MOVES)),
)

NAMED = {binding.id: binding for place in PLACES for binding in place.own if binding.id}
"""The keys that a user can remap."""
