import math

import pytest

from gputui.tui import formats

FORMATTERS = (
    formats.duration,
    formats.loss,
    formats.learning_rate,
    formats.throughput,
    formats.share,
    formats.significant,
)


@pytest.mark.parametrize("show", FORMATTERS)
@pytest.mark.parametrize("value", [None, math.nan, math.inf])
def test_an_unknown_value_shows_as_not_available(show, value):
    assert show(value) == "n/a"


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (formats.duration, 72, "1m 12s"),
        (formats.duration, -3, "0s"),
        (formats.duration, 3 * 3600 + 330, "3h 05m"),
        (formats.duration, 52 * 3600, "2d 04h"),
        (formats.age, 59, "<1m"),
        (formats.age, 7300, "2h"),
        (formats.loss, 1.6844, "1.684"),
        (formats.loss, 31234.0, "3.1e4"),
        (formats.learning_rate, 0.003, "0.003"),
        (formats.learning_rate, 1.5, "1.5"),
        (formats.learning_rate, 100.0, "100"),
        (formats.learning_rate, 0.0125, "0.0125"),
        (formats.learning_rate, 3e-4, "3e-4"),
        (formats.learning_rate, 1.5e-5, "1.5e-5"),
        (formats.learning_rate, 0.0, "0"),
        (formats.throughput, 950.2, "950"),
        (formats.throughput, 41_230, "41.2k"),
        (formats.throughput, 412_300, "412k"),
        (formats.share, 0.961, "96%"),
        (formats.significant, 78.85144, "78.8514"),
        (formats.significant, 12345.67, "12,345.7"),
        (formats.significant, 8.917615e12, "8.91762e12"),
        (formats.significant, 1.5e-9, "1.50000e-9"),
        (formats.significant, 0.0, "0"),
        (formats.count, 1240.0, "1,240"),
        (formats.count, 12.5, "12.5"),
    ],
)
def test_formatted_values_are_short(show, value, text):
    assert show(value) == text


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (formats.duration, 59.7, "1m 00s"),
        (formats.loss, 9.9996, "10.00"),
        (formats.learning_rate, 9.99e-4, "0.001"),
        (formats.significant, 999_999.7, "1.00000e6"),
        (formats.throughput, 999.6, "1.00k"),
        (formats.throughput, 999_600, "1.00M"),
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
    assert formats.change(value, before) == text
