import numpy as np

from gputui.tui.plot.bars import draw


def drawn(values, width, height):
    return [line.plain for line in draw(np.array(values), [""] * len(values), width, height)]


def test_bars_rise_from_zero_and_the_tallest_fills_the_height():
    assert drawn([16, 10, 4], 8, 2) == ["██ ▂▂   ", "██ ██ ▄▄"]


def test_a_tiny_value_differs_from_none():
    assert drawn([1e6, 1, 0], 3, 1) == ["█▁ "]
