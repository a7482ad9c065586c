"""Chooses the keys that the footer of a run's screen offers, from the run's present state."""

from collections.abc import Collection
from dataclasses import replace

from textual.binding import Binding

from gputui.engine.client import Status, View
from gputui.tui import controls, keys
from gputui.tui.keys import actions, clusters, logs
from gputui.tui.widgets.chart import latest_metrics

LAST_KEYS = (keys.RUNS, keys.HELP, keys.LEAVE)
"""These end every such footer, and are the last to be dropped from a narrow one."""

_CONTROLS = {keys.PAUSE: "pause", keys.LEARNING_RATE: "learning_rate"}
"""The keys that need one of the `controls` of a run's status."""


def can_resume(status: Status) -> bool:
    return status.state == "paused" or not status.live


def obstacle(status: Status | None, key: Binding) -> str:
    """Return why the run cannot obey this key now, or an empty string if it may."""
    if not status or key not in _CONTROLS or (key is keys.PAUSE and can_resume(status)):
        return ""
    return controls.obstacle(status, _CONTROLS[key])


def offered(view: View, task_keys: Collection[Binding], *, changed: bool) -> list[Binding]:
    """List those of `task_keys` that are of use now, with the most useful first.

    `changed` says that the user has changed the run, which may let it go on although it is done.
    """
    status = view.status
    is_done, is_queued = status.state == "done", status.state == "queued"
    can_pick = bool(status.k_choice and len(status.k_choice.fits) > 1)
    applies = {
        logs.OPEN: True,
        keys.PAUSE: not is_queued and (changed or not is_done),
        keys.STOP: status.live,
        clusters.OPEN: status.step > 0,
        actions.LOWER_K: can_pick,
        actions.HIGHER_K: can_pick,
        actions.CHART: bool(view.history.recent or view.history.metrics or view.history.decisions),
        actions.ASK: status.step > 0 or status.best_loss is not None,
        actions.EDIT: True,
        keys.LEARNING_RATE: not is_done,
        keys.METRIC: len(latest_metrics(view)) > 1,
        actions.TOWERS: not is_done,
        keys.RELOAD: not is_done,
    }
    order = list(applies)
    if status.state not in ("failed", "crashed"):  # or else the logs have the cause
        order.remove(logs.OPEN)
        order.insert(order.index(actions.EDIT) + 1, logs.OPEN)
    words = {keys.PAUSE: "resume"} if can_resume(status) else {}
    return [
        replace(key, show=True, description=words.get(key, key.description))
        for key in order
        if applies[key] and key in task_keys and not obstacle(status, key)
    ] + list(LAST_KEYS)
