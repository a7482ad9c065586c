import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Figure, Mark, Scale, draw
from gputui.tui.plot.x_range import XRange

STEPS = np.arange(1.0, 101)
FALLING = np.linspace(3, 1, 100)


def drawn(means=FALLING, peaks=FALLING, marks=(), width=25, height=6):
    figure = Figure(
        [Curve(STEPS, means, peaks, "")], XRange(0, 100), Scale(fit_plateau=True), marks
    )
    return plain(figure, width, height)


def plain(figure, width, height):
    drawing = draw(figure, width, height)
    return [line.plain for line in drawing.lines] if drawing else []


def test_a_mark_sits_at_its_step_and_value():
    lines = drawn(marks=[Mark(50, 3.0, "●", "")])
    assert lines[0].startswith("   3┤")
    assert lines[0].index("●") == 5 + 10
    assert lines[-1].split() == ["0", "50", "100"]


def test_a_mark_that_is_off_the_scale_or_not_finite_points_upwards():
    marks = [Mark(0, 5.5, "●", ""), Mark(50, 99.0, "✗", ""), Mark(100, None, "✗", "")]
    top = drawn(marks=marks)[0]
    assert (top[5:7], top[15:17], top[-2:]) == ("●↑", "✗↑", "↑✗")


def test_a_spike_inside_a_window_is_drawn_and_ordinary_peaks_are_not():
    peaks = FALLING + 0.3
    assert drawn(peaks=peaks) == drawn()
    peaks[89] = 50
    assert drawn()[0][-3:].isspace()
    assert not drawn(peaks=peaks)[0][-3:].isspace()


def test_a_million_noisy_points_make_a_thin_line_that_keeps_its_one_spike():
    count = 10**6
    losses = np.linspace(3, 1, count) + np.random.default_rng(0).normal(0, 0.1, count)
    losses[905_000] = 9
    curve = Curve(np.arange(count), losses, losses, "")
    lines = plain(Figure([curve], XRange(0, count), Scale(fit_plateau=True)), 105, 11)
    columns = zip(*(line[5:] for line in lines[:-1]), strict=True)
    inked = [len(column) - column.count(" ") for column in columns]
    assert inked.pop(90) >= 9
    assert set(inked) <= {1, 2}


@given(
    st.lists(st.floats(0, 1e38) | st.just(np.nan), min_size=100, max_size=100),
    st.integers(0, 90),
    st.integers(0, 30),
)
def test_any_losses_fit_any_window(losses, width, height):
    lines = drawn(np.array(losses), np.array(losses), [Mark(100, 2.0, "●", "")], width, height)
    assert len(lines) in (0, height)
    assert all(len(line) <= width for line in lines)


def test_a_dip_among_many_points_is_drawn_when_dips_are_shown():
    rates = np.full(10_000, 100.0)
    rates[5000] = 10

    def filled_rows(show_dips):
        curve = Curve(np.arange(10_000), rates, rates, "", show_dips)
        lines = plain(Figure([curve], XRange(0, 10_000), Scale(must_include=(0,))), 25, 7)
        return sum(bool(line[5:].strip()) for line in lines[:-1])

    assert (filled_rows(False), filled_rows(True)) == (1, 5)


def test_a_smoothed_line_is_drawn_over_the_faint_band_of_its_raw_points():
    noisy = 2 + np.tile([1.0, -1.0], 500)
    figure = Figure(
        [Curve(np.arange(1000), noisy, noisy, "red")], XRange(0, 999), Scale(), (), (), 0.03
    )
    text_styles = [
        {span.style for span in line.spans[2:]} for line in draw(figure, 25, 6).lines[:-1]
    ]
    assert text_styles == [{"red 35%"}] * 2 + [{"red"}] + [{"red 35%"}] * 2


def test_flags_that_share_a_step_stand_side_by_side():
    flags = [Mark(50, None, "✗", ""), Mark(50, None, "✗", ""), Mark(50, None, "L", "")]
    figure = Figure([Curve(STEPS, FALLING, FALLING, "")], XRange(0, 100), Scale(), (), flags)
    assert plain(figure, 25, 8)[-2] == "    └┬─────────✗L───────┬"
