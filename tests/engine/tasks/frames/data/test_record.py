import os
import shutil
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet, StoredFrames


def counting(count):
    return {"x": np.arange(count), "y": np.arange(count) % 3 + 1}


def held_out(loaded):
    return {
        int(x) for batch in loaded.opened.validation(loaded.config) for x in batch.features[:, 0]
    }


@pytest.mark.parametrize(("count", "expected"), [(2, 1), (200, 20), (300_000, 10_000)])
def test_a_tenth_is_held_out_up_to_ten_thousand_frames(load, npz, count, expected):
    data = load(npz(**counting(count)), valid_fraction=None).data
    assert abs(count - data.frames - expected) <= expected / 200


def test_nothing_is_held_out_beside_a_validation_file_or_at_0(load, npz):
    path = npz(**counting(20))
    assert load(path, valid_fraction=None, data_valid=path).data.frames == 20
    loaded = load(path, valid_fraction=0)
    assert (loaded.opened.validation(loaded.config), loaded.data.validation_key) == (None, "")


def test_a_lone_sequence_cannot_be_split(load, npz):
    path = npz(**counting(9), lengths=[9])
    assert load(path, valid_fraction=None).data.fraction == 0
    with pytest.raises(InputError, match="only one sequence"):
        load(path, valid_fraction=0.2)


def test_the_seed_chooses_what_is_held_out(load, npz):
    path = npz(**counting(100))
    one, other = (load(path, valid_fraction=0.2, seed=seed) for seed in (1, 2))
    assert held_out(one) != held_out(other)
    assert one.data.validation_key != other.data.validation_key


def test_unchanged_files_reread_as_the_same_record_even_without_the_cache(load, npz):
    loaded = load(npz(**counting(100)), valid_fraction=None)
    sized = keys.build(FramesRunConfig, keys.flatten(loaded.config) | {"frames.kind": "classes"})
    data = msgspec.json.decode(msgspec.json.encode(loaded.data), type=FrameSet)
    assert data.reread(sized) == loaded.data
    shutil.rmtree(cache.folder())
    assert data.reread(sized) == loaded.data


def test_added_rows_move_no_held_out_row_into_training(load, npz):
    loaded = load(npz(**counting(100)), valid_fraction=0.2)
    before = held_out(loaded)
    npz(**counting(200))
    again = loaded._replace(data=loaded.data.reread(loaded.config))
    assert {row for row in held_out(again) if row < 100} == before
    assert again.data.training_key(loaded.config) != loaded.data.training_key(loaded.config)


def test_rereading_refuses_a_new_class(load, npz):
    loaded = load(npz(**counting(9)))
    npz(x=[1, 2], y=[1, 7])
    with pytest.raises(InputError, match="row 2: '7' is not one of the run's classes"):
        loaded.data.reread(loaded.config)


def test_a_table_from_a_pipe_is_kept_when_rereading(load):
    reading, writing = os.pipe()
    os.write(writing, b"x,y\n1,a\n2,b\n")
    os.close(writing)
    loaded = load(f"/dev/fd/{reading}")
    os.close(reading)
    assert loaded.data.reread(loaded.config) == loaded.data


def test_the_run_folder_has_the_frames_once_the_cache_is_gone(load, npz, tmp_path):
    path = npz(**counting(10))
    data, config = load(path, valid_fraction=0.2, **{"data_sets.test": path})
    for stored in data.stored:
        cache.locate(stored, tmp_path)
    shutil.rmtree(cache.folder())
    assert len(data.open(tmp_path).sets(config)["test"][0].weights) == 10


def test_other_frames_are_scored_under_the_runs_classes(load, npz, write):
    data, config = load(npz(**counting(9)))
    extra = data.prepare_eval_frames([write("x.npy", [5, 6]), write("y.npy", [3, 2])], config)
    sent = msgspec.json.decode(msgspec.json.encode(extra), type=StoredFrames)
    assert data.eval_plan(sent, config)[0].labels.tolist() == [2, 1]


def test_moments_are_by_feature_for_flat_frames_and_never_scale_by_0(load, npz):
    moments = load(npz(x=[[1, 7], [5, 7]], y=[0.5, 6.5])).opened.moments()
    assert [part.tolist() for part in moments] == [[3, 7], [2, 1], [3.5], [3]]
    assert {part.dtype for part in moments} == {np.dtype(np.float32)}


def test_moments_are_one_number_for_images_and_leave_classes_alone(load, npz):
    moments = load(npz(x=[[[0, 4]], [[4, 0]]], y=[0, 1])).opened.moments()
    assert [part.tolist() for part in moments] == [2, 2, [0, 0], [1, 1]]


def test_more_towers_than_rows_are_refused(load, npz):
    data, config = load(npz(**counting(9)), train_batch_size=2)
    with pytest.raises(InputError, match="3 towers cannot share a batch of 2"):
        data.check(config, 3)


def test_reading_arrays_loads_neither_tensorflow_nor_arrow():
    code = (
        "import sys, gputui.engine.tasks.frames.spec; "
        "assert not {'tensorflow', 'keras', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
