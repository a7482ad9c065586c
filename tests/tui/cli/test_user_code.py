"""A user's own arrays, models and hooks, through the command."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits

from gputui import sample_data
from support.command import gputui, json_lines
from support.pairs import SMALL, sources, write_pairs
from support.runs import flags

USE_THE_EXPORT = """
import json, sys
sys.modules["gputui"] = None
import keras, numpy as np, tensorflow as tf

data, folder = np.load("test.npz"), sys.argv[1]
classes = np.array(json.load(open(f"{folder}/about.json"))["classes"], int)
features = data["features"].astype("float32")
logits = keras.saving.load_model(f"{folder}/model.keras")(features).numpy()
loaded = tf.saved_model.load(f"{folder}/saved_model")
(served,) = loaded.serve(features).values()
np.testing.assert_allclose(served, logits, atol=1e-4)
loss = keras.losses.sparse_categorical_crossentropy(data["labels"], logits, from_logits=True)
print(json.dumps([np.mean(loss).item(), np.mean(classes[logits.argmax(1)] == data["labels"])]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, digits = tmp_path_factory.mktemp("own"), load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    for name, rows in (("test", order[:450]), ("digits", order[450:])):
        np.savez(folder / f"{name}.npz", features=digits.images[rows], labels=digits.target[rows])
    return folder


def of(done, kind):
    return [event for event in json_lines(done.stdout) if event["event"] == kind]


def scored(folder, name, *words):
    words = [*words, *flags({"train.epochs": 2})]
    gputui("train", "--frames", "digits.npz", "--name", name, *words, cwd=folder)
    (folder / "digits_cnn.py").unlink(missing_ok=True)  # the run has its own record of it
    return json.loads(gputui("evaluate", name, "test.npz", "--json", cwd=folder).stdout)


@pytest.fixture(scope="module")
def mlp(folder):
    return scored(folder, "mlp")


@pytest.fixture(scope="module")
def cnn(folder):
    for name in ("digits_cnn.py", "digits.toml"):
        shutil.copy(sample_data.path(name), folder)
    return scored(folder, "cnn", "--config", "digits.toml")


@pytest.mark.soak
@pytest.mark.parametrize("words", [[], ["--config", sample_data.path("digits.toml")]])
def test_with_defaults_digits_are_told_apart_by_the_mlp_and_by_a_users_model(folder, home, words):
    gputui("train", "--frames", "digits.npz", *words, cwd=folder)
    scores = json.loads(gputui("evaluate", "digits", "test.npz", "--json", cwd=folder).stdout)
    print(scores)
    assert scores["accuracy"] >= 0.97 and scores["labels"] == 450


def test_a_users_model_is_trained_and_then_evaluated_from_the_runs_own_copy_of_it(cnn):
    assert cnn["accuracy"] > 0.5 and cnn["labels"] == 450


@pytest.mark.soak
@pytest.mark.parametrize("name", ["cnn", "mlp"])
def test_exports_give_the_same_outputs_where_gputui_cannot_be_imported(request, folder, name):
    scores, out = request.getfixturevalue(name), folder / f"{name}-out"
    assert scores["accuracy"] > 0.5
    gputui("export", name, "--model", out)
    output = subprocess.check_output([sys.executable, "-c", USE_THE_EXPORT, out], cwd=folder)
    assert json.loads(output) == pytest.approx([scores["loss"], scores["accuracy"]], abs=1e-5)
    if name == "cnn":
        assert "Conv2D" in (out / "source/digits_cnn.py").read_text()
    assert "holds other things" in gputui("export", name, "--model", folder, expect=2).stderr


@pytest.mark.soak
def test_verify_attributes_a_difference_to_dropout_and_batch_normalisation(cnn):
    findings = json.loads(gputui("verify", "cnn", "--json").stdout)
    assert (findings["resume"]["holds"], findings["resume"]["difference"]) == (True, 0)
    towers = findings["towers"]
    assert towers["cause"] == "dropout and batch normalisation"
    assert towers["difference"] > 1e-5 > towers["difference_without"]


@pytest.mark.soak
def test_verify_fails_on_unseeded_randomness_and_names_its_line(folder):
    (folder / "noisy.py").write_text(
        "import keras, tensorflow as tf\n"
        "class Noise(keras.Layer):\n"
        "    def call(self, x):\n"
        "        return x + tf.random.normal(tf.shape(x))\n"
        "def build(outputs):\n"
        "    from keras.layers import Dense, Flatten\n"
        "    return keras.Sequential([Flatten(), Noise(), Dense(outputs)])"
    )
    words = flags({"model.name": "noisy.py:build", "train.steps": 2})
    gputui("train", "--frames", "digits.npz", "--name", "noisy", *words, cwd=folder)
    output = gputui("verify", "noisy", "--towers", "2", expect=1).stdout
    assert (
        "FAILED  a kill" in output
        and "unseeded randomness" in output
        and "noisy.py, line 4" in output
    )


def test_a_hook_that_raises_fails_the_run_which_resumes_once_it_is_fixed(trainer, tmp_path):
    (tmp_path / "engine.py").write_text("open(__file__ + '.ran', 'w')\nLIMIT = 4\n")
    (tmp_path / "hooks.py").write_text(
        "import engine\ndef after_batch(run):\n    run.log('n', 1 / (run.step - engine.LIMIT))\n"
    )
    settings = {"train.hooks": "hooks.py", "train.steps": 6, "checkpoint.every": 2}
    failed = gputui("train", "--name", "hooked", *trainer.flags(settings), expect=1, cwd=tmp_path)
    assert "hooks.py, line 3, in after_batch: ZeroDivisionError" in of(failed, "ended")[0]["reason"]

    (tmp_path / "engine.py.ran").unlink()
    for words in (["list"], ["status", "hooked"], ["export", "hooked", "--metrics", "m.csv"]):
        gputui(*words, cwd=tmp_path)
    gputui("watch", "hooked", "--headless", expect=1)
    assert not (tmp_path / "engine.py.ran").exists()

    (tmp_path / "engine.py").write_text("LIMIT = 7\n")
    resumed = gputui("resume", "hooked")
    assert (of(resumed, "started")[0]["step"], of(resumed, "ended")[0]["step"]) == (2, 6)
    assert of(resumed, "logged")[-1]["metrics"] == {"n": -1}
    source = json.loads(gputui("status", "hooked", "--json").stdout)["folder"] + "/source/engine.py"
    assert (tmp_path / source).read_text() == "LIMIT = 7\n"


@pytest.mark.soak
def test_the_sample_config_runs_a_stateful_model_until_its_hook_stops_it(corpus, tmp_path):
    config = sample_data.path("own_model.toml")
    done = gputui("train", corpus, "--name", "gru", "--config", config, "--towers", "2")
    assert "stopped by a hook" in of(done, "ended")[0]["reason"]
    assert of(done, "decision")[-1]["scores"]["top 5"] > 0.7
    assert of(done, "logged")[0]["metrics"]["weight norm"] > 0
    gputui("export", "gru", "--model", tmp_path / "out")
    about = json.loads((tmp_path / "out/about.json").read_text())
    assert [given["shape"] for given in about["inputs"].values()] == [[None, None], [None, 128]]


@pytest.mark.soak
def test_a_run_starts_from_anothers_weights_shape_and_vocabulary(folder):
    lines = sources(120)
    first, second = write_pairs(folder / "a.txt", lines), write_pairs(folder / "b.txt", lines[:3])
    valid = ["--valid", write_pairs(folder / "v.txt", lines[:9])]
    words = flags(SMALL | {"train.steps": 5, "model.width": 24})
    before = gputui("train", "--bitext", first, *valid, "--name", "first", *words)
    words = flags({"model.init_from": "first", "train.steps": 0})
    after = gputui("train", "--bitext", second, *valid, *words)
    best = of(before, "decision")[-1]["best_loss"]
    assert of(after, "decision")[0]["valid_loss"] == pytest.approx(best, abs=1e-5)
    refusal = gputui("train", "--frames", "digits.npz", *words, expect=2, cwd=folder)
    assert "first is a translation run" in refusal.stderr


def test_check_reports_on_data_and_a_model_and_starts_nothing(folder, home):
    words = ["check", "--frames", "digits.npz", "--valid", "digits.npz", "--towers", "3"]
    plain = gputui(*words, "--cluster", "--detach", cwd=folder).stdout
    assert "1,347" in plain and "parameters" not in plain
    model = f"model.name={sample_data.path('digits_cnn.py')}:build"
    report = json.loads(gputui(*words, "--set", model, "--json", cwd=folder).stdout)
    assert (report["steps_per_epoch"], report["overlap"]) == (43, 1347)
    assert report["model"]["parameters"] == 160 + 32 + 4640 + 5130
    assert report["model"]["peak_memory"] > 10**8 and not (home / "runs").exists()
