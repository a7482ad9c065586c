"""What a user's `compile` asks for, through the command."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

from support.command import gputui, json_lines
from support.runs import flags

pytestmark = pytest.mark.soak

MODEL = """
import keras
def build(shape, outputs):
    model = keras.Sequential([keras.Input(shape), keras.layers.Dense({outputs}, "softmax")])
    rate = keras.optimizers.schedules.ExponentialDecay(0.04, 4, 0.5)
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class={ignored})
    model.compile(keras.optimizers.RMSprop(rate, use_ema=True), loss)
    return model
"""
DATA = ["--data", "rows.npz", "--set", "model.name=net.py"]


def write(folder, outputs=3, ignored=None):
    labels = np.arange(200) % 3
    features = np.random.default_rng(0).normal(labels[:, None], 1, (200, 4))
    labels[::7] = labels[::7] if ignored is None else ignored
    np.savez(folder / "rows.npz", features=features, labels=labels)
    (folder / "net.py").write_text(MODEL.format(outputs=outputs, ignored=ignored))


def of(done, kind):
    return [event for event in json_lines(done.stdout) if event["event"] == kind]


def test_a_model_that_cannot_be_built_is_refused_before_a_run_exists(tmp_path, home):
    write(tmp_path, outputs="nonsense")
    refusal = gputui("train", *DATA, expect=2, cwd=tmp_path).stderr
    assert "net.py, line 4" in refusal and "turn" not in refusal and not (home / "runs").exists()


def test_check_says_what_is_taken_and_the_ignored_class_is_no_class(tmp_path):
    write(tmp_path, ignored=255)
    report = " ".join(gputui("check", *DATA, cwd=tmp_path).stdout.split())
    assert (
        "optimiser: RMSprop(learning_rate=ExponentialDecay, use_ema=True), from compile" in report
    )
    assert "frames.ignore=255, from the model's loss" in report


def test_a_run_keeps_its_optimiser_through_a_fork_a_rollback_and_verify(tmp_path, home):
    write(tmp_path)
    words = flags({"train.steps": 8, "valid.every": 4})
    done = gputui("train", *DATA, "--name", "a", *words, cwd=tmp_path)
    assert any("optimiser: RMSprop" in notice["text"] for notice in of(done, "notice"))
    config = Path(json.loads(gputui("status", "a", "--json").stdout)["folder"]) / "config.toml"
    optimizer = tomllib.loads(config.read_text())["optimizer"]
    assert (optimizer["name"], optimizer["lr"], optimizer["clip_norm"]) == ("compiled", 0.04, 0)
    assert "no effect" in gputui("set", "a", "optimizer.beta1=0.5", expect=2).stderr

    forked = gputui("fork", "a", "b", *flags({"train.steps": 9, "optimizer.lr": 0.4}))
    assert of(forked, "step")[-1]["lr"] == pytest.approx(0.4 / 4)
    gputui("rollback", "a", "--to", "step:4", "--restore-lr")
    resumed = gputui("resume", "a", *flags({"train.steps": 9}))
    assert of(resumed, "step")[-1]["lr"] == pytest.approx(0.04 / 4)
    assert json.loads(gputui("evaluate", "a", "rows.npz", "--json", cwd=tmp_path).stdout)["loss"]
    assert json.loads(gputui("verify", "a", "--towers", "2", "--json").stdout)["resume"]["holds"]
