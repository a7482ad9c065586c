"""Hooks that chart the size of the weights, and end a run once it is good enough.

gputui train my.txt --set train.hooks=sample_data/hooks.py
"""

from typing import Any

import numpy as np

GOOD_ENOUGH = 1.6


def after_batch(run: Any) -> None:
    if run.training and run.step % 20 == 0:
        squares = sum(np.square(weight.numpy()).sum() for weight in run.model.trainable_weights)
        run.log("weight norm", np.sqrt(squares))


def after_pass(run: Any) -> None:
    if run.set == "valid" and run.step and run.loss < GOOD_ENOUGH:
        run.stop(f"the validation loss is under {GOOD_ENOUGH}")
