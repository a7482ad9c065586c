import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.tasks.frames import memory, sizing
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.training import footprint, memory_fit
from gputui.engine.training.sizing import GpuLimits


@pytest.fixture
def sized(home, tmp_path):
    def sized(settings, card=None, **counts):
        values = dict(settings)
        for key, count in counts.items():
            path = values[f"data.{key}"] = tmp_path / f"{key}.npz"
            np.savez(path, features=np.arange(count * 1.0)[:, None], labels=np.arange(count) % 2)
        chosen = keys.check(values)
        data = FrameSet.prepare(chosen)
        return sizing.size_config(chosen, data, card), data

    return sized


def test_large_validation_files_lengthen_a_round(sized):
    assert sized({}, frames=6400, valid=640)[0].valid.epochs == 1
    assert sized({"train.batch_size": 64}, frames=3200, valid=320)[0].valid.epochs == 3
    assert sized({"train.batch_size": 64}, frames=9600, valid=9600)[0].valid.epochs == 4


def test_a_batch_too_large_for_a_card_is_taken_in_passes(sized):
    card = GpuLimits(8 * 2**30, (8, 6))
    assert sized({}, card, frames=100)[0].train.accumulate == 1
    config, data = sized({"train.batch_size": 2**16, "model.width": 8192}, card, frames=100)
    assert config.train.accumulate > 1
    needs = footprint.estimate(config, memory.workload(config, data), towers=1)
    assert needs.total <= memory_fit.budget(card.memory)


@pytest.mark.parametrize("settings", [{}, {"train.epochs": 30}])
def test_a_small_table_gets_enough_rounds_for_a_curve(sized, settings):
    config, _ = sized(settings, frames=150)
    assert config.train.epochs / config.valid.epochs >= 15


@pytest.mark.parametrize(
    ("settings", "policy", "patience"),
    [
        ({}, "halving", 5),
        ({"train.steps": 300}, "off", 0),
        ({"train.steps": 300, "gate.policy": "newbob"}, "newbob", 5),
        ({"train.steps": 300, "valid.every": 10}, "halving", 5),
    ],
)
def test_rounds_of_a_few_steps_are_not_gated_unless_asked(sized, settings, policy, patience):
    gate = sized(settings, frames=150)[0].gate
    assert (gate.policy, gate.patience) == (policy, patience)


@pytest.mark.parametrize(
    ("shape", "settings", "name"),
    [
        ((8, 8), {}, "cnn"),
        ((3, 32, 32), {}, "cnn"),
        ((100, 8), {}, "mlp"),
        ((8, 8, 1), {"model.name": "mlp"}, "mlp"),
    ],
)
def test_arrays_shaped_like_images_get_the_cnn(home, tmp_path, shape, settings, name):
    np.savez(tmp_path / "a.npz", x=np.zeros((4, *shape)), y=[0, 1, 0, 1])
    values = keys.check({"data.frames": tmp_path / "a.npz"} | settings)
    assert sizing.size_config(values, FrameSet.prepare(values), None).model.name == name


def test_the_cnn_is_not_for_named_inputs(home, tmp_path):
    np.savez(tmp_path / "a.npz", a=np.zeros((2, 8, 8)), b=[3, 4], y=[0, 1])
    values = keys.check({"data.frames": tmp_path / "a.npz"})
    data = FrameSet.prepare(values)
    assert sizing.size_config(values, data, None).model.name == "mlp"
    with pytest.raises(InputError, match="the inputs a, b, and the cnn has one"):
        sizing.size_config(values | {"model.name": "cnn"}, data, None)
