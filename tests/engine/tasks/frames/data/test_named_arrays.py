import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.frames.data.stored import Input, Target

X, Y = np.arange(80, dtype=np.float32).reshape(40, 2), np.arange(40) % 2
OWN = {"model_name": __file__}


def everything(loaded):
    """The training rows as one batch, in their stored order."""
    train = loaded.opened.train
    return train.batch_fields(np.arange(len(train)))


def test_the_test_part_is_a_set_of_its_own_and_is_what_evaluate_scores(load, npz):
    path = npz(x_train=X, y_train=Y[:, None], x_test=X[:7], y_test=Y[:7, None], notes=Y[:2])
    loaded = load(path, valid_fraction=None)
    data = loaded.data
    assert (data.frames, data.valid, data.sets["test"].frames) == (36, None, 7)
    assert data.schema.targets[""] == Target("classes", (), 2, ("0", "1"))
    assert "the gate never sees it" in loaded.notices and "not used: notes" in loaded.notices
    scored = data.prepare_eval_frames([path], loaded.config)
    assert scored.frames == 7 and "only its test part is scored" in scored.notices[0]
    assert data.reread(loaded.config) is data


def test_a_validation_part_is_used_unless_a_setting_overrides_it(load, npz):
    path = npz(train_images=X, train_labels=Y, val_images=X[:5], val_labels=Y[:5])
    data = load(path, valid_fraction=None).data
    assert (data.frames, data.valid.frames, data.fraction) == (40, 5, 0)
    loaded = load(path, valid_fraction=0.25)
    assert (loaded.data.frames, loaded.data.valid) == (30, None)
    assert "valid part is left out" in loaded.notices


def test_a_reload_takes_up_no_new_part(load, npz):
    loaded = load(npz(x=X, y=Y), valid_fraction=None)
    npz(x=X, y=Y, x_val=X, y_val=Y, x_test=X, y_test=Y)
    assert loaded.data.reread(loaded.config) is loaded.data


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (["tokens", "age", "y_kind", "y_price"], {}),
        (["x_tokens_train", "x_age_train", "y_kind_train", "y_price_train"], {}),
        (["tokens", "age", "kind", "price"], {"frames_target": "kind,price"}),
    ],
)
def test_named_arrays_become_dicts_and_integers_stay_exact(load, npz, names, settings):
    tokens = 2**40 + np.arange(120).reshape(40, 3)
    loaded = load(
        npz(**dict(zip(names, [tokens, X[:, 0], Y, X / 7], strict=True))), **OWN, **settings
    )
    assert loaded.data.schema.inputs == {"tokens": Input((3,), "int64"), "age": Input((1,))}
    features, labels, weights = everything(loaded)
    assert features["tokens"].tolist() == tokens.tolist() and weights is None
    assert (labels["kind"] == Y).all() and (labels["price"] == X / 7).all()
    with pytest.raises(InputError, match=r"other inputs \(one array\)"):
        other = npz("b.npz", x=X, y_kind=Y, y_price=X)
        loaded.data.prepare_eval_frames([other], loaded.config)


@pytest.mark.parametrize(("start", "dtype"), [(0, np.float32), (2**24, np.int64)])
def test_a_single_input_is_float32_unless_that_would_round_its_integers(load, npz, start, dtype):
    features, _, _ = everything(load(npz(x=start + np.arange(40), y=Y), **OWN))
    assert features.dtype == dtype and features[:, 0].tolist() == list(range(start, start + 40))


def test_without_labels_the_targets_are_the_features(load, npz, write):
    x = np.arange(160, dtype=np.int32).reshape(40, 2, 2)
    for loaded in (load(npz(x=x)), load(write("x.npy", x), **OWN)):
        features, labels, _ = everything(loaded)
        assert labels.dtype == np.float32 and (labels == x).all() and (features == x).all()
        assert loaded.data.schema.targets[""] == Target("regression", (2, 2), 4)
    table = write("t.csv", "a,b,y\n1,red,0\n3,blue,1\n,red,0\n2,blue,1\n")
    _, labels, _ = everything(load(table, frames_autoencoder=True, frames_target="y"))
    assert labels.tolist() == [[1, 0, 1], [3, 1, 0], [2, 0, 1], [2, 1, 0]]


@pytest.mark.parametrize("given", ["0:1, 1:2.5", {1: 2.5}])
def test_sample_weights_and_class_weights_multiply_in_training_only(load, npz, given):
    path = npz(x=X, y=Y, sample_weight=np.arange(40))
    loaded = load(path, data_valid=path, frames_class_weight=given)
    assert (everything(loaded)[2] == np.arange(40) * (1 + 1.5 * Y)).all()
    first = loaded.opened.validation(loaded.config)[0]
    assert (first.sample_weights == np.arange(len(first.weights))).all()


def test_all_scored_sets_have_weights_of_one_shape_which_a_reload_keeps(load, npz):
    masks, weights = np.arange(160).reshape(40, 2, 2) % 3, np.full((40, 2, 2), 2)
    parts = {"x_train": X, "y_train": masks, "x_test": X, "y_test": masks}
    loaded = load(npz(**parts, sample_weight_train=weights), valid_fraction=0.25)
    valid, test = loaded.opened.validation(loaded.config), loaded.opened.sets(loaded.config)["test"]
    assert valid[0].sample_weights[0].tolist() == [[2, 2], [2, 2]]
    assert test[0].sample_weights[0].tolist() == [[1, 1], [1, 1]]
    npz(**parts)
    with pytest.raises(InputError, match="cannot gain or lose its sample weights"):
        loaded.data.reread(loaded.config)


def test_balanced_weights_give_each_class_the_same_total(load, npz):
    y = np.array([0] * 30 + [1] * 6 + [-1] * 4)
    loaded = load(npz(x=X, y=y), frames_class_weight="balanced", frames_ignore=-1)
    assert loaded.data.class_weights == {"": (0.6, 3.0)}


def test_a_column_of_weights_is_no_feature_and_a_test_table_may_lack_it(load, write):
    loaded = load(write("t.csv", "a,kind,w\n1,x,2\n2,y,0.5\n"), frames_weight="w")
    assert loaded.data.columns == ("a",) and everything(loaded)[2].tolist() == [2, 0.5]
    scored = loaded.data.prepare_eval_frames([write("u.csv", "a,kind\n1,x\n")], loaded.config)
    assert scored.features.open(cache.folder()).tolist() == [[1]] and not scored.weights


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"sample_weight": 3.0 - np.arange(40)}, {}, "row 5: a weight cannot be negative"),
        ({"sample_weight": X}, {}, "one weight for each row"),
        ({"sample_weight": Y[:9]}, {}, "row 10 has no partner"),
        ({}, {"frames_class_weight": "cat:2"}, "names 'cat', and the classes are 0, 1"),
        ({}, {"frames_class_weight": "1:-2"}, "must be balanced, or"),
        ({}, {"frames_class_weight": "balanced", "frames_kind": "regression"}, "is for classes"),
        ({}, {"frames_ignore": 0, "frames_kind": "regression"}, "is for classes"),
        ({}, {"frames_inputs": "x,z"}, "has no z: it holds x, y"),
        ({}, {"frames_image_size": 8}, "is for images"),
    ],
)
def test_weights_and_names_that_do_not_fit_are_refused(load, npz, arrays, settings, message):
    with pytest.raises(InputError, match=message):
        load(npz(x=X, y=Y, **arrays), **settings)
