"""Draws vertical bars of block characters, on a scale that starts at 0."""

from collections.abc import Sequence

import numpy as np
from textual.content import Content

from gputui.tui.plot.braille import Floats
from gputui.tui.plot.scatter import joined

_BLOCKS = " ▁▂▃▄▅▆▇█"
_MAX_PITCH = 8


def draw(values: Floats, styles: Sequence[str], width: int, height: int) -> list[Content]:
    """Draw a bar for each of `values`, shape (n,) with 0 < n ≤ width. Only 0 has no height."""
    pitch = min((width + 1) // len(values), _MAX_PITCH, width)
    gap = " " if pitch > 1 else ""
    eighths = np.ceil(values / (values.max() or 1) * height * 8).astype(np.intp)
    lines = []
    for floor in reversed(range(0, height * 8, 8)):
        blocks = (
            _BLOCKS[level] * (pitch - len(gap)) + gap for level in (eighths - floor).clip(0, 8)
        )
        lines.append(joined(list(zip(blocks, styles, strict=True))).truncate(width))
    return lines
