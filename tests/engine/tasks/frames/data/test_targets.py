import numpy as np
import pytest
from msgspec.structs import replace

from gputui.engine.io import cache
from gputui.engine.tasks.frames.data.stored import Target

RANDOM = np.random.default_rng(0)
X, MASKS = RANDOM.random((40, 2)), RANDOM.integers(3, size=(40, 8, 8))
SERIES, TAGS = RANDOM.random((40, 16, 1), np.float32), RANDOM.integers(2, size=(40, 3))
THREE = ("0", "1", "2")


@pytest.mark.parametrize(
    ("given", "target", "expected"),
    [
        (SERIES, Target("regression", (16, 1), 16), SERIES),
        (MASKS, Target("classes", (8, 8), 3, THREE), MASKS),
        (MASKS[..., None], Target("classes", (8, 8), 3, THREE), MASKS),
        (np.eye(3)[MASKS], Target("classes", (8, 8), 3, THREE), MASKS),
        (255.0 * (MASKS > 0), Target("regression", (8, 8), 64), 255 * (MASKS > 0)),
        (255 * (MASKS > 0), Target("classes", (8, 8), 2, ("0", "255")), MASKS > 0),
        (TAGS, Target("multilabel", (3,), 3, THREE), TAGS),
    ],
)
def test_labels_keep_their_shape(load, npz, given, target, expected):
    loaded = load(npz(x=X, y=given))
    assert loaded.data.schema.targets == {"": target}
    assert np.array_equal(loaded.whole()[1], expected)


@pytest.mark.parametrize(
    ("values", "ignore", "classes"),
    [([-1, 0, 1, 2], -1, THREE), ([0, 1, 2, 255], 255, THREE), ([0, 1, 2, 3], 0, (*THREE, "3"))],
)
def test_an_ignored_label_stays_as_it_is_and_moves_no_class(load, npz, values, ignore, classes):
    loaded = load(npz(x=X, y=values * 10), frames_ignore=ignore)
    assert loaded.data.schema.targets[""] == Target("classes", (), len(classes), classes, ignore)
    assert loaded.whole()[1].tolist() == values * 10


@pytest.mark.parametrize("given", [TAGS, MASKS])
def test_an_older_run_that_took_labels_for_flat_amounts_goes_on_so(load, npz, given):
    flat = given.reshape(40, -1)
    loaded = load(npz(x=X, y=flat), frames_kind="regression")
    older = replace(loaded.data, schema=replace(loaded.data.schema, all_inputs={}, all_targets={}))
    npz(x=X, y=given)
    assert older.reread(loaded.config) is older


def held_out(data):
    return data.held_out.open(cache.folder())


@pytest.mark.parametrize("seed", range(3))
def test_each_class_has_its_share_held_out_and_keeps_a_row(load, npz, seed):
    y = np.random.default_rng(seed).permutation([0] * 179 + [1] * 20 + [2])
    data = load(npz(x=np.arange(200), y=y), valid_fraction=0.5, seed=seed).data
    assert np.bincount(y[held_out(data)], minlength=3).tolist() == [90, 10, 0]


def test_a_split_that_was_not_stratified_stays_so_on_a_reload(load, npz):
    y = np.arange(200) % 4
    plain = load(npz(x=np.arange(200), y=y / 3), valid_fraction=0.2).data
    loaded = load(npz(x=np.arange(200), y=y), valid_fraction=0.2)
    older = replace(loaded.data, cutoff=plain.cutoff, held_out=plain.held_out, class_cutoffs=())
    assert held_out(loaded.data).tolist() != held_out(older).tolist()
    assert older.reread(loaded.config) is older
