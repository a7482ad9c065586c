"""A run folder, or a file of weights, that someone else made and may have tampered with."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from gputui.engine import client, tasks
from gputui.engine.errors import InputError
from gputui.engine.io import cache, user_code
from gputui.engine.runs.folder import RunFolder
from gputui.engine.training.init_from import read_initial_weights

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"

pytestmark = pytest.mark.usefixtures("home")


def tampered(fixture, target, change=lambda spec: None):
    """A copy in which every setup has been changed, and sealed again."""
    shutil.copytree(FIXTURES / fixture, target)
    origin = json.loads((target / "run.json").read_text())
    change(origin["setup"])
    (target / "run.json").write_text(json.dumps(origin))
    for path in target.glob("checkpoints/*/manifest.json"):
        manifest = json.loads(path.read_text())["manifest"]
        change(manifest["setup"])
        body = json.dumps(manifest)
        seal = hashlib.sha256(body.encode()).hexdigest()
        path.write_text(f'{{"sha256": "{seal}", "manifest": {body}}}')
    return target


async def test_viewing_and_exporting_arrays_run_none_of_its_code_and_write_nothing(tmp_path):
    mark = tmp_path / "ran"

    def plant(spec):
        spec["code"] = dict.fromkeys(spec["code"], f"open({str(mark)!r}, 'w')\nbuild = 0")
        spec["config"]["end"]["command"] = f"touch {mark}"

    folder = tampered("frames", tmp_path / "given", plant)
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    run = await client.open_run(folder)
    assert (await run.config()).end.command == f"touch {mark}"
    view = await anext(run.watch())
    assert (await run.worst_batch(view.status.step)).excerpts
    await run.edits()
    await run.export_weights(tmp_path / "w.npz")
    await run.export_metrics(tmp_path / "m.csv")
    assert not mark.exists()
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


class Payload:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return os.mkdir, (str(self.mark),)


def test_first_weights_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "w.npz", kernel=np.array([Payload(tmp_path / "ran")]))
    with pytest.raises(InputError, match="not a file of named weights"):
        read_initial_weights({"model.init_from": str(tmp_path / "w.npz")}, tasks.get("lm"))
    assert not (tmp_path / "ran").exists()


def test_a_digest_cannot_be_a_path(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CHECKED_BYTES", 0)  # as for a large file

    def redirect(spec):
        spec["data"]["train"]["digest"] = "../../planted"

    folder = tampered("downpour", tmp_path / "a" / "given", redirect)
    shutil.copy(next(folder.glob("data/*")), tmp_path / "a" / "planted.bytes")
    with pytest.raises(InputError):
        given = RunFolder.find(folder)
        given.restore_to_cache(given.spec().data)  # as a fork does
    assert not (tmp_path / "planted.bytes").exists()


@pytest.mark.parametrize("fixture", ["frames", "kmeans"])
def test_data_cannot_be_mapped_as_python_objects(tmp_path, fixture):
    """NumPy would take the file's bytes for pointers."""

    def retype(spec):
        data = spec["data"]
        (data.get("points") or data["train"]["features"])["dtype"] = "O"

    with pytest.raises(InputError, match="damaged, or not a run's.*dtype"):
        RunFolder.find(tampered(fixture, tmp_path / "given", retype)).spec()


def test_copies_of_its_code_stay_in_their_folder(tmp_path):
    """A fork writes them, and so does `export --model`."""
    target = tmp_path / "run" / "source"
    user_code.write({"/lab/net.py": "", "/lab/../../.profile": "planted"}, target)
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) == 2 and all(target in path.parents for path in written)


def test_a_device_cannot_name_a_file(tmp_path):
    folder = tampered("kmeans", tmp_path / "given")
    (folder / "devices.json").write_text('[{"kind": "gpu", "index": 0, "uuid": "../../x"}]')
    assert RunFolder.find(folder).devices() == []


@pytest.mark.parametrize("name", ["events.jsonl", "worker.log", "lock"])
async def test_nothing_is_written_through_a_link(tmp_path, name):
    folder, own = tampered("kmeans", tmp_path / "given"), tmp_path / "own"
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(own)
    with pytest.raises(InputError, match=f"{name} is a link"):
        await (await client.open_run(folder)).resume()
    assert not own.exists()
