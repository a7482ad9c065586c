"""Groups the keys by where they work, to detect clashing remaps and to generate the manual."""

from dataclasses import dataclass

from textual.binding import Binding

from gputui.tui import keys
from gputui.tui.keys import actions, charts, clusters, logs, run_list, sweep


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
    KeyContext(
        "A run", (*keys.ON_RUN, *actions.ON_RUN, actions.DECISION, logs.OPEN, clusters.OPEN)
    ),
    KeyContext("The fits of a range of k", (actions.PICK,)),
    KeyContext("The clusters", clusters.ON_CLUSTERS),
    KeyContext("The logs", logs.ON_LOGS, (*_EXCEPT_NEW, *keys.MOVES)),
    KeyContext("A chart", charts.ON_CHART, keys.EVERYWHERE),
    KeyContext("A comparison", (), (*charts.ON_COMPARISON, *keys.EVERYWHERE, *keys.MOVES[:2])),
    KeyContext("A sweep", sweep.ON_SWEEP),
    KeyContext("The GPUs", keys.ON_GPUS),
    KeyContext("A decision", actions.ON_DECISION, _IN_DIALOG),
    KeyContext("An edited config", actions.ON_EDITS, _IN_DIALOG),
    KeyContext("Forms", (*actions.ON_FORM, keys.CANCEL), _IN_DIALOG),
    KeyContext("Questions", (keys.CONFIRM, keys.DECLINE), (keys.INTERRUPT,)),
    KeyContext("Help and other dialogs", (keys.CLOSE,), (keys.INTERRUPT, *keys.MOVES)),
)

YIELDING = (
    *run_list.NEWER,
    actions.LOWER_K,
    actions.HIGHER_K,
    *(key for key in sweep.ON_SWEEP if key is not keys.RUNS),
    clusters.OPEN,
    clusters.FIND,
    clusters.SORT,
    clusters.REFRESH,
)
"""A keys.toml may be older than these. So where it uses one's key, that one gives way."""

REMAPPABLE = {
    binding.id: binding for context in CONTEXTS for binding in context.bindings if binding.id
}
"""The bindings that a user can remap, by id."""


def is_displaced(action: str) -> bool:
    """Whether the user has given this action's default key to another action of its screen."""
    return any(
        set(keys.labels(own)) & set(keys.labels(other))
        for own in YIELDING
        if own.action == action and own.id not in keys.remapped
        for context in CONTEXTS
        if own in context.bindings
        for other in (*context.bindings, *context.also_active)
        if other.id in keys.remapped
    )
