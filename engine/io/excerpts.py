"""Describes where the rows of a batch came from. Each task's `excerpts` finds them."""

import msgspec


class Excerpt(msgspec.Struct, frozen=True, kw_only=True):
    """The part of one file that went into one row. Pass its text through `printable` to show it."""

    row: int
    """The row's index in the global batch."""
    file: str
    lines: tuple[int, int] | None = None
    """The first and the last line, counted from 1."""
    bytes: tuple[int, int] | None = None
    """The first byte and one past the last, counted from 0 in the decompressed content."""
    rows: tuple[int, int] | None = None
    """For frames and Parquet, the first and the last row of the file, counted from 1."""
    text: str
    """A passage of a corpus, a source sentence, or the frames' labels."""
    target: str = ""


ExcerptsAndNotices = tuple[list[Excerpt], list[str]]
