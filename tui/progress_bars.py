"""Fits a progress bar that a program has printed to a narrower screen."""

import re

_BAR = re.compile(r"(?<=%\|)[ █-▏#\d]{20,}(?=\|)|[━╸╺]{20,}")
"""The bar of tqdm, or of Keras or rich."""
_MIN_BAR_WIDTH = 5


def shrink_bar(line: str, width: int) -> str:
    """Scale down a progress bar that was drawn for a wider terminal, so that its figures fit."""
    excess = len(line) - width
    if excess > 0 and (bar := _BAR.search(line)):
        inner = bar[0][1:-1]
        cells = max(len(inner) - excess, _MIN_BAR_WIDTH)
        scaled = "".join(inner[cell * len(inner) // cells] for cell in range(cells))
        return line[: bar.start() + 1] + scaled + line[bar.end() - 1 :]
    return line
