import math

import pytest

from gputui.tui import figures

FORMATTERS = (
    figures.duration,
    figures.loss,
    figures.learning_rate,
    figures.throughput,
    figures.share,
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
        (figures.throughput, 999.6, "1.00k"),
        (figures.throughput, 999_600, "1.00M"),
    ],
)
def test_rounding_up_carries_into_the_next_unit(show, value, text):
    assert show(value) == text
