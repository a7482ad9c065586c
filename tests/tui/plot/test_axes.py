import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputui.tui.plot.axes import LogAxis, ValueAxis, plateau_range, step_limit
from gputui.tui.plot.x_range import XRange

STEPS = np.arange(200.0)
LOSSES = 1.5 + 0.6 * np.exp(-STEPS / 80) + 3.4 * np.exp(-STEPS / 5)


def test_the_untrained_loss_does_not_flatten_the_rest():
    low, high = plateau_range([LOSSES], start=5.5)
    assert low == LOSSES.min()
    assert LOSSES[20] < high < 3


@pytest.mark.parametrize("length", [1, 120])
def test_a_blow_up_short_or_long_does_not_flatten_the_rest(length):
    losses = np.concatenate([LOSSES, np.full(length, 80.0)])
    assert plateau_range([losses], start=5.5)[1] < 3


def test_a_long_plateau_does_not_hide_the_fall_that_led_to_it():
    losses = np.concatenate([LOSSES, np.full(2000, 1.5)])
    assert plateau_range([losses], start=5.5)[1] > 1.85


def test_validation_losses_far_above_the_curve_stay_in_range():
    assert plateau_range([LOSSES, np.array([3.4, 3.5, 3.6])], start=5.5)[1] == 3.6


def test_a_run_that_only_got_worse_is_still_shown():
    assert plateau_range([np.array([7.0, 8.0, 9.0])], start=5.5) == (7, 9)


def test_there_is_no_range_without_a_finite_value():
    assert plateau_range([np.array([np.nan, np.inf]), np.array([])], start=None) is None


@given(st.floats(0, 1e30), st.floats(0, 1e30), st.integers(1, 60))
def test_an_axis_holds_its_range(one, other, rows):
    low, high = sorted([one, other])
    axis = ValueAxis.covering(low, high, rows)
    assert -1e-9 <= axis.height_of(low) <= axis.height_of(high) < rows


def test_each_label_is_the_value_at_the_middle_of_its_row():
    axis = ValueAxis.covering(1.52, 2.61, rows=8)
    labelled = {row: text for row, text in enumerate(reversed(axis.labels())) if text}
    assert list(labelled.values()) == ["1.5", "2.0", "2.5"]
    for row, text in labelled.items():
        assert axis.height_of(float(text)) == pytest.approx(row + 0.5)


@pytest.mark.parametrize(
    ("step", "total", "limit"),
    [(1240, 10**9, 1500), (1499, None, 1500), (3100, 3300, 3300), (500, 100, 500), (0, 0, 10)],
)
def test_the_step_axis_grows_in_round_jumps_up_to_the_end_of_the_run(step, total, limit):
    assert step_limit(step, total) == limit


def test_step_labels_are_round_and_short():
    assert XRange(0, 1500).ticks(34) == [(0, "0"), (500, "500"), (1000, "1,000"), (1500, "1,500")]
    assert [label for _, label in XRange(0, 10**6).ticks(30)] == ["0", "500k", "1M"]


def test_a_narrow_step_axis_still_says_where_it_ends():
    assert XRange(0, 400).ticks(15) == [(0, "0"), (400, "400")]


@pytest.mark.parametrize(
    ("x_range", "labels"),
    [
        (XRange(512_300, 512_340), [f"512,{n}" for n in range(300, 341, 10)]),
        (XRange(0, 3e9, "tokens"), ["0", "1G", "2G", "3G"]),
        (XRange(0, 5400, "time"), ["0", "30m", "1h", "1h30m"]),
        (XRange(1, 10**4, log=True), ["1", "10", "100", "1,000", "10k"]),
    ],
)
def test_ticks_suit_their_unit_and_tell_near_positions_apart(x_range, labels):
    assert [label for _, label in x_range.ticks(41)] == labels


def test_tiny_and_huge_values_get_short_labels():
    assert [*filter(None, ValueAxis.covering(0, 2e-7, 5).labels())] == ["2e-7", "1e-7", "0"]
    assert [*filter(None, ValueAxis.covering(0, 4e6, 5).labels())] == ["4M", "2M", "0"]


def test_a_log_axis_spaces_powers_of_ten_evenly():
    assert LogAxis.covering(0.1, 100, 7).labels() == ["100", "", "10", "", "1", "", "0.1"]


@given(st.floats(1e-30, 1e30), st.floats(1e-30, 1e30), st.integers(1, 60))
def test_a_log_axis_holds_its_range(one, other, rows):
    low, high = sorted([one, other])
    axis = LogAxis.covering(low, high, rows)
    assert 0 <= axis.height_of(low) <= axis.height_of(high) < rows
    assert any(axis.labels())
