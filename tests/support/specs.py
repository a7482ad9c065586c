"""Makes a run's spec without a run, and compares sets of named arrays."""

import numpy as np

from gputui.engine.config import keys
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.lm import sizing
from gputui.engine.tasks.lm.data import Texts
from gputui.engine.training.text_config import TextDataConfig
from support.runs import TINY


def make_spec(corpus, settings=None):
    chosen = keys.check(TINY | {"data.train": corpus} | (settings or {}))
    data = Texts.prepare(
        TextDataConfig(train=chosen["data.train"], valid=chosen.get("data.valid", ()))
    )
    return RunSpec(sizing.size_config(chosen, data.train.size, None), data)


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
