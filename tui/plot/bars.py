"""Upright bars of block characters, on a scale from 0."""

from collections.abc import Sequence

import numpy as np
from textual.content import Content

from gputui.tui.plot.braille import Floats
from gputui.tui.plot.scatter import joined

_BLOCKS = " ▁▂▃▄▅▆▇█"
_WIDEST = 8


def draw(values: Floats, styles: Sequence[str], width: int, height: int) -> list[Content]:
    """A bar for each of `values`, (n,) with 0 < n ≤ width. Only a value of 0 has none."""
    pitch = min((width + 1) // len(values), _WIDEST, width)
    gap = " " if pitch > 1 else ""
    eighths = np.ceil(values / (values.max() or 1) * height * 8).astype(np.intp)
    lines = []
    for floor in reversed(range(0, height * 8, 8)):
        blocks = (
            _BLOCKS[level] * (pitch - len(gap)) + gap for level in (eighths - floor).clip(0, 8)
        )
        lines.append(joined(list(zip(blocks, styles, strict=True))).truncate(width))
    return lines
