import gzip
import os
import subprocess
import sys
import threading
import tracemalloc

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.tasks.kmeans.points import PointMatrix

pytestmark = pytest.mark.usefixtures("home")

PLAIN, STANDARD = TableConfig(), TableConfig(standardise=True)


@pytest.fixture
def save(tmp_path):
    def save(array):
        np.save(tmp_path / "a.npy", array)
        return tmp_path / "a.npy"

    return save


def test_a_run_opens_its_points_from_a_manifest_after_source_and_cache_are_gone(tmp_path):
    (path := tmp_path / "caf\udce9.csv").write_bytes(b"\xe9\x81,y,t\n1,2,\xff\n3,4,b\n")
    points = PointMatrix.prepare(path, PLAIN)
    points.open(tmp_path)
    path.unlink()
    (cache.folder() / points.stored[0].file_name).unlink()
    matrix = msgspec.json.decode(msgspec.json.encode(points), type=PointMatrix).open(tmp_path)
    assert (matrix.tolist(), points.rows) == ([[1, 2], [3, 4]], 2)
    assert matrix.flags.c_contiguous and not matrix.flags.writeable


def test_a_table_is_read_again_only_when_it_or_an_option_changes(save):
    path, reports = save([[3.0, 4]]), []

    def prepare(options=PLAIN, **more):
        reports.clear()
        points = PointMatrix.prepare(
            path, options, on_progress=lambda *r: reports.append(r), **more
        )
        return points.open(cache.folder()).tolist(), reports[-1:]

    read = [(path.stat().st_size,) * 2]
    assert prepare() == ([[3, 4]], read)
    assert prepare() == ([[3, 4]], [])
    assert prepare(unit_length=True) == ([[0.6, 0.8]], read)
    assert prepare(TableConfig(columns=("2",))) == ([[4]], read)
    save([[5.0, 6]])
    assert prepare() == ([[5, 6]], read)


def test_standardising_is_exact_far_from_zero_and_can_be_undone(save, tmp_path, monkeypatch):
    monkeypatch.setattr("gputui.engine.io.tables.matrix.BLOCK_BYTES", 7 * 24)
    source = np.random.default_rng(0).normal([1e9, -3, 0.1], [1, 50, 0], (100, 3))
    points = PointMatrix.prepare(save(source), STANDARD)
    matrix = points.open(tmp_path)
    np.testing.assert_allclose(matrix.mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(matrix.std(axis=0), [1, 1, 0], rtol=1e-9)
    assert not matrix[:, 2].any()
    np.testing.assert_allclose(points.to_source_units(matrix), source, rtol=1e-12)
    np.testing.assert_allclose(points.from_source_units(source), matrix)
    assert [path.name for path in cache.folder().glob("*.[bp]*")] == [points.file.file_name]


def test_rows_of_any_size_are_scaled_to_unit_length(save, tmp_path):
    path = save([[3e-200, 4e-200], [-3e100, 4e100]])
    matrix = PointMatrix.prepare(path, PLAIN, unit_length=True).open(tmp_path)
    np.testing.assert_allclose(matrix, [[0.6, 0.8], [-0.6, 0.8]])


def test_a_row_with_no_direction_is_refused_and_leaves_nothing_behind(save, monkeypatch):
    monkeypatch.setattr("gputui.engine.io.tables.matrix.BLOCK_BYTES", 16)
    with pytest.raises(InputError, match="row 3 is all zeros, so"):
        PointMatrix.prepare(save([1, 2, 0]), PLAIN, unit_length=True)
    with pytest.raises(InputError, match="row 1 is all zeros once standardised"):
        PointMatrix.prepare(save([1, 2, 0]), STANDARD, unit_length=True)
    assert not list(cache.folder().iterdir())


def test_a_large_array_that_needs_no_change_is_checked_once_and_mapped(save, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "IN_PLACE_BYTES", 100)
    source = np.arange(12, dtype=np.float32).reshape(4, 3)
    points = PointMatrix.prepare(path := save(source), PLAIN)
    assert points.open(tmp_path).tolist() == source.tolist()
    assert not list(cache.folder().glob("*.bytes"))
    assert (
        PointMatrix.prepare(path, PLAIN, on_progress=lambda *_: pytest.fail("read twice")) == points
    )

    for changed in (np.asfortranarray(source), source.astype(">f4"), source.astype(int)):
        assert PointMatrix.prepare(save(changed), PLAIN).open(tmp_path).tolist() == source.tolist()
    with pytest.raises(InputError, match="has changed or gone"):
        points.open(tmp_path)
    with pytest.raises(InputError, match="row 2"):
        PointMatrix.prepare(save([1, np.nan]), PLAIN)


@pytest.mark.parametrize("binary", [False, True])
def test_points_from_a_pipe_are_kept_when_it_cannot_be_read_again(save, tmp_path, binary):
    content = save([[1, 2]]).read_bytes() if binary else gzip.compress(b"1 2\n")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    points = PointMatrix.prepare(pipe, PLAIN)
    assert points.open(tmp_path).tolist() == [[1, 2]]
    assert PointMatrix.prepare(pipe, PLAIN, before=points) == points


def test_a_missing_file_or_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        PointMatrix.prepare(tmp_path / "none.csv", PLAIN)
    with pytest.raises(InputError, match="is empty"):
        PointMatrix.prepare(tmp_path, PLAIN)


def test_preparing_holds_only_a_few_blocks_in_memory(save, monkeypatch):
    monkeypatch.setattr("gputui.engine.io.tables.matrix.BLOCK_BYTES", 2**16)
    path = save(np.random.default_rng(0).random((2**16, 16)))
    tracemalloc.start()
    try:
        PointMatrix.prepare(path, STANDARD, unit_length=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 8


def test_importing_points_does_not_load_pyarrow():
    code = "import sys, gputui.engine.tasks.kmeans.points; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_older_run_finds_its_points_unchanged_although_ids_are_now_left_out(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,x\n1,2.5\n2,0.5\n")
    with_ids = PointMatrix.prepare(path, TableConfig(columns=("id", "x")))
    older = msgspec.structs.replace(with_ids, encoding=None, identity=None, first_record=())
    assert PointMatrix.prepare(path, PLAIN).names == ("x",)
    assert PointMatrix.prepare(path, PLAIN, before=older).has_same_rows(older)


HALVES = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float16)


@pytest.mark.parametrize("in_place", [False, True])
def test_float16_is_held_as_it_is(save, monkeypatch, in_place):
    monkeypatch.setattr(cache, "IN_PLACE_BYTES", 0 if in_place else 2**30)
    points = PointMatrix.prepare(save(HALVES), PLAIN)
    assert (points.dtype, bool(points.file.in_place)) == ("float16", in_place)
    assert points.open(cache.folder()).tobytes() == HALVES.tobytes()
    assert PointMatrix.prepare(save(HALVES), PLAIN, before=points).dtype == "float16"


def test_float16_lists_in_parquet_are_held_as_they_are(tmp_path):
    table = pa.table({"v": pa.FixedSizeListArray.from_arrays(pa.array(HALVES.ravel()), 3)})
    pq.write_table(table, tmp_path / "a.parquet")
    points = PointMatrix.prepare(tmp_path / "a.parquet", PLAIN)
    assert points.open(cache.folder()).tobytes() == HALVES.tobytes()


@pytest.mark.parametrize(
    ("options", "more", "dtype"),
    [
        (PLAIN, {"missing": "drop"}, "float16"),
        (PLAIN, {"missing": "fill"}, "float32"),
        (STANDARD, {"missing": "drop"}, "float32"),
        (PLAIN, {"missing": "drop", "unit_length": True}, "float32"),
    ],
)
def test_float16_is_prepared_to_the_values_of_its_float32_copy(save, options, more, dtype):
    halves = np.vstack([HALVES, np.float16([1, np.nan, 2])])
    half, single = (
        PointMatrix.prepare(save(each), options, **more).open(cache.folder())
        for each in (halves, halves.astype(np.float32))
    )
    assert half.dtype == dtype and half.astype(np.float32).tobytes() == single.tobytes()


def test_an_infinite_float16_is_refused(save):
    with pytest.raises(InputError, match="row 1, column 2: the value is infinite"):
        PointMatrix.prepare(save(np.float16([[1, np.inf]])), PLAIN, missing="fill")


def test_a_float32_shard_after_float16_ones_is_not_rounded(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    shards = [HALVES, np.float32([[0.1, 1e9, 3]]), HALVES]
    for number, shard in enumerate(shards):
        np.save(folder / f"{number}.npy", shard)
    points = PointMatrix.prepare(folder, PLAIN)
    assert points.open(cache.folder()).tobytes() == np.vstack(shards).tobytes()


def test_a_run_that_holds_a_float32_copy_of_float16_finds_its_points_unchanged(save, monkeypatch):
    before = PointMatrix.prepare(save(HALVES.astype(np.float32)), PLAIN)
    monkeypatch.setattr(cache, "IN_PLACE_BYTES", 0)
    assert PointMatrix.prepare(save(HALVES), PLAIN, before=before).has_same_rows(before)
