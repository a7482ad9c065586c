"""`gputui predict` on real runs, against their exports in a process that has no gputui."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import support
from support.command import gputui

pytestmark = pytest.mark.soak

TWO_HEADS = """
import keras

def build():
    ids, x = keras.Input((2,), dtype="int32", name="ids"), keras.Input((3,), name="amounts")
    h = keras.layers.Concatenate()([keras.layers.Flatten()(keras.layers.Embedding(5, 2)(ids)), x])
    outputs = {"sold": keras.layers.Dense(1, "sigmoid")(h), "price": keras.layers.Dense(1)(h)}
    model = keras.Model({"ids": ids, "amounts": x}, outputs)
    model.compile("adam", {"sold": "binary_crossentropy", "price": "mse"})
    return model
"""
AUGMENTED = """
import keras
from keras import layers

def gap(y_true, y_pred):
    return abs(y_true - y_pred)

def build(shape):
    steps = [layers.RandomFlip(), layers.Flatten(), layers.Dense(1)]
    model = keras.Sequential([keras.Input(shape), *steps])
    model.compile("adam", gap)
    return model
"""


@pytest.fixture(autouse=True)
def _in_a_folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_and_export(data, new, *flags):
    """Returns what the export makes of the new input."""
    start = ["train", "--data", data, "--name", "run", "--cpu", "--headless"]
    gputui(*start, "--set", "train.steps=40", *flags, timeout=300)
    gputui("export", "run", "--model", "export", timeout=300)
    script = Path(support.__file__).with_name("predict_user.py")
    done = subprocess.run(
        [sys.executable, "-P", script, "export", new], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return np.load("export/found.npz")


def test_a_piped_table_gets_the_answers_that_the_export_gives_for_its_raw_columns():
    rng = np.random.default_rng(0)
    size = np.exp(rng.normal(size=400))
    table = pd.DataFrame(
        {
            "Size (m²)": np.where(rng.random(400) < 0.2, np.nan, size),
            "time": 1_700_000_000 + rng.integers(1000, size=400),
            "colour": rng.choice(["red", "dark blue", None], 400),
            "note": [f"it was {rng.choice(['Late,', 'très fine'])} on day {i}" for i in range(400)],
            "label": np.where(size > 1, "large", "small"),
        }
    )
    table[:350].to_csv("train.csv", index=False)
    table.loc[[350, 351], "colour"] = ["green", " red "]
    table[350:].iloc[:, 3::-1].to_csv("new.csv", index=False)
    found = train_and_export("train.csv", "new.csv")

    piped = Path("new.csv").read_text()
    done = gputui(
        "predict",
        "run",
        "/dev/stdin",
        "-o",
        "out.csv",
        "--set",
        "points.separator=comma",
        input=piped,
        timeout=300,
    )
    assert "colour (1 row, such as 'green')" in done.stderr and "for 50 rows" in done.stderr
    ours = pd.read_csv("out.csv")
    np.testing.assert_allclose(ours[["p_large", "p_small"]], found["probabilities"], atol=1e-6)
    np.testing.assert_allclose(found["keras"], found["output"], atol=1e-5)
    assert list(ours["prediction"]) == list(found["prediction"].astype(str))
    assert (ours["prediction"] == table["label"][350:].to_numpy()).mean() > 0.7


def test_images_of_any_size_get_the_answers_of_the_export_which_resizes_them():
    rng = np.random.default_rng(0)
    for i in range(24):
        (folder := Path("photos", ["dark", "light"][i % 2])).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(100, size=(5 + i, 30 - i, 3)) + 150 * (i % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i:02}.png")
    found = train_and_export("photos", "photos", "--set", "frames.image_size=12")
    Path("photos/dark/00 broken.png").write_bytes(b"no image")
    done = gputui("predict", "run", "photos", "-o", "out.csv", timeout=300)
    assert "no answer for 1 image" in done.stderr
    ours = pd.read_csv("out.csv")
    assert list(ours[ours["prediction"].isna()]["file"]) == ["dark/00 broken.png"]
    np.testing.assert_allclose(
        ours.dropna()[["p_dark", "p_light"]], found["probabilities"], atol=1e-3
    )


def test_named_inputs_give_the_named_outputs_of_the_export():
    rng = np.random.default_rng(0)
    x = {"ids": rng.integers(5, size=(60, 2)), "amounts": rng.normal(size=(60, 3))}
    y = {"y_sold": np.arange(60) % 2, "y_price": rng.normal(size=60)}
    np.savez("train.npz", **{f"x_{name}": each for name, each in x.items()}, **y)
    np.savez("new.npz", **x)
    Path("net.py").write_text(TWO_HEADS)
    found = train_and_export("train.npz", "new.npz", "--set", "model.name=net.py")
    gputui("predict", "run", "new.npz", "-o", "out.npy", timeout=300)
    for name in ("sold", "price"):
        np.testing.assert_allclose(np.load("out.npy")[name], found[name], atol=1e-6)
    gputui("predict", "run", "new.npz", "-o", "out.csv", timeout=300)
    ours = pd.read_csv("out.csv")
    np.testing.assert_allclose(ours["p_sold_1"], found["sold"][:, 0], atol=1e-6)
    np.testing.assert_allclose(ours["prediction_price"], found["price"][:, 0], atol=1e-6)


def test_an_export_needs_no_loss_of_the_users_and_does_not_augment(device_names):
    import keras

    rng = np.random.default_rng(0)
    x = rng.random((40, 8, 8, 1), np.float32)
    np.savez("train.npz", x=x, y=rng.random(40))
    Path("net.py").write_text(AUGMENTED)
    settings = ["--set", "model.name=net.py", "--set", "train.steps=1"]
    gputui("train", "--data", "train.npz", "--headless", *settings, timeout=300)
    gputui("export", "train", "--model", "export", timeout=300)
    gputui("predict", "train", "train.npz", "-o", "out.npy", timeout=300)
    with warnings.catch_warnings(action="error", category=UserWarning):
        exported = keras.saving.load_model("export/model.keras")
    np.testing.assert_allclose(exported(x), np.load("out.npy"), atol=1e-6)


def test_a_sequence_longer_than_a_chunk_gets_what_the_export_gives_for_all_of_it():
    x = np.random.default_rng(0).normal(size=(11, 9))
    table = pd.DataFrame({"who": np.arange(99) // 9, "x": x.ravel(), "y": 50 + x.cumsum(1).ravel()})
    table[:90].to_csv("train.csv", index=False)
    table[90:].to_csv("new.csv", index=False)
    settings = ["--set", "frames.sequence=who", "--set", "train.seq_length=4"]
    found = train_and_export("train.csv", "new.csv", *settings)
    gputui("predict", "run", "new.csv", "-o", "out.parquet", timeout=300)
    ours = pd.read_parquet("out.parquet")["prediction"]
    np.testing.assert_allclose(ours, found["output_0"].ravel(), atol=1e-4)
