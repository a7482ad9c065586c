"""From rows of a batch back to the user's files. Each task's module has an `excerpts`."""

import msgspec


class Excerpt(msgspec.Struct, frozen=True, kw_only=True):
    """What one row took from one file. It is users' text: show it through `printable`."""

    row: int
    """Of the global batch."""
    file: str
    lines: tuple[int, int] | None = None
    """The first and the last, from 1."""
    bytes: tuple[int, int] | None = None
    """From 0: the first, and one past the last. In a compressed file, they count what it holds."""
    rows: tuple[int, int] | None = None
    """Frames: the first and the last of the file's, from 1."""
    text: str
    """A stretch of a corpus, a source sentence, or the frames' labels."""
    target: str = ""


ExcerptsAndNotices = tuple[list[Excerpt], list[str]]
"""With notices."""
