import pytest

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.sweeps import placeholders, space


def of_key(name, text):
    return space.parse(name, text, keys.find(name))


def test_a_keys_type_decides_whether_its_range_has_whole_numbers():
    assert of_key("model.width", "1e1..20").size == 11
    assert of_key("optimizer.lr", "0..1").size == float("inf")
    assert of_key("optimizer.name", "sgd, adam").choices == ["sgd", "adam"]


def test_a_commands_values_are_written_as_they_were_typed():
    for text in ("1e-3,0.10,7", "007,8", "1.1,1.10", "../a1,../b", "a b,$(id),{x},'"):
        read = space.parse("x", text, None)
        assert [read.word(choice) for choice in read.choices] == text.split(",")
    assert space.parse("x", "1e-3,0.10,7", None).choices == [0.001, 0.1, 7]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("optimizer.lr", "1e-1..1e-4", "low end"),
        ("optimizer.lr", "0..1:log", "above 0"),
        ("optimizer.lr", "1e-4..1:lin", "LOW..HIGH:log"),
        ("optimizer.lr", "1..", "LOW..HIGH:log"),
        ("optimizer.lr", "1,,2", "a,b,c"),
        ("optimizer.lr", "1..1e999", "must be under"),
        ("optimizer.lr", "-1..1", "from 0 up"),
        ("optimizer.lr", "1e-3,0.001", "twice"),
        ("optimizer.lr", "nan,1", "must be a number"),
        ("model.width", "8.5..20", "whole number"),
        ("optimizer.name", "1..2", "a range has numbers"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(name, text, cause):
    with pytest.raises(InputError, match=cause):
        of_key(name, text)


def test_drawn_numbers_are_short_and_yet_differ_in_a_narrow_range():
    assert of_key("optimizer.lr", "1e-4..1:log").shorten(0.00123456789) == 0.001235
    assert of_key("optimizer.beta2", "0.9999..0.99999").shorten(0.999912345678) == 0.99991235


def test_an_edge_is_judged_on_the_ranges_own_scale():
    rates, widths = of_key("optimizer.lr", "1e-4..1e-1:log"), of_key("model.width", "64,256,128")
    assert [rates.edge(rate) for rate in (1.5e-4, 1e-3, 0.07)] == ["low", None, "high"]
    assert [widths.edge(width) for width in (64, 128, 256)] == ["low", None, "high"]


def test_placeholders_are_filled_once_and_other_braces_are_left():
    words = ["--a={a}", "{b}{a}", "print(f'{c}')", "--out={{c}}", "{}"]
    filled = placeholders.fill(words, {"a": "{b} \\1", "b": "$x"})
    assert filled == ("--a={b} \\1", "$x{b} \\1", "print(f'{c}')", "--out={c}", "{}")
    assert placeholders.unfilled([*words, "--d={d}", "{trial}"], ["a", "b"]) == ["d"]


def test_a_swept_range_of_k_gives_each_trial_one_whole_number():
    swept = of_key("kmeans.k", "2..4")
    assert list(space.grid({"kmeans.k": swept})) == [{"kmeans.k": k} for k in (2, 3, 4)]
