"""The names of a script's figures: how they are spelled in events, and what they mean."""

import re
from functools import lru_cache

from gputui.engine.metric_names import (
    HIGHER_IS_BETTER,
    LOSSES,
    LOWER_IS_BETTER,
    VALIDATION_WORDS,
    word_set,
)

TRAINING_WORDS = word_set("train training")
AVERAGE_WORDS = word_set("avg average mean running")
STEP_NAMES = word_set("step global_step iter iteration iter_num it itr update batch episode")
LEARNING_RATE_NAMES = ("lr", "learning_rate")

_MEASURES = LOWER_IS_BETTER | HIGHER_IS_BETTER | word_set("score inertia elbo kl")
_SETTINGS = word_set(
    "weight weights scale scaling coef coeff lambda factor ratio alpha beta gamma margin smoothing "
    "interval every freq frequency size steps iters epochs batches samples examples num n max min "
    "target threshold tolerance tol patience window type fn code mixed matmul split fraction"
)
_TIMINGS = word_set("time runtime second seconds sec s ms speed")
_NOT_FIGURES = STEP_NAMES | word_set(
    "epoch timestamp pid rank local_rank seed v_num version line lineno port id eta hp_metric "
    "cuda mps xla max_epochs max_steps"
)
_TRAINER_TOTALS = re.compile(
    r"train_train_|(train|eval|test)_(runtime|total_flos|(samples|steps)_per_second)$"
)
"""Hugging Face's Trainer adds these timings to each evaluation, and to its closing summary."""
_MAX_LENGTH = 60


@lru_cache(maxsize=4096)
def normalise(name: str) -> str:
    """Spell a name in lower case with underscores, so that `Loss/train` becomes `loss_train`."""
    return "_".join(re.findall(r"[^\W_]+", name.lower()))[:_MAX_LENGTH]


@lru_cache(maxsize=4096)
def stem(name: str) -> str:
    """Return what is measured, without the data that it is measured on: `acc` of `val_acc`."""
    qualifiers = {*VALIDATION_WORDS, *TRAINING_WORDS, *AVERAGE_WORDS}
    words = [word for word in name.split("_") if word not in qualifiers]
    if len(words) > 1 and words[-1] in ("epoch", "step"):  # Lightning adds these
        words.pop()
    if len(words) > 1 and words[0] in ("0", "epoch", "batch"):  # XGBoost's is `validation_0`
        words.pop(0)
    return "_".join("accuracy" if word == "acc" else word for word in words)


@lru_cache(maxsize=4096)
def is_figure(name: str) -> bool:
    """Whether a name is worth a chart, unlike a counter or a process's id."""
    return bool(name) and not ({name, stem(name)} & _NOT_FIGURES or _TRAINER_TOTALS.match(name))


@lru_cache(maxsize=4096)
def is_measure(name: str) -> bool:
    """Whether a name is known to say how good a model is. `loss_d` does; `loss_scale` does not."""
    words = name.split("_")
    if not _SETTINGS.isdisjoint(words) or name in ("error", "err", "precision", "map"):
        return False  # those four more often begin a message, or name a setting
    return any(word in _MEASURES or word.rstrip("0123456789") in _MEASURES for word in words)


def split_of(name: str) -> str | None:
    """Return the word of a name that says which data it is measured on, if there is one."""
    words = name.split("_")
    return next((w for w in words if w in VALIDATION_WORDS or w in TRAINING_WORDS), None)


@lru_cache(maxsize=4096)
def is_validation(name: str) -> bool:
    """Whether a figure is the result of a validation, and not its duration or the best so far."""
    excluded = _SETTINGS | _TIMINGS | {"best", "step"}
    return split_of(name) in VALIDATION_WORDS and excluded.isdisjoint(name.split("_"))


def is_loss(name: str) -> bool:
    return stem(name) in LOSSES or stem(name) == "total_loss"


def is_training_loss(name: str) -> bool:
    return is_loss(name) and split_of(name) not in VALIDATION_WORDS


def is_learning_rate(name: str) -> bool:
    return stem(name) in LEARNING_RATE_NAMES
