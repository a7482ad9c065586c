import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from support.command import gputui


@pytest.mark.soak
def test_the_default_model_learns_digits_from_class_folders(home, tmp_path):
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = tmp_path / "digits" / ("train" if number % 5 else "test") / str(digit)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * pixels).astype(np.uint8)).save(folder / f"{number}.png")
    gputui("train", "--data", "digits", "--set", "train.steps=300", cwd=tmp_path)
    assert json.loads(gputui("status", "digits", "--json").stdout)["model"] == "cnn"
    scores = json.loads(gputui("evaluate", "digits", "digits", "--json", cwd=tmp_path).stdout)
    assert scores["labels"] == 360 and scores["accuracy"] > 0.9
