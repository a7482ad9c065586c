"""How a key is declared."""

import re

from textual.binding import Binding


def key(
    keys: str,
    action: str,
    word: str,
    meaning: str = "",
    *,
    show: bool = True,
    name: str = "",
    first: bool = False,
) -> Binding:
    """`word` stands in the footer if the key is to `show` there, and `meaning` in the help.

    Users remap it by its `name`: by default its action, or its word if the action has arguments.
    One that moves the focus goes `first`, so that keys typed straight after it wait for it.
    """
    source = word if "(" in action else action.rpartition(".")[2]
    name = name or re.sub(r"\W+", "_", source.lower()).strip("_")
    return Binding(keys, action, word, show=show, tooltip=meaning, id=name, priority=first)
