"""`predict` from files to files. The model is a running sum of the features, so that is checked."""

import csv
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gputui.engine.client import predict_files
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.frames import predict, sizing
from gputui.engine.tasks.frames.data import FrameSet

TRAINING = "id,size,colour,label\n" + "".join(
    f"{i},{2 * (i % 2) + 1},{['red', 'blue'][i % 2]},{['no', '=yes'][i % 2]}\n" for i in range(20)
)


class Sums:
    """Gives each frame's features as its first outputs, summed along a sequence."""

    def __init__(self, schema):
        self.schema = schema

    def blank_state(self, rows):
        return [0]

    def __call__(self, features, state):
        x = np.hstack([*features.values()]) if isinstance(features, dict) else features
        x = x.cumsum(axis=1) + state[0] if state else x.reshape(len(x), -1)
        answers = {}
        for name, target in self.schema.targets.items():
            places = np.arange(np.prod(target.output_shape)) % x.shape[-1]
            answers[name] = x[..., places].reshape(*x.shape[:-1], *target.output_shape)
        return answers, [x[:, -1:]] if state else []


@pytest.fixture
def run(tmp_path):
    """Returns a function that prepares a run, and gives back its `predict`."""

    def save(name, content):
        path = tmp_path / name
        if isinstance(content, dict):
            np.savez(path := path.with_suffix(".npz"), **content)
        elif isinstance(content, np.ndarray):
            np.save(path := path.with_suffix(".npy"), content)
        elif isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            return content
        return path

    def prepare(training=TRAINING, **settings):
        values = {key.replace("_", ".", 1): value for key, value in settings.items()}
        values = keys.check(
            values | {"data.frames": save("train.csv", training), "valid.fraction": 0}
        )
        data = FrameSet.prepare(values)
        spec = RunSpec(sizing.size_config(values, data, None), data)

        def answer(new, name="out.csv"):
            answer.notices, target = [], tmp_path / name
            source = save("new.csv", new)
            predict.predict(spec, lambda _: Sums(data.schema), source, target, answer.notices)
            if name.endswith(".csv"):
                with target.open(newline="") as file:
                    return list(csv.reader(file))
            return np.load(target) if name.endswith(".npy") else target

        return answer

    return prepare


def test_the_inputs_cells_stay_as_written_and_columns_are_found_in_any_order(run):
    assert run()('note,colour,size,id\n"a, ""b""\nc",blue,-0.50,007\n+44,red,1e1,008\n') == [
        ["note", "colour", "size", "id", "prediction", "p_=yes", "p_no"],
        ['a, "b"\nc', "blue", "-0.50", "007", "no", "-0.5", "1"],
        ["+44", "red", "1e1", "008", "'=yes", "10", "0"],
    ]


@pytest.mark.parametrize(
    "new",
    [
        "size,colour\n3,blue",
        "\ufeffSize;Colour\r\n3,0;blue\r\n",
        "colour\tsize\tlabel\nblue\t3\t\n",
        "size,colour\n3,blue\n".encode("utf-16"),
        gzip.compress(b"size,colour\n3,blue\n"),
        '{"colour": "blue", "size": 3}\n',
        "7,3,blue\n",
        "7,3,blue,no\n",
    ],
)
def test_one_row_gives_the_same_answer_however_it_is_saved(run, new):
    assert run()(new, "out.npy").tolist() == [[3, 1]]


def test_a_missing_column_is_named_and_the_earlier_output_stays(run, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(InputError, match=r"lacks columns .*: colour"):
        run()("id,size\n1,2\n")
    with pytest.raises(InputError, match="line 3, column 'size': 'big' is not a number"):
        run()("size,colour\n1,red\nbig,red\n")
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_unseen_categories_and_filled_cells_are_counted(run):
    answer = run()
    new = "size,colour\n,blue\n" + "".join(f"1,shade {i}\n" for i in range(5000))
    assert answer(new, "out.npy")[:2].tolist() == [[2, 1], [1, 0]]
    assert "filled 1 missing cell as in training: size (1)" in answer.notices[0]
    assert "colour (5,000 rows, such as 'shade 0')" in answer.notices[1]


def test_a_row_that_is_dropped_keeps_its_place(run):
    answer, new = run(data_missing="drop"), "size,colour\nNA,red\n3,blue\n"
    assert answer(new)[1:] == [["NA", "red", "", "", ""], ["3", "blue", "'=yes", "3", "1"]]
    np.testing.assert_equal(answer(new, "out.npy"), [[np.nan, np.nan], [3, 1]])
    assert answer("size,colour\n,red\n")[1:] == [["", "red", "", "", ""]]
    with pytest.raises(InputError, match="line 2, column 'size': the value is missing"):
        run(data_missing="refuse")(new)


def test_an_empty_row_keeps_its_place_and_an_index_stays_unnamed(run):
    answer = run(data_missing="refuse")
    rows = answer(",size,colour\n0,3,red\n,,\n2,1,red\n")
    assert [(row[0], row[-2]) for row in rows] == [("", "p_=yes"), ("0", "3"), ("", ""), ("2", "1")]
    assert answer.notices == ["new.csv: no answer for 1 empty row"]


def test_a_feature_that_is_there_twice_or_a_setting_of_the_model_is_refused(run):
    with pytest.raises(InputError, match="several columns named 'size'"):
        run()("size,colour,size\n1,red,2\n")
    with pytest.raises(InputError, match=r"takes model\.width from the run"):
        predict_files.check_settings({"points.header": "yes", "model.width": 8})


def test_each_kind_of_target_has_columns_that_suit_it(run):
    x = np.array([[1, 0, 1], [0, 0, 1], [0, 1, 1]] * 8, np.float32)
    several_labels = run({"x": x, "y": x > 0})(x[:1])
    assert [row[3:] for row in several_labels] == [
        ["prediction", "p_0", "p_1", "p_2"],
        ["0|2", *"101"],
    ]
    mask = run({"x": x, "y": np.tile([[0, 1], [2, 0]], (24, 1, 1))})(x[2:3])
    assert [row[-1] for row in mask] == ["prediction_2_2", "1"]
    assert run({"x": x[..., None]})(x[:1]) == [
        ["column 1", "column 2", "column 3", "error"],
        [*"1010"],
    ]


def test_an_input_column_named_prediction_stays_and_the_new_one_is_numbered(run):
    answer = run()
    header, row = answer("size,colour,prediction\n0,blue,mine\n")
    assert (header[2:4], row[2:4]) == (["prediction", "prediction.1"], ["mine", "no"])
    assert "prediction as prediction.1" in answer.notices[0]


def test_parquet_shards_keep_their_types_and_the_first_ones_order(run, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    pq.write_table(pa.table({"size": [1], "colour": ["red"], "v": [[1]]}), folder / "2.parquet")
    pq.write_table(pa.table({"colour": ["=1"], "size": [-3]}), folder / "10.parquet")
    answer = run()
    rows = pq.read_table(answer(folder, "out.parquet")).to_pylist()
    assert [[*row.values()][:4] for row in rows] == [
        [1, "red", [1], "=yes"],
        [-3, "=1", None, "no"],
    ]
    assert [json.loads(line) for line in answer(folder, "o.jsonl").read_text().splitlines()] == rows
    assert [row[:3] for row in answer(folder)[1:]] == [["1", "red", "[1]"], ["-3", "'=1", ""]]
    with pytest.raises(InputError, match="is one of the files of"):
        predict_files.check(folder, folder / "2.parquet")


def test_several_targets_get_a_column_each(run):
    training = "x,z,a,b\n" + "".join(f"{i},{-i},{i / 3},{i / 7}\n" for i in range(20))
    answer = run(training, frames_target="a,b")
    assert answer("z,x\n2,1\n") == [["z", "x", "prediction_a", "prediction_b"], [*"2112"]]
    np.testing.assert_equal(answer(np.array([[1, 2]]), "out.npy"), [[1, 2]])


def test_arrays_need_no_labels_and_a_wrong_shape_is_named(run):
    x = np.arange(80, dtype=np.float32).reshape(20, 2, 2)
    answer = run({"x": x, "y": np.arange(20) % 2})
    assert answer(x[:1]) == [["row", "prediction", "p_0", "p_1"], ["1", "1", "0", "1"]]
    np.testing.assert_equal(answer({"x": x, "y": np.zeros(20)}, "out.npy"), x[:, 0])
    with pytest.raises(InputError, match=r"has the shape \(3,\), and the run takes \(2, 2\)"):
        answer(np.zeros((1, 3)))


def test_interleaved_sequences_carry_their_own_state_from_chunk_to_chunk(run):
    training = "who,x,y\n" + "".join(f"{i // 4},{i},{i / 3}\n" for i in range(20))
    answer = run(training, frames_sequence="who", train_seq_length=2)
    rows = answer("x,who\n1,a\n10,b\n2,a\n20,b\n3,a\n")
    assert [row[-1] for row in rows] == ["prediction", "1", "10", "3", "30", "6"]


def test_padded_sequences_keep_their_shape_or_get_one_answer_each(run):
    arrays = {"x": np.ones((8, 3, 1)), "lengths": np.array([3, 2] * 4)}
    each_frame = run(arrays | {"y": np.arange(24).reshape(8, 3) / 7})(arrays, "out.npy")
    np.testing.assert_equal(each_frame[:2, :, 0], [[1, 2, 3], [1, 2, np.nan]])
    each_sequence = run(arrays | {"y": np.arange(8) / 7})(arrays)
    assert each_sequence[:3] == [["sequence", "prediction"], ["1", "3"], ["2", "2"]]
