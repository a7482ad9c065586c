import re

import pytest

from gputui.sample_data import grammar


@pytest.fixture(scope="module")
def pairs():
    return [line.split(" ||| ") for line in grammar.bitext().decode().splitlines()]


def test_the_pairs_are_distinct_and_the_same_every_time(pairs):
    assert len(dict(pairs)) == len(pairs) == 30_000
    assert grammar.bitext().decode() == "".join(f"{a} ||| {b}\n" for a, b in pairs)


@pytest.mark.parametrize(
    ("english", "german"),
    [
        ("^an old dog has seen ", "^ein alter Hund hat .* gesehen$"),
        (" an old dog$", " einen alten Hund"),
        ("^the red horses love ", "^die roten Pferde lieben "),
        (" two big cats$", " zwei große Katzen"),
        ("^today my cat will find ", "^heute wird meine Katze .* finden$"),
        ("^I know that the king has hidden ", "^ich weiß, dass der König .* versteckt hat$"),
    ],
)
def test_german_words_agree_and_verbs_move(pairs, english, german):
    targets = [target for source, target in pairs if re.search(english, source)]
    assert targets
    assert all(re.search(german, target) for target in targets)
