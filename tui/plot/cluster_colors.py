"""Colouring many places with few colours, so that neighbours differ and colours hold still."""

import numpy as np

from gputui.tui.plot.braille import Floats, Ints

_NONE = -1
_WORTH_A_CHANGE = 2.0
"""How many times farther from its like another colour must put a place, for it to change."""


def color(places: Floats, count: int, before: tuple[Floats, Ints] | None = None) -> Ints:
    """One of `count` colours for each of `places`, (n, 2).

    `before` has the places and colours of the last picture. They are matched by position, since
    indices shift whenever a place is taken away.
    """
    colors = np.full(len(places), _NONE, dtype=np.intp)
    if before is not None and len(before[0]) and len(places):
        apart = _distances(places, before[0])
        nearest = apart.argmin(axis=1)
        mutual = apart.argmin(axis=0)[nearest] == np.arange(len(places))
        colors[mutual] = before[1][nearest[mutual]]
    apart = _distances(places, places)
    np.fill_diagonal(apart, np.inf)
    # Newcomers choose first, so that they fit in without moving anyone else.
    for index in np.argsort(colors != _NONE, kind="stable"):
        room = np.full(count + 1, np.inf)  # to each colour's nearest place; the last is _NONE's
        np.minimum.at(room, colors, apart[index])
        best, held = room[:count].argmax(), colors[index]
        if held == _NONE or room[best] > _WORTH_A_CHANGE * room[held]:
            colors[index] = best
    return colors


def _distances(these: Floats, those: Floats) -> Floats:
    across, up = (np.subtract.outer(these[:, axis], those[:, axis]) for axis in (0, 1))
    distances: Floats = np.sqrt(across * across + up * up)
    return distances
