"""Colours many clusters with few colours, so that neighbours differ and colours stay stable."""

import numpy as np

from gputui.tui.plot.braille import Floats, Ints

_NONE = -1
_MIN_GAIN_TO_RECOLOR = 2.0
"""A cluster is recoloured only if its nearest same-coloured one gets this many times farther."""


def color(positions: Floats, count: int, previous: tuple[Floats, Ints] | None = None) -> Ints:
    """Assign one of `count` colours to each of `positions`, shape (n, 2).

    `previous` has the positions and colours of the last picture. They are matched by position,
    since indices shift whenever a cluster is removed.
    """
    colors = np.full(len(positions), _NONE, dtype=np.intp)
    if previous is not None and len(previous[0]) and len(positions):
        distances = _distances(positions, previous[0])
        nearest = distances.argmin(axis=1)
        mutual = distances.argmin(axis=0)[nearest] == np.arange(len(positions))
        colors[mutual] = previous[1][nearest[mutual]]
    distances = _distances(positions, positions)
    np.fill_diagonal(distances, np.inf)
    # New clusters choose first, so that they fit in without recolouring the others.
    for index in np.argsort(colors != _NONE, kind="stable"):
        # The distance to each colour's nearest cluster; the last entry is for _NONE.
        clearance = np.full(count + 1, np.inf)
        np.minimum.at(clearance, colors, distances[index])
        best, current = clearance[:count].argmax(), colors[index]
        if current == _NONE or clearance[best] > _MIN_GAIN_TO_RECOLOR * clearance[current]:
            colors[index] = best
    return colors


def _distances(first: Floats, second: Floats) -> Floats:
    across, up = (np.subtract.outer(first[:, axis], second[:, axis]) for axis in (0, 1))
    distances: Floats = np.sqrt(across * across + up * up)
    return distances
