"""The words that distinguish clusters."""

import numpy as np
import pyarrow as pa
import pytest

from gputui.engine.tasks.kmeans.describe import words


def count(*groups):
    counts = words.WordCounts(np.array([len(group) for group in groups]))
    for label, group in enumerate(groups):
        counts.add(np.full(len(group), label), pa.array(group))
    return counts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don’t 'STOP'!", ["don't", "stop"]),
        ("Привет, мир", ["привет", "мир"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("cafe\u0301", ["café"]),
        ("我爱猫。", ["我", "爱", "猫"]),
        ("ฉันรักแมว", ["ฉันรักแมว"]),
        ("🙂 \x1b " + "x" * 41, []),
        ("", []),
    ],
)
def test_any_script_is_split_into_words(text, expected):
    assert count([text] * 5, [""] * 5).result().get(0, []) == expected


def test_words_are_ranked_by_the_rows_that_have_them():
    # Of 20 rows, `rare` has a ratio of 2.9, `some` of 12.7 and `all` of 55.5.
    first = ["all the some some some some"] * 8 + ["all the rare"] * 2 + ["all the"] * 10
    assert count(first, ["the"] * 20).result() == {0: ["all", "some"]}


def test_a_word_that_is_common_elsewhere_comes_last():
    first = ["the door"] * 20 + ["the"] * 80
    assert count(first, ["the"] * 20 + [""] * 80).result()[0] == ["door", "the"]


def test_large_clusters_are_sampled_and_small_ones_are_read_whole(monkeypatch):
    monkeypatch.setattr(words, "_SAMPLE_ROWS", 200)
    counts = count(["a large"] * 5000, ["a small"] * 3)
    assert counts.result() == {0: ["large"], 1: ["small"]}
    assert 150 < counts.sampled_rows < 250
