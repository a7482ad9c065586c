import pytest

from support import tensorboard_files
from support.command import gputui, json_lines


@pytest.mark.soak
def test_the_translation_demo_climbs_from_nothing_to_good_german(home):
    events = json_lines(gputui("demo", "translation", "--name", "german", timeout=400).stdout)
    assert events[0]["devices"] == ["CPU 0", "CPU 1"]
    rounds = [event for event in events if event["event"] == "decision" and event["step"]]
    scores = [one["scores"]["bleu"] for one in rounds]
    assert scores[0] < 20
    assert any(30 < score < 80 for score in scores)
    assert max(scores) > 90
    examples = [event for event in events if event["event"] == "translations"][-1]["examples"]
    assert any(example["translation"] == example["reference"] for example in examples)

    folder = home / "runs/german/tensorboard"
    assert tensorboard_files.scalars(folder)["valid/bleu"][-1][1] > 90
    vocabularies = [set(labels) for _, labels in tensorboard_files.embeddings(folder).values()]
    assert {"Vögel", "birds"} <= set.union(*vocabularies)
