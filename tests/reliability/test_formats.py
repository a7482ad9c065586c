"""Run folders of every format so far, as git gives them back: with no modes or empty folders."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.events import Command, Decision, Ended, Notice, Started
from gputui.engine.runs.checkpoints import FORMAT
from gputui.engine.runs.folder import RunFolder
from support.marks import slow
from support.runs import events
from support.waiting import DEADLINE

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = {
    f"{path.parent.name}/{name}": facts
    for path in sorted(FIXTURES.glob("format-*/expected.json"))
    for name, facts in json.loads(path.read_text()).items()
}
TRAINED = [fixture for fixture, facts in EXPECTED.items() if facts["task"] != "kmeans"]
CLUSTERED = [fixture for fixture in EXPECTED if fixture not in TRAINED]
RACING = [fixture for fixture in TRAINED if fixture.endswith("downpour")]  # learners keep no order
IN_ORDER = [fixture for fixture in TRAINED if fixture not in RACING]


def quick_if_old(fixtures):
    """Every other test that starts a worker uses the present format, so its runs can wait."""
    return [slow(f)[0] if f.startswith(f"format-{FORMAT}/") else f for f in fixtures]


async def copied(fixture, home):
    """In a home that has no cache, on another host, and with the run's inputs gone."""
    target = home / "runs" / "copy"
    for path in filter(Path.is_file, (FIXTURES / fixture).rglob("*")):
        own = target / path.relative_to(FIXTURES / fixture)
        own.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, own)
    return await client.open_run("copy")


def test_the_present_format_has_a_run_of_each_kind():
    kinds = {facts["task"] for name, facts in EXPECTED.items() if f"format-{FORMAT}/" in name}
    assert kinds == {"lm", "translation", "frames", "kmeans"}, "run tests/fixtures/make.py"


@pytest.mark.parametrize("fixture", EXPECTED)
async def test_an_old_run_opens_and_exports_its_weights_and_metrics(fixture, home, tmp_path):
    run, facts = await copied(fixture, home), EXPECTED[fixture]
    (status,) = await client.list_runs()
    assert (status.state, status.task, status.step) == ("stopped", facts["task"], facts["step"])
    assert (await run.history()).steps[-1] == facts["step"]
    # A reader skips what it cannot read, which would hide a change to an event or a manifest.
    folder = RunFolder(run.folder)
    assert len(events(run)) == folder.journal.read_bytes().count(b"\n")
    assert len([c.load() for c in folder.checkpoints.readable()]) == len(folder.checkpoints.paths())
    assert len(folder.inbox.pending()) == len(list(run.folder.glob("inbox/*")))
    assert await run.edits() == client.Edits([], "")

    await run.export_weights(tmp_path / "w.npz", "latest")
    with np.load(tmp_path / "w.npz") as weights:
        digests = {name: hashlib.sha256(weights[name]).hexdigest()[:16] for name in weights}
    assert digests == facts["weights"]
    await run.export_metrics(tmp_path / "m.csv")
    rows = csv.DictReader((tmp_path / "m.csv").read_text().splitlines())
    rounds = [[int(r["step"]), float(r["valid_loss"])] for r in rows if r["event"] == "decision"]
    assert rounds == [found for found in facts["rounds"] if found[0] <= facts["step"]]


async def goes_on_as_under_its_own_release(run, facts, tolerance):
    origin = json.loads((run.folder / "run.json").read_text())
    before, waiting = len(events(run)), len(list(run.folder.glob("inbox/*")))
    await run.resume()
    status = await run.wait(DEADLINE)
    assert status.state == "done", status.reason
    assert json.loads((run.folder / "run.json").read_text()) == origin | {"format": FORMAT}
    first, *since, last = events(run)[before:]
    assert (type(first), first.step, type(last)) == (Started, facts["step"], Ended)
    assert [event.text for event in since if isinstance(event, Notice)] == []
    assert [event.ok for event in since if isinstance(event, Command)] == [True] * waiting
    rounds = [[event.step, event.valid_loss] for event in events(run, Decision)]
    np.testing.assert_allclose(rounds, facts["rounds"], rtol=tolerance)


@pytest.mark.parametrize("fixture", quick_if_old(CLUSTERED))
async def test_an_old_clustering_resumes(fixture, home, tmp_path):
    run = await copied(fixture, home)
    await goes_on_as_under_its_own_release(run, EXPECTED[fixture], 1e-6)
    await run.export_centroids(tmp_path / "c.csv")
    assert (tmp_path / "c.csv").read_text().startswith("east,north\n")


@pytest.mark.parametrize("fixture", quick_if_old(CLUSTERED))
async def test_an_old_clustering_assigns_new_rows(fixture, home, tmp_path):
    run = await copied(fixture, home)
    await run.export_centroids(tmp_path / "c.npy")
    east, north = np.load(tmp_path / "c.npy")[4]
    (tmp_path / "new.csv").write_text(f"north,east\n{north + 0.25},{east}\n")
    await run.predict(tmp_path / "new.csv", tmp_path / "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["cluster"], float(row["distance"])) == ("4", pytest.approx(0.25))


async def test_an_old_run_keeps_its_format_until_something_is_saved_in_it(home, tmp_path):
    run = await copied("format-1/language", home)
    await run.export_weights(tmp_path / "w.npz")
    assert json.loads((run.folder / "run.json").read_text())["format"] == 1
    await run.rollback("step:8")
    assert json.loads((run.folder / "run.json").read_text())["format"] == FORMAT


async def test_a_copy_from_before_the_first_checkpoint_takes_commands_and_starts(home):
    run = await copied("format-1/kmeans", home)
    shutil.rmtree(run.folder / "checkpoints")
    await run.set({"kmeans.refine": False})
    await run.resume()
    status = await run.wait(DEADLINE)
    assert status.state == "done" and status.reason.startswith("converged"), status.reason


@pytest.mark.parametrize("fixture", quick_if_old(IN_ORDER) + slow(*RACING))
async def test_an_old_training_resumes(fixture, home):
    tolerance = 0.02 if fixture in RACING else 1e-4
    await goes_on_as_under_its_own_release(
        await copied(fixture, home), EXPECTED[fixture], tolerance
    )


@pytest.mark.parametrize("fixture", [f if f == "format-1/frames" else slow(f)[0] for f in TRAINED])
async def test_an_old_training_exports_its_model(fixture, home, tmp_path):
    await (await copied(fixture, home)).export_model(tmp_path / "model")
    assert (tmp_path / "model" / "model.keras").is_file()
