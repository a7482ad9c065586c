import numpy as np
import pytest

from gputui.engine.errors import InputError

X = np.arange(12, dtype=np.int16).reshape(6, 2)
Y = np.array([0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    "names", [("features", "labels"), ("x", "y"), ("X", "y"), ("data", "target")]
)
def test_an_npz_is_read_under_the_usual_names(load, npz, names):
    features, labels = load(npz(**dict(zip(names, (X, Y), strict=True)))).whole()
    assert (features.tolist(), features.dtype, labels.tolist()) == (X.tolist(), X.dtype, Y.tolist())


def test_a_folder_and_a_pair_of_files_give_the_same_frames(load, npz, write):
    x, y = write("d/features.npy", np.asfortranarray(X)), write("d/labels.npy", Y)
    ways = (load(x.parent), load(x, data_labels=y), load(x, y), load(npz(x=X, y=Y)))
    assert len({loaded.data.train.key for loaded in ways}) == 1


def test_several_files_are_joined(load, npz):
    loaded = load(npz("1.npz", x=X, y=Y), npz("2.npz", x=X + 0.5, y=Y + 1))
    assert loaded.data.classes == ("0", "1", "2", "3")
    assert loaded.whole()[0][6].tolist() == [0.5, 1.5]


def test_padded_sequences_equal_joined_ones_whatever_the_padding_holds(load, npz):
    padded, labels = np.full((2, 5, 2), np.nan), np.full((2, 5), -100)
    padded[0, :4], padded[1, :2], labels[0, :4], labels[1, :2] = X[:4], X[4:], Y[:4], Y[4:]
    one = load(npz("p.npz", x=padded, y=labels, lengths=[4, 2])).data
    other = load(npz("j.npz", x=X.astype(float), y=Y, lengths=[4, 2])).data
    assert one.train.key == other.train.key
    assert (one.buffer, one.sequences, one.longest, one.shape) == ("sequences", 2, 4, (2,))


def test_rows_are_whole_sequences_if_that_buffer_is_asked_for(load, npz):
    path = npz(x=np.ones((4, 5, 3)), y=[0, 1, 0, 1])
    assert load(path).data.shape == (5, 3)
    data = load(path, frames_buffer="sequences", data_valid=path).data
    assert (data.shape, data.sequences, data.valid.sequences) == ((3,), 4, 4)


@pytest.mark.parametrize(
    ("labels", "classes", "indices"),
    [
        ([-1, 1, 1, -1, 1, 1], ("-1", "1"), [0, 1, 1, 0, 1, 1]),
        ([10.0, 2, 1, 1, 2, 10], ("1", "2", "10"), [2, 1, 0, 0, 1, 2]),
        ([True, False] * 3, ("false", "true"), [1, 0] * 3),
        (["dog", "cat"] * 3, ("cat", "dog"), [1, 0] * 3),
        ([b"dog", b"cat"] * 3, ("cat", "dog"), [1, 0] * 3),
        (np.eye(3)[Y], ("0", "1", "2"), Y.tolist()),
        (Y[:, None], ("0", "1", "2"), Y.tolist()),
    ],
)
def test_classes_of_any_values_are_numbered_from_0(load, npz, labels, classes, indices):
    loaded = load(npz(x=X, y=labels))
    assert (loaded.data.kind, loaded.data.classes) == ("classes", classes)
    assert loaded.whole()[1].tolist() == indices


@pytest.mark.parametrize(
    ("labels", "kind", "outputs", "notice"),
    [
        (np.arange(600) % 100, "classes", 100, ""),
        (np.arange(600) % 5 + 1, "classes", 5, "frames.kind=regression"),
        (np.arange(600) % 60 + 18, "regression", 1, "frames.kind=classes"),
        (np.arange(600), "regression", 1, "frames.kind=classes"),
        (np.arange(600) / 7, "regression", 1, ""),
        (np.arange(1800).reshape(600, 3), "regression", 3, "frames.kind=classes"),
    ],
)
def test_the_kind_of_labels_is_inferred_with_a_notice_when_in_doubt(
    load, npz, labels, kind, outputs, notice
):
    loaded = load(npz(x=np.ones(600), y=labels))
    assert (loaded.data.kind, loaded.data.outputs) == (kind, outputs)
    assert notice in loaded.notices
    assert bool(notice) == bool(loaded.notices)


def test_the_kind_can_be_set(load, npz):
    assert load(npz(x=X, y=Y), frames_kind="regression").whole()[1].shape == (6, 1)
    assert load(npz(x=X, y=Y / 2), frames_kind="classes").data.classes == ("0", "0.5", "1")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "has no features: it holds a, b"),
        ({"x": X, "b": Y}, "has no labels: it holds x, b"),
        ({"x": X, "y": Y[:5]}, "has 6 rows, and .* has 5: row 6"),
        ({"x": X[:0], "y": Y[:0]}, "holds no rows"),
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, "array 'x', row 4: .*NaN"),
        ({"x": X * 1e300, "y": Y}, "row 1: 1e.300 is too large for float32"),
        ({"x": X, "y": np.where(Y == 2, np.inf, Y)}, "array 'y', row 3: .*infinite"),
        ({"x": X, "y": Y.astype(object)}, "pickled .* never loaded"),
        ({"x": X.astype(str), "y": Y}, "holds text, and features"),
        ({"x": X, "y": Y * 1j}, "holds complex128"),
        ({"x": X, "y": Y * 0}, "every label .* is '0'"),
        ({"x": X, "y": ["a", "b", " "] * 2}, "row 3: the label is empty"),
        ({"x": X, "y": Y, "lengths": [4, 3]}, "2 sequences of 7 frames"),
        ({"x": X, "y": Y, "lengths": [6, 0]}, "row 2: 0 is not a sequence's length"),
        ({"x": X, "y": Y, "lengths": [2, 2, 3, 1, 1, 1]}, "row 3: the sequence has 3 frames"),
        ({"x": X, "y": Y[:3], "lengths": [4, 2]}, "6 frames, or one for each of the 2 sequences"),
        ({"x": [[1, 2], [3, np.nan]], "y": [0, 1], "lengths": [1, 2]}, "row 2, frame 2: .*NaN"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(load, npz, arrays, message):
    with pytest.raises(InputError, match=message):
        load(npz(**arrays))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y + 1}, "v.npz, array 'y', row 3: '3' is not one of the run's classes"),
        ({"x": X[:, :1], "y": Y}, r"the shape \(1,\), and the run's rows have \(2,\)"),
        ({"x": X, "y": np.ones((6, 3))}, "row 1: classes in several columns need a single 1"),
    ],
)
def test_validation_must_agree_with_training(load, npz, arrays, message):
    with pytest.raises(InputError, match=message):
        load(npz(x=X, y=Y), data_valid=npz("v.npz", **arrays))


def test_settings_that_do_not_go_with_the_files_are_refused(load, npz, write):
    path, lone = npz(x=X, y=Y), write("x.npy", X)
    for message, attempt in {
        "its labels in data.labels": lambda: load(lone),
        "a.npz is not one": lambda: load(path, data_labels=lone),
        "has no sequences": lambda: load(path, frames_buffer="sequences"),
        "frames.weight is for a table": lambda: load(path, frames_weight="y"),
        "does not exist": lambda: load(path.with_name("gone.npz")),
        "has no z.npy: it holds x.npy": lambda: load(path.parent, frames_target="z"),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_file_cut_short_is_refused(load, npz):
    path = npz(x=X, y=Y)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged or cut short"):
        load(path)
