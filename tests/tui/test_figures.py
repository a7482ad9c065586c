import math

import pytest

from gputui.tui import figures

FORMATTERS = (
    figures.duration,
    figures.loss,
    figures.learning_rate,
    figures.throughput,
    figures.share,
    figures.significant,
)


@pytest.mark.parametrize("show", FORMATTERS)
@pytest.mark.parametrize("value", [None, math.nan, math.inf])
def test_an_unknown_figure_shows_as_not_available(show, value):
    assert show(value) == "n/a"


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (figures.duration, 72, "1m 12s"),
        (figures.duration, -3, "0s"),
        (figures.duration, 3 * 3600 + 330, "3h 05m"),
        (figures.duration, 52 * 3600, "2d 04h"),
        (figures.age, 59, "<1m"),
        (figures.age, 7300, "2h"),
        (figures.loss, 1.6844, "1.684"),
        (figures.loss, 31234.0, "3.1e4"),
        (figures.learning_rate, 0.003, "3.0e-3"),
        (figures.learning_rate, 0.0, "0"),
        (figures.throughput, 950.2, "950"),
        (figures.throughput, 41_230, "41.2k"),
        (figures.throughput, 412_300, "412k"),
        (figures.share, 0.961, "96%"),
        (figures.significant, 78.85144, "78.8514"),
        (figures.significant, 12345.67, "12,345.7"),
        (figures.significant, 8.917615e12, "8.91762e12"),
        (figures.significant, 1.5e-9, "1.50000e-9"),
        (figures.significant, 0.0, "0"),
        (figures.count, 1240.0, "1,240"),
        (figures.count, 12.5, "12.5"),
    ],
)
def test_figures_are_short(show, value, text):
    assert show(value) == text


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (figures.duration, 59.7, "1m 00s"),
        (figures.loss, 9.9996, "10.00"),
        (figures.learning_rate, 9.99e-4, "1.0e-3"),
        (figures.significant, 999_999.7, "1.00000e6"),
        (figures.throughput, 999.6, "1.00k"),
        (figures.throughput, 999_600, "1.00M"),
    ],
)
def test_rounding_up_carries_into_the_next_unit(show, value, text):
    assert show(value) == text


@pytest.mark.parametrize(
    ("value", "before", "text"),
    [
        (0.877, 1, "-12.3%"),
        (1.00041e13, 1e13, "+0.041%"),
        (1 - 3e-8, 1, "-3e-6%"),
        (0, 0, "0%"),
        (1, 0, "n/a"),
        (None, 1, "n/a"),
    ],
)
def test_a_change_shows_however_slight(value, before, text):
    assert figures.change(value, before) == text
