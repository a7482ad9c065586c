"""Sweeps of users' own scripts."""

import pytest

from gputui.engine import client
from gputui.engine.events import Started
from support import scripts
from support.runs import events
from support.sweeps import finished

pytestmark = [pytest.mark.usefixtures("home"), pytest.mark.soak]

PRINTS = """\
import os, sys, time
x = float(sys.argv[1])
print("given", sys.argv[2:], os.environ.get("FLAVOUR"))
if x < 0 or os.path.exists("broken"):
    raise SystemExit(f"cannot use {x}")
for epoch in range(1, 7):
    print(f"epoch {epoch} val loss {x / epoch} val acc {epoch / (9 + x)}", flush=True)
    while x > 5 and epoch == 3:  # this never ends unless it is stopped
        time.sleep(0.01)
"""

RESUMES = """\
import sys, time, gputui_script
x, state = float(sys.argv[1]), {"sum": 0}
def save(folder): (folder / "sum").write_text(str(state["sum"]))
def load(folder): state["sum"] = int((folder / "sum").read_text())
for step in range(gputui_script.checkpoints(save, load), 90):
    state["sum"] += step
    time.sleep(0.05)
    if step % 10 == 9:
        gputui_script.validation(x / step)
    gputui_script.step(loss=x)
print("sum", state["sum"])
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    async def start(source, over, *words, settings=None, **options):
        (tmp_path / "train.py").write_text(source)
        monkeypatch.chdir(tmp_path)
        command = {"script.command": [*scripts.BARE_PYTHON, "train.py", "{x}", *words]}
        settings = command | (settings or {})
        return await client.sweep("s", over, command="run", settings=settings, **options)

    return start


async def test_a_script_that_cannot_resume_is_stopped_early_and_a_failure_is_recorded(start):
    over = {"x": "1.0,-1,7", "word": "a b;$(id)"}
    sweep = await start(PRINTS, over, "--as={word}", "{trial}", settings={"sweep.metric": "acc"})
    status = await finished(sweep)
    assert [trial.state for trial in status.trials] == ["done", "failed", "stopped"]
    assert "cannot use -1" in status.trials[1].reason and status.trials[2].pruned
    assert (status.best, status.maximise, status.best_trial.value) == ("s-01", True, 0.6)
    assert "['--as=a b;$(id)', 's-01']" in scripts.output((await sweep.runs())[0])


async def test_a_sweep_whose_trials_all_fail_alike_ends_and_can_be_resumed_once_mended(
    start, tmp_path, monkeypatch
):
    (tmp_path / "broken").touch()
    monkeypatch.setenv("FLAVOUR", "first")
    sweep = await start(PRINTS, {"x": "0.1..1.0"}, trials=7)
    status = await finished(sweep, "failed")
    assert status.reason.startswith("5 trials failed alike") and len(status.trials) == 5
    (tmp_path / "broken").unlink()
    monkeypatch.setenv("FLAVOUR", "second")
    monkeypatch.chdir("/")
    await sweep.resume()
    assert not any(trial.has_failed for trial in (await finished(sweep)).trials)
    assert "[] first" in scripts.output((await sweep.runs())[-1])


async def test_a_script_that_can_resume_is_stopped_and_later_promoted(start):
    sweep = await start(RESUMES, {"x": "3,1,2,4,5,6"})
    status = await finished(sweep)
    assert [trial.state for trial in status.trials] == ["done"] * 3 + ["stopped"] * 3
    for run in (await sweep.runs())[1:3]:
        assert len(events(run, Started)) == 2
        assert f"sum {sum(range(90))}" in scripts.output(run)


async def test_a_script_with_no_validation_is_judged_by_its_training_loss(start):
    sweep = await start("import sys; print('loss', sys.argv[1])", {"x": "3,1,2"})
    status = await finished(sweep)
    assert (status.objective, status.best, status.best_trial.value) == ("train_loss", "s-02", 1)


async def test_a_report_shows_a_placeholder_that_is_named_like_a_config_key(start, tmp_path):
    sweep = await start(PRINTS, {"x": "1", "optimizer.lr": "0.5,0.25"}, "{optimizer.lr}")
    await finished(sweep)
    comparison = await client.report(sweep.name, tmp_path / "r.csv")
    rows = {row.title: sorted(row.texts) for row in comparison.settings}
    assert rows == {"optimizer.lr": ["0.25", "0.5"]}
