import os

import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.jobs import Progress, SaveRequest, Snapshot
from gputui.engine.runs.checkpoints import CheckpointStore
from support.specs import make_spec


@pytest.fixture
def store(tmp_path):
    return CheckpointStore(tmp_path)


@pytest.fixture
def save(store, corpus):
    spec, best = make_spec(corpus), None

    def save(step, request=None, best_loss=1.0):
        nonlocal best
        snapshot = Snapshot({"w": np.full(3, step), "count": np.array(step)}, {"step": step})
        progress = Progress(step=step, best_loss=best_loss)
        saved = store.save(request or SaveRequest(), snapshot, progress, spec, best=best)
        best = saved.manifest.best
        return saved

    return save


def step_of(store, wanted, tell=pytest.fail):
    checkpoint, snapshot = store.load(wanted, tell)
    assert snapshot.arrays["count"].shape == ()
    assert snapshot.arrays["w"][0] == snapshot.state["step"] == checkpoint.step
    return checkpoint.step


def test_checkpoints_are_found_by_role_step_epoch_and_name(store, save):
    save(10, SaveRequest("accepted", best=True, epoch=1))
    save(15)
    rejected = save(20, SaveRequest("rejected", "round2"))
    assert rejected.name == "000003_step20_round2.rejected"
    wanted = ["best", "latest", "step:15", "epoch:1", rejected.name]
    assert [step_of(store, name) for name in wanted] == [10, 15, 15, 10, 20]
    with pytest.raises(InputError, match="kept are latest, best, step:15, step:10, epoch:1"):
        store.load("step:20", print)


def test_best_means_latest_where_nothing_was_validated(store, save):
    save(0, SaveRequest("accepted", best=True), best_loss=None)
    save(5, best_loss=None)
    assert step_of(store, "best") == 5


def test_a_file_cut_short_falls_back_to_the_checkpoint_before(store, save):
    save(1)
    os.truncate(save(2).path / "arrays.safetensors", 20)
    told = []
    assert step_of(store, "latest", told.append) == 1
    assert told == ["checkpoint 000002_step2 is damaged"]


def test_a_changed_manifest_is_not_believed(store, save):
    save(1)
    manifest = save(2).path / "manifest.json"
    manifest.write_bytes(manifest.read_bytes().replace(b'"step":2', b'"step":7'))
    assert step_of(store, "latest", print) == 1


def test_pruning_keeps_the_newest_few_of_each_kind_and_always_the_best(store, save, tmp_path):
    save(0, SaveRequest("accepted", best=True))
    for step in range(1, 6):
        save(step, SaveRequest("accepted"))
        save(step, SaveRequest("rejected"))
        save(step, SaveRequest(epoch=1 if step == 1 else None))
    (tmp_path / ".left.part").mkdir()
    store.prune(keep=2)
    kept = sorted((c.manifest.kind, c.step) for c in store.readable())
    assert kept == [
        *[("accepted", step) for step in (0, 4, 5)],
        *[("plain", step) for step in (1, 4, 5)],
        *[("rejected", step) for step in (4, 5)],
    ]
    assert len(list(tmp_path.iterdir())) == len(kept)
