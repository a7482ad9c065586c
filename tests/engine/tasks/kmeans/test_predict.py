"""`predict` from files to files. The centroids are rows of the run's points, so they are known."""

import csv
import json
import tracemalloc
from types import SimpleNamespace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gputui.engine.config import keys
from gputui.engine.devices.device import Device, cpus
from gputui.engine.errors import InputError
from gputui.engine.io.tables import matrix
from gputui.engine.queries import Answer
from gputui.engine.tasks.kmeans.data import CENTROIDS
from gputui.engine.tasks.kmeans.spec import TASK
from gputui.engine.tasks.questions import LoadedCheckpoint
from support import cuda_stand_in

TABLE = "id,name,x,y\n1,ann,0,0\n2,bob,10,0\n3,cy,0,10\n4,di,10,10\n"
SHOP = "size,flat,colour,day\n" + "".join(
    f"{2 * (i % 2) + 1},7,{['red', 'blue'][i % 2]},2024-01-{i + 10}\n" for i in range(20)
)
VECTORS = np.array([[0, 0, 0.5], [10, 0, 0.5], [0, 10, 0.5], [10, 10, 0.5]], np.float32)


def lists(vectors):
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    return pa.table({"stars": [1.5] * len(vectors), "vector": column})


def in_format(vectors, form):
    """Returns a file's name and content."""
    rows = vectors.tolist()
    return {
        "npy": ("npy", vectors),
        "float16": ("npy", vectors.astype(np.float16)),
        "big-endian": ("npy", np.asfortranarray(vectors, ">f8")),
        "npz": ("npz", {"points": vectors}),
        "fvecs": ("fvecs", b"".join(np.int32(3).tobytes() + row.tobytes() for row in vectors)),
        "headless": ("csv", "".join("{},{},{}\n".format(*row) for row in rows)),
        "words": ("vec", "".join("word {} {} {}\n".format(*row) for row in rows)),
        "parquet": ("parquet", lists(vectors)),
        "parquet16": ("parquet", lists(vectors.astype(np.float16))),
        "jsonl": ("jsonl", "".join(json.dumps({"vector": row}) + "\n" for row in rows)),
    }[form]


FORMS = [
    "npy",
    "float16",
    "big-endian",
    "npz",
    "fvecs",
    "headless",
    "words",
    "parquet",
    "parquet16",
    "jsonl",
]


@pytest.fixture
def run(tmp_path, home):
    """Returns a function that prepares a run whose centroids are its first k points."""

    def save(stem, given):
        suffix, content = given if isinstance(given, tuple) else ("csv", given)
        path = tmp_path / f"{stem}.{suffix}"
        if suffix == "folder":
            path.mkdir()
            for number, text in enumerate(content):
                (path / f"{number}.csv").write_text(text)
        elif suffix == "npz":
            np.savez(path, **content)
        elif suffix == "npy":
            np.save(path, content)
        elif suffix == "parquet":
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def as_keys(settings):
        return {key.replace("_", ".", 1): value for key, value in settings.items()}

    def prepare(training=TABLE, k=2, devices=cpus(1), **settings):  # noqa: B008
        values = {"data.train": save("train", training), "kmeans.k": k} | as_keys(settings)
        spec = TASK.prepare(keys.check(values), devices, lambda *_: None)
        first = spec.data.points.open(tmp_path)[:k]
        arrays = {CENTROIDS: first.astype(np.promote_types(first.dtype, np.float32))}
        folder = SimpleNamespace(data=tmp_path)

        def ask(question):
            answer = Answer()
            checkpoint = LoadedCheckpoint(folder, predict.spec, arrays, devices, None)
            TASK.questions.answer(question, checkpoint, answer)
            predict.notices = "\n".join(answer.notices)

        def predict(new=None, name="out.csv", **settings):
            source = values["data.train"] if new is None else save("new", new)
            ask(TASK.questions.predict(source, target := tmp_path / name, as_keys(settings)))
            if target.suffix == ".npy":
                return np.load(target)
            text = target.read_text()
            return list(csv.reader(text.splitlines())) if target.suffix == ".csv" else text

        def labels():
            ask(TASK.questions.export_labels(tmp_path / "labels.npy", False))
            return np.load(tmp_path / "labels.npy")

        predict.spec, predict.labels = spec, labels
        return predict

    return prepare


def test_rows_keep_their_own_columns_in_order_and_gain_a_cluster_and_a_distance(run):
    assert run()("note,Y,x\n007,4,13\nb,-4,3\n") == [
        ["note", "Y", "x", "cluster", "distance"],
        ["007", "4", "13", "1", "5"],
        ["b", "-4", "3", "0", "5"],
    ]


@pytest.mark.parametrize(
    "new",
    [
        "x,y\n13,4\n",
        "y;x\n4,0;13,0",
        "13,4",
        "13 4\n",
        "9,eve,13,4\n",
        ("jsonl", '{"y": 4, "x": 13}'),
        ("npy", np.array([13, 4])),
        ("npy", np.array([[13.0, 4]])),
        ("npz", {"row": np.array([13.0, 4])}),
    ],
)
def test_one_row_is_assigned_with_or_without_a_header(run, new):
    assert [row[-2:] for row in run()(new)] == [["cluster", "distance"], ["1", "5"]]


def test_a_table_without_a_header_is_told_how_it_was_read(run):
    predict = run(SHOP, points_columns=["colour", "size"])
    assert predict("3,7,blue,2024-03-01")[1][-2:] == predict("blue,3")[1][-2:] == ["1", "0"]
    assert "with no header, was read as colour, size" in predict.notices
    predict = run(("npy", VECTORS))
    predict("1,2,3,4\n")
    assert "used only column 1, column 2, column 3" in predict.notices


def test_a_flat_array_is_a_column_where_the_run_has_one(run):
    predict = run(("npy", np.array([0.0, 10, 11])))
    assert predict(("npy", np.array([9.0, 1])), "out.npy").tolist() == [1, 0]


def test_one_row_is_standardised_filled_and_encoded_as_the_training_rows_were(run):
    predict = run(SHOP, points_columns=["size", "flat", "colour"], points_standardise=True)
    assert predict("colour,flat,size\nblue,7,3\n")[1][-2:] == ["1", "0"]
    assert predict("colour,flat,size\nblue,10,3\n")[1][-2:] == ["1", "3"]
    assert predict("colour,flat,size\nred,7,\n")[1][-2:] == ["0", "1"]
    assert "filled 1 missing cell as in training: size (1)" in predict.notices
    assert predict("colour,flat,size\nteal,7,1\n")[1][-2:] == ["0", "2"]
    assert "colour (1 row, such as 'teal')" in predict.notices


@pytest.mark.parametrize("trained", ["npy", "float16", "headless", "words", "parquet"])
def test_vectors_of_one_format_are_assigned_by_a_run_of_another(run, trained):
    predict = run(in_format(VECTORS, trained), 3)
    for form in FORMS:
        for new in (VECTORS[[2]], VECTORS[[2, 0, 1]]):
            rows = predict(in_format(new + np.float32([0, 0, 2]), form))[1:]
            assert [row[-2:] for row in rows] == [[c, "2"] for c in "201"[: len(new)]], form


@pytest.mark.parametrize("form", ["float16", "parquet16"])
def test_float16_cells_are_written_in_every_format(run, form):
    predict = run(in_format(VECTORS, form))
    cells = list(json.loads(predict(name="out.jsonl").splitlines()[1]).values())
    assert cells in ([10, 0, 0.5, 1, 0], [1.5, [10, 0, 0.5], 1, 0])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"data_missing": "drop"},
        {"points_standardise": True, "kmeans_metric": "cosine"},
        {"points_columns": ["4", "2"]},
    ],
)
@pytest.mark.parametrize("form", ["csv", "float16", "float32"])
def test_the_training_file_gets_the_exported_labels(run, form, settings, monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_BYTES", 4096)
    random = np.random.default_rng(0)
    values = random.normal(size=(500, 5)).round(1)  # coarse, so that there are ties
    values[random.random(values.shape) < 0.02] = np.nan
    text = "a,b,c,d,e\n" + "".join(",".join(map(str, row)) + "\n" for row in values)
    predict = run(text if form == "csv" else ("npy", values.astype(form)), 9, **settings)
    found = predict(name="out.npy")
    assert found.dtype == np.int32 and found.tolist() == predict.labels().tolist()
    assert len(predict()[0]) == 5 + 2
    assert (found == -1).any() == ("data_missing" in settings)


def test_a_row_that_is_left_out_keeps_its_place(run):
    predict, new = run(), "x,y\n,1\n9,0\n,\n"
    assert predict(new, data_missing="drop")[1:] == [
        ["", "1", "", ""],
        ["9", "0", "1", "1"],
        ["", "", "", ""],
    ]
    assert "no answer for 1 row with missing cells: x (1)" in predict.notices
    assert predict("x,y\n,1\n", "out.npy", data_missing="drop").tolist() == [-1]


def test_under_cosine_length_does_not_count_and_a_row_of_zeros_has_no_answer(run):
    predict = run("x,y\n5,0\n0,3\n", kmeans_metric="cosine")
    rows = predict("x,y\n0,0\n0,1e-30\n1,-70\n-9,-1e9\n")
    assert [row[2] for row in rows[1:]] == ["", "1", "0", "0"]
    assert float(rows[4][3]) == pytest.approx(2**0.5)
    assert "no answer for 1 row of zeros" in predict.notices
    assert predict("x,y\n0,0\n", "out.npy").tolist() == [-1]


def test_columns_called_cluster_and_distance_are_kept(run):
    assert run()("cluster,x,y,distance\na,10,1,far\n") == [
        ["cluster", "x", "y", "distance", "cluster.1", "distance.1"],
        ["a", "10", "1", "far", "1", "1"],
    ]


def test_shards_are_joined_whatever_the_order_of_their_columns(run):
    rows = run()(("folder", ["x,y\n1,0\n", "y,x\n2,10\n"]))
    assert rows[1:] == [["1", "0", "0", "1"], ["10", "2", "1", "2"]]


def test_another_array_of_an_npz_can_be_named(run):
    predict = run(("npz", {"train": VECTORS, "other": VECTORS[0]}), points_array="train")
    new = ("npz", {"a": VECTORS[:1], "b": VECTORS[1:2]})
    assert predict(new, "out.npy", points_array="b").tolist() == [1]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("x,z\n1,2\n", "lacks columns that the earlier data has: y"),
        ("x,y\n", "has no rows"),
        (("npy", np.zeros((0, 2))), "has no rows"),
        ("x,y\n1,2\n3,inf\n", "line 3, column 'y': the value is infinite"),
        ("x,y\n1,2\n3,4\n5,six\n", "'six' is not a number"),
        (("npy", np.zeros(3)), "has 3 columns of features, and the run needs 2"),
        (("npy", np.zeros((2, 1))), "has 1 column of features, and the run needs 2"),
    ],
)
def test_input_that_does_not_fit_is_refused_and_nothing_is_written(run, tmp_path, new, message):
    with pytest.raises(InputError, match=message):
        run()(new)
    assert not (tmp_path / "out.csv").exists()


def test_values_are_limited_by_what_the_runs_type_can_square(run):
    assert run("x\n0\n1e100\n")(name="out.npy").tolist() == [0, 1]
    with pytest.raises(InputError, match="row 1, column 2: the value is infinite, or too large"):
        run(("npy", VECTORS))(("npy", np.array([0, 1e20, 0])))
    with pytest.raises(InputError, match="row 2: once standardised, x is so large"):
        run("x\n0\n1e-100\n", points_standardise=True)("x\n0\n1e100\n")


def test_a_run_that_stored_no_encoding_finds_its_columns_by_name(run):
    predict, replace = run(), msgspec.structs.replace
    data = predict.spec.data
    predict.spec = replace(
        predict.spec, data=replace(data, points=replace(data.points, encoding=None))
    )
    assert predict("y,id,x\n4,1,13\n")[1][-2:] == predict("13,4")[1][-2:] == ["1", "5"]
    with pytest.raises(InputError, match="this run does not fill cells"):
        predict("x,y\n1,2\n,1\n")


def test_memory_does_not_grow_with_the_rows(run, tmp_path, monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_BYTES", 2**17)
    points = np.random.default_rng(0).random((200_000, 8))
    predict = run(("npy", points))
    predict(("npy", points[:9]), "out.npy")
    tracemalloc.start()
    try:
        predict(name="out.npy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < points.nbytes / 4


def test_a_simulated_gpu_gives_the_clusters_of_the_cpu(run, monkeypatch):
    cuda_stand_in.install(monkeypatch)
    training = ("npy", np.random.default_rng(0).random((300, 3), np.float32))
    on_gpu = run(training, 5, [Device("gpu", 0, "card")])(name="out.npy")
    assert on_gpu.tolist() == run(training, 5)(name="out.npy").tolist()
