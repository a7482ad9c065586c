"""How a key is declared."""

from textual.binding import Binding


def key(keys: str, action: str, word: str, meaning: str = "", *, show: bool = True) -> Binding:
    """`word` stands in the footer if the key is to `show` there, and `meaning` in the help."""
    return Binding(keys, action, word, show=show, tooltip=meaning, id=action)
