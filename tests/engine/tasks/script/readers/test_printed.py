"""Which figures are read from a script's output, and which text is left alone."""

from math import inf, nan
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputui.engine.runs.logs import LogWriter
from gputui.engine.tasks.script.readers.printed import PrintedReader

CAPTURED = Path(__file__).parents[4] / "fixtures" / "script_output"
"""What tqdm 4.70, Keras 3.16, Lightning 2.6 and transformers 5.27 wrote to a terminal."""


def figures(*lines):
    return [reading.figures for reading in PrintedReader().read(lines) if reading.figures]


def captured(name, tmp_path):
    """The values of each figure in a captured output."""
    log, series = LogWriter(tmp_path / "log"), {}
    for found in figures(*log.write((CAPTURED / f"{name}.txt").read_bytes()), *log.close()):
        for key, value in found.items():
            series.setdefault(key, []).append(value)
    return series


@pytest.mark.parametrize(
    ("line", "step", "expected"),
    [
        ("loss 2.31", None, {"loss": 2.31}),
        ("val loss 2.35", None, {"val_loss": 2.35}),
        ("iter 10: loss 2.5, time 51.2ms, mfu 0.1%", 10, {"loss": 2.5, "time": 51.2, "mfu": 0.1}),
        ("step 250: train loss 1.9, val loss 2.0", 250, {"train_loss": 1.9, "val_loss": 2}),
        ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.23", None, {"loss": 0.23}),
        (
            "Test set: Average loss: 0.05, Accuracy: 9812/10000 (98%)",
            None,
            {"test_loss": 0.05, "test_accuracy": 0.9812},
        ),
        ("tensor(0.12, grad_fn=<NllLossBackward0>)", None, {"loss": 0.12}),
        ("loss: tensor([0.12], device='cuda:0', grad_fn=<Sum>)", None, {"loss": 0.12}),
        ("2024-01-02 12:30:45,123 - INFO - step=7 loss=0.5 lr=3e-4", 7, {"loss": 0.5, "lr": 3e-4}),
        ("I0102 12:30:45.123456 140 train.py:42] step 5 loss 0.3", 5, {"loss": 0.3}),
        ("INFO:test:loss=0.3", None, {"loss": 0.3}),
        ("12:30:45 main val_loss=0.4", None, {"val_loss": 0.4}),
        ("Epoch [1/5], Step [100/600], Loss: 0.2", 100, {"loss": 0.2}),
        ('{"step": 3, "loss": NaN, "timestamp": 1712345678.2}', 3, {"loss": nan}),
        (
            '{"train": {"loss": 0.5}, "val": {"loss": Infinity}}',
            None,
            {"loss": 0.5, "val_loss": inf},
        ),
        ("{'Loss/train': np.float32(0.3)}", None, {"loss_train": 0.3}),
        ('[1] "Epoch 3 loss: 0.23"', None, {"loss": 0.23}),
        ("[12]\ttrain-rmse:0.5\ttest-rmse:0.6", 12, {"train_rmse": 0.5, "test_rmse": 0.6}),
        ("[1/25][10/782] Loss_D: 0.5 Loss_G: 3.1", 10, {"loss_d": 0.5, "loss_g": 3.1}),
        ("Epoch: [0][  10/5005]\tLoss 6.9e+00 (7.0)\tAcc@1   0.4", 10, {"loss": 6.9, "acc_1": 0.4}),
        ("val loss 0.4 acc 88.0% lr 0.1", None, {"val_loss": 0.4, "val_acc": 88, "lr": 0.1}),
        ("Training:  50%|█ | 1/2 [00:00<00:00, 9.1it/s, loss=2]", 1, {"loss": 2}),
        ("val_loss=0.4 loss=0.5", None, {"val_loss": 0.4, "loss": 0.5}),
        ("step 1,000 loss 0,234", 1000, {"loss": 0.234}),
        ("step=3,loss=1,acc=.5", 3, {"loss": 1, "acc": 0.5}),
        ("loss: 3.2 | tok/sec: 1,234,567", None, {"loss": 3.2, "tok_sec": 1234567}),
        ("it 5 loss −1.0D-03", 5, {"loss": -0.001}),
    ],
)
def test_a_line_gives_its_figures_and_its_step(line, step, expected):
    (reading,) = PrintedReader().read([line])
    assert reading.figures == pytest.approx(expected, nan_ok=True)
    assert (reading.step and reading.step.number) == step


def test_a_heading_says_that_the_next_line_is_a_test():
    found = figures("Test Error: ", " Accuracy: 45.1%, Avg loss: 2.1 ", "loss: 2.0")
    assert found == [{"test_accuracy": 45.1, "test_loss": 2.1}, {"loss": 2.0}]


def test_prose_settings_and_errors_give_no_figures(tmp_path):
    assert not captured("settings_and_errors", tmp_path)
    assert not figures(
        "we lost 3 packets, and the loss of 5 nodes cost 20 dollars",
        "Python 3.11.2, torch 2.1.0+cu121, CUDA 12.1, on 2024-01-02",
        "saving to /data/loss/3.pt, after out/loss_0.35.pt",
        "loss_scale: 128",
        "learning_rate = 0.001",
        "test_size=0.2 val_split=0.1 eval_interval=250",
        "Error: 404",
        "val_loss improved from inf to 0.5",
        *(f"Dropout(p=0.{digit}, inplace=False)" for digit in "1234"),
        *(f"size: {size}" for size in range(9)),
        '  File "train.py", line 3, in <module>',
        "    loss = 0.5 * error",
        "ValueError: loss is nan",
    )


def test_an_unknown_name_counts_once_it_has_changed_twice_and_none_of_its_values_is_lost():
    assert not figures("energy=0.5", "energy=0.5", "energy=0.4")
    values = [0.5, 0.4, 0.3, 0.3, 0.0]
    assert figures(*(f"energy={value}" for value in values)) == [{"energy": v} for v in values]


def test_a_comma_that_may_mean_two_things_is_read_as_earlier_ones_were_or_else_refused():
    assert figures("loss 0,5", "loss 1,234")[1] == {"loss": 1.234}
    assert figures("loss 0.5", "loss 1,234")[1] == {"loss": 1234}
    reader = PrintedReader()
    assert not list(reader.read(["loss 1,234"]))
    assert "`loss 1,234` is not charted" in reader.notices[0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "tqdm",
            {
                "loss": [1, 0.5, 0.333, 0.25, 0.2, 0.167, 0.143, 0.125, 0.5, 0.333, 0.25],
                "acc": [0.5, 0.6, 0.7, 0.8] * 2,
                "lr": [0.001],
                "val_loss": [0.5, 0.3333],
            },
        ),
        (
            "keras",
            {
                "loss": [1.1509, 1.2975, 1.3281, 1.1413, 1.2778, 1.3201],
                "accuracy": [0.25, 0.125, 0.1458, 0.125],
                "val_loss": [1.1299, 1.1229],
                "val_accuracy": [0.3125, 0.3125],
            },
        ),
        (
            "lightning_tqdm",
            {"train_loss": [0.814, 0.687, 0.575, 0.703, 0.586, 0.508], "val_loss": [0.627, 0.55]},
        ),
        (
            "lightning_rich",
            {
                "train_loss": [0.498, 0.439, 0.435, 0.453, 0.392, 0.4],
                "val_loss": [0.478, 0.427, 0.392],
            },
        ),
    ],
)
def test_a_real_progress_bar_gives_each_value_once(tmp_path, name, expected):
    assert captured(name, tmp_path) == expected


def test_the_trainers_quoted_values_are_read(tmp_path):
    series = captured("trainer", tmp_path)
    assert series["loss"] == [1.136, 0.9808, 0.7901]
    assert series["learning_rate"] == [4.167e-05, 2.5e-05, 8.333e-06]
    assert series.keys() == {"loss", "grad_norm", "learning_rate", "eval_loss", "train_loss"}


def test_a_flood_is_sampled_with_one_notice_and_its_rare_losses_are_kept():
    now = 0.0
    reader, found = PrintedReader(lambda: now), []
    for step in range(30):
        now += 0.01
        found += reader.read(["x" * 99] * 10_000 + [f"loss {step}.5"] + ["y" * 99])
    assert [reading.figures["loss"] for reading in found] == [step + 0.5 for step in range(30)]
    assert 0 < len(list(reader.read(["loss 0.5"] * 100_000))) < 20_000
    assert len(reader.notices) == 1


PIECES = ["loss", "val ", "step ", "epoch", "1", "0", "9" * 400, "nan", "e", *" ,.:=/-[]()%|━'k\t٣"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), max_size=4))
def test_no_text_raises_or_gives_a_step_that_a_journal_cannot_hold(lines):
    for reading in PrintedReader().read(lines):
        assert not reading.step or 0 <= reading.step.number < 2**53
