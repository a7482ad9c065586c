import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gputui.tui.plot.braille import envelope, trace


def floats(*values):
    return np.array(values, dtype=np.float64)


def test_a_rising_line_fills_the_dots_worked_by_hand():
    heights = floats(0.5, 1.5, 2.5, 3.5)
    assert trace(heights, heights, rows=1) == ["⡠⠊"]


def test_a_jump_is_drawn_unbroken():
    heights = floats(0.5, 7.5)
    assert trace(heights, heights, rows=2) == ["⢸", "⡇"]


def test_what_is_off_the_scale_or_unknown_is_left_blank():
    heights = floats(9, 9, np.nan, np.nan, -5, -5, np.nan, 0.5)
    assert trace(heights, heights, rows=1) == ["   ⢀"]


def test_a_column_between_two_points_takes_the_line_that_joins_them():
    low, high = envelope(floats(0, 4), floats(0, 8), np.linspace(0, 4, 5))
    assert low.tolist() == high.tolist() == [0, 3, 5, 8]


def test_columns_beyond_the_points_have_no_curve():
    low, _ = envelope(floats(1, 1.9), floats(5, 5), np.linspace(0, 4, 5))
    assert np.isnan(low).tolist() == [True, False, True, True]
    assert np.isnan(envelope(floats(), floats(), np.linspace(0, 4, 5))).all()


def test_one_spike_among_a_million_points_is_kept():
    ys = np.ones(10**6)
    ys[654_321] = 9
    low, high = envelope(np.arange(10.0**6), ys, np.linspace(0, 10**6, 101))
    assert (low == 1).all()
    assert np.flatnonzero(high == 9).tolist() == [65]


@given(st.lists(st.floats(0, 100), min_size=1, max_size=200), st.integers(1, 50))
def test_downsampling_keeps_both_extremes(values, columns):
    ys, count = floats(*values), len(values)
    low, high = envelope(np.arange(1.0, count + 1), ys, np.linspace(0, count, columns + 1))
    assert np.isclose(np.nanmin(low), ys.min())
    assert np.isclose(np.nanmax(high), ys.max())
