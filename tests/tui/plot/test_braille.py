import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gputui.tui.plot import braille
from gputui.tui.plot.braille import downsample, line, smooth


def trace(low, high, rows):
    return list(map(line, braille.trace(low, high, rows)))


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


def test_a_column_has_the_mean_of_its_points_and_the_greatest_of_their_peaks():
    xs, ys, peaks = floats(0, 1, 2, 3, 4), floats(1, 3, 4, 5, 9), floats(7, 4, 4, 6, 9)
    means, tops = downsample(xs, ys, peaks, floats(0, 2, 4))
    assert (means.tolist(), tops.tolist()) == ([2, 6], [7, 9])


def test_a_column_between_two_points_takes_the_line_that_joins_them():
    means, _ = downsample(floats(0, 4), floats(0, 8), floats(0, 8), np.linspace(0, 4, 5))
    assert means.tolist() == [0, 3, 5, 8]


def test_columns_beyond_the_points_have_no_curve():
    edges = np.linspace(0, 4, 5)
    means, _ = downsample(floats(1, 1.9), floats(5, 5), floats(5, 5), edges)
    assert np.isnan(means).tolist() == [True, False, True, True]
    assert np.isnan(downsample(floats(), floats(), floats(), edges)).all()


@given(st.lists(st.floats(0, 100), min_size=1, max_size=200), st.integers(1, 50))
def test_downsampling_keeps_the_highest_peak(values, columns):
    ys, count = floats(*values), len(values)
    _, tops = downsample(np.arange(1.0, count + 1), ys, ys, np.linspace(0, count, columns + 1))
    assert np.nanmax(tops) == ys.max()


def test_smoothing_flattens_noise_without_lag_and_leaves_gaps():
    ramp = np.arange(100.0)
    noisy = ramp + np.tile([5, -5], 50)
    noisy[90] = np.nan
    smoothed = smooth(noisy, 3)
    assert np.allclose(smoothed[10:80], ramp[10:80], atol=0.01)
    assert np.flatnonzero(np.isnan(smoothed)).tolist() == [90]
