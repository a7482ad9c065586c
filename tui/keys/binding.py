"""Builds the Textual binding for one of the dashboard's keys."""

import re

from textual.binding import Binding


def key(
    keys: str,
    action: str,
    description: str,
    help_text: str = "",
    *,
    show: bool = True,
    name: str = "",
    priority: bool = False,
) -> Binding:
    """Declare a key. The footer lists `description` if `show` is set, and the help `help_text`.

    Users remap a key by its `name`. The default is the action, or the description if the action has
    arguments. A key that moves the focus needs `priority`, so that keys typed straight after it
    wait for the move.
    """
    source = description if "(" in action else action.rpartition(".")[2]
    name = name or re.sub(r"\W+", "_", source.lower()).strip("_")
    return Binding(
        keys, action, description, show=show, tooltip=help_text, id=name, priority=priority
    )
