import importlib.util

import pytest

from gputui.engine.devices import choice
from support import cards, tensorboard_files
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


def check_the_script_demo(folder, *flags):
    """Returns the device that it ran on."""
    events = json_lines(gputui("demo", "script", *flags, timeout=900, cwd=folder).stdout)
    assert (events[-1]["state"], events[-1]["step"]) == ("done", 3200)
    (rollback,) = [event for event in events if event["event"] == "decision"]
    assert rollback["metric"] == "guard" and "rolled back" in rollback["reason"]
    logged = [event["metrics"] for event in events if event["event"] == "logged"]
    losses = [figures["val_loss"] for figures in logged if "val_loss" in figures]
    assert len(losses) == 8 and max(losses) == losses[0] > losses[-1] + 0.3
    assert not list(folder.iterdir())
    return events[0]["devices"][0]


@pytest.mark.soak
def test_the_script_demo_is_rolled_back_once_and_leaves_no_files(home, tmp_path_factory):
    assert check_the_script_demo(tmp_path_factory.mktemp("users")) == "CPU 0"
    assert "val_accuracy" in gputui("logs", "demo_script").stdout


@pytest.mark.gpu
def test_the_script_demo_runs_on_a_card(home, tmp_path_factory, monkeypatch, users_cards):
    cards.reveal(monkeypatch, users_cards)
    if not importlib.util.find_spec("tensorflow") or not (visible := choice.visible()):
        pytest.skip("this needs TensorFlow and a card")
    flags = ["--gpus", visible[0].uuid]
    assert check_the_script_demo(tmp_path_factory.mktemp("users"), *flags) == visible[0].label
