"""Fits the encoding by quantiles that the built-in MLP gives a table's numbers.

A number first becomes `PIECES` ramps, which rise from 0 to 1 between two quantiles of its column,
and a flag for a missing cell. A fixed matrix then mixes those into `CHANNELS` inputs:

- its rank as a normal score, which no skew or outlier can squeeze;
- `BINS` wider ramps, with which a threshold is easy to learn (Gorishniy et al., 2022);
- the flag. The others are then 0, which is their mean.
"""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.tables.encoding import FeatureEncoding

PIECES, BINS = 32, 8
CHANNELS = BINS + 2
RAMPS_LAYER, MIX_LAYER = "quantile_ramps", "quantile_mix"

_BIN_SCALE = 0.5
"""The bins start with less say than the rank, so that a small table is not learned by heart."""
_TAIL = 1 / (8 * PIECES)
"""The share of a column's values that the least and the greatest are taken to have beyond them."""

Floats = NDArray[np.float64]


def find_numbers(encoding: FeatureEncoding) -> dict[int, float]:
    """Returns each feature that is an amount, with the value that it has for a missing cell."""
    numbers, feature = {}, 0
    for place, fill in enumerate(encoding.fills):
        spread = encoding.categories.get(place, encoding.words.get(place))
        if spread is None:
            numbers[feature] = float(np.float32(fill - encoding.offsets.get(place, 0.0)))
        feature += 1 if spread is None else len(spread)
    return numbers


def fit(encoding: FeatureEncoding, features: NDArray[Any]) -> dict[str, list[Floats]]:
    """Returns the weights of the two layers, from a sample of [rows, features] training data."""
    columns = [
        _fit_column(features[:, at].astype(np.float64), fill)
        for at, fill in find_numbers(encoding).items()
    ]
    starts, widths, mix, bias = map(np.array, zip(*columns, strict=True))
    variances = np.clip(widths**2, 1e-36, 1e38)
    return {RAMPS_LAYER: [starts.ravel(), variances.ravel()], MIX_LAYER: [mix, bias]}


def _fit_column(column: Floats, fill: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Returns the ramps' starts and widths, the [PIECES + 1, CHANNELS] matrix, and its bias."""
    present = np.sort(column[column != fill])
    has_missing = len(present) < len(column)
    present = present if len(present) else np.array([fill])
    edges = np.quantile(present, np.linspace(0, 1, PIECES + 1), method="nearest")
    starts, widths = edges[:-1], np.diff(edges)
    rises = widths > 0  # a value that recurs is several quantiles
    widths = np.where(rises, widths, 1)
    ranks = sum(np.searchsorted(present, edges, side) for side in ("left", "right")) / 2
    scores = [NormalDist().inv_cdf(x) for x in np.clip(ranks / len(present), _TAIL, 1 - _TAIL)]

    mix = np.zeros((PIECES + 1, CHANNELS))
    mix[:-1, 0] = np.diff(scores)
    for channel, pieces in enumerate(np.split(np.arange(PIECES), BINS), 1):
        mix[pieces, channel] = _BIN_SCALE * rises[pieces] / max(rises[pieces].sum(), 1)

    def encode(values: Floats) -> Floats:
        return np.asarray(np.clip((values[:, None] - starts) / widths, 0, 1) @ mix[:-1])

    mix[:, 0] /= encode(present)[:, 0].std() or 1
    mean = encode(present).mean(axis=0)
    if has_missing:
        mix[-1] = mean - encode(np.array([fill]))[0]
        mix[-1, -1] = 1
    return starts, widths, mix, -mean
