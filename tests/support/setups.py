"""A run's setup, with no run."""

import numpy as np

from gputui.engine.config import keys, sizing
from gputui.engine.config.schema import Data
from gputui.engine.data.texts import Texts
from gputui.engine.jobs import Setup
from support.runs import TINY


def make_setup(corpus, settings=None):
    chosen = keys.check(TINY | {"data.train": corpus} | (settings or {}))
    data = Texts.prepare(Data(chosen["data.train"], chosen.get("data.valid", ())))
    return Setup(sizing.sized(chosen, data.train.size, None), data)


def part(arrays, *prefixes):
    chosen = {name: array for name, array in arrays.items() if name.startswith(prefixes)}
    assert chosen
    return chosen


def difference(first, second):
    """The largest difference between two sets of named arrays."""
    assert first.keys() == second.keys()
    return np.max([np.abs(first[name] - second[name]).max() for name in first])


def identical(first, second):
    assert first.keys() == second.keys()
    return all(first[name].tobytes() == second[name].tobytes() for name in first)
