import pytest

from gputui.engine.comparison.differences import setting_texts, short_names


@pytest.mark.parametrize(
    ("names", "short", "shared"),
    [
        (["poems-lstm-big", "poems-gru-big"], ["lstm", "gru"], "poems-…-big"),
        (["lr-1e-3", "lr-1e-4"], ["1e-3", "1e-4"], "lr-…"),
        (["run-10", "run-11"], ["10", "11"], "run-…"),
        (["my_prose", "my_prose_2"], ["prose", "prose_2"], "my_…"),
        (["a-", "a-b"], ["a-", "a-b"], ""),
        (["base", "wide"], ["base", "wide"], ""),
        (["only-one"], ["only-one"], ""),
    ],
)
def test_names_are_cut_to_the_whole_words_that_differ(names, short, shared):
    assert short_names(names) == (short, shared)


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1.5, 0.0031234, 3e-5, None], ["1.5", "0.00312", "3e-5", "–"]),
        ([0.10001, 0.10002], ["0.10001", "0.10002"]),
        ([("/a/x.txt",), ("/a/y.txt",)], ["x.txt", "y.txt"]),
        ([("/a/x.txt",), ("/b/x.txt",)], ["/a/x.txt", "/b/x.txt"]),
        ([("python", "t.py", "--lr=1"), ("python", "t.py", "--lr=2")], ["… --lr=1", "… --lr=2"]),
    ],
)
def test_settings_are_as_brief_as_still_tells_them_apart(values, texts):
    assert setting_texts(values) == texts
