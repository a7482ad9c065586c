"""Reads from a run's status which ways of steering it work now."""

from gputui.engine.client import Status

_TITLES = {"learning_rate": "learning rate", "rollback": "guard's rollback"}


def obstacle(status: Status, control: str) -> str:
    """Return why a control does not work now, or an empty string if nothing is known against it."""
    return _current(status).get(control, "")


def by_obstacle(status: Status) -> dict[str, list[str]]:
    """Group the controls' titles by why they do not work. Those that do come first, under ""."""
    groups: dict[str, list[str]] = {}
    for control, reason in sorted(_current(status).items(), key=lambda item: bool(item[1])):
        groups.setdefault(reason, []).append(_TITLES.get(control, control))
    return groups


def _current(status: Status) -> dict[str, str]:
    """Return the controls, unless they are those that an earlier worker left in the heartbeat."""
    return status.controls if status.state in ("running", "paused", "stalled") else {}
