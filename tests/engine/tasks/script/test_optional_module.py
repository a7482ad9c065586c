"""The optional module, as a copy beside a script: what it reports, and how it saves and resumes."""

import asyncio
import shutil
from pathlib import Path

import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.events import Logged, Notice, Step
from gputui.engine.tasks.script.environment import AGENT_PATH
from support.command import gputui
from support.runs import events, reaches
from support.scripts import (
    BARE_PYTHON,
    SCRIPTS,
    needs_frameworks,
    output,
    python,
    run_alone,
    start,
)
from support.waiting import until
from support.waiting_scripts import release, stop_before, waits_before

pytestmark = pytest.mark.usefixtures("home")

NUMPY_LOOP = [*BARE_PYTHON, str(SCRIPTS / "numpy_loop_with_module.py")]


def notices(run):
    return "\n".join(event.text for event in events(run, Notice))


def logged(run, name):
    return [(one.step, one.metrics[name]) for one in events(run, Logged) if name in one.metrics]


async def is_pausing(run):
    return "paus" in (await run.status()).phase


def checkpoints(run):
    paths = (run.folder / "script-checkpoints").iterdir()
    return sorted(int(path.name.split("-")[1]) for path in paths if any(path.glob("rank-?")))


async def test_a_stopped_and_resumed_loop_ends_as_it_does_alone_with_its_copy(tmp_path):
    alone = tmp_path / "alone"
    alone.mkdir()
    (alone / "gputui_script.py").write_text(gputui("run", "--print-module").stdout)
    command = [*BARE_PYTHON, shutil.copy(NUMPY_LOOP[-1], alone)]
    assert run_alone(command, alone) == ""

    run = await start([*command, "--wait", "25", "--every", "6"], tmp_path)
    stopped = await stop_before(run, tmp_path, 25)
    assert (stopped.state, stopped.step, checkpoints(run)) == ("stopped", 26, [24, 26])
    await run.resume()
    done = await run.wait()

    assert (done.state, done.step, checkpoints(run)) == ("done", 40, [30, 36])
    assert (tmp_path / "weights.npy").read_bytes() == (alone / "weights.npy").read_bytes()
    assert logged(run, "val_seen") == [(19, 20), (39, 40)]  # they come before `step()`
    error = np.abs(np.load(alone / "weights.npy") - np.arange(4)).sum()
    assert logged(run, "val_loss")[-1] == (39, pytest.approx(error))
    assert logged(run, "parameters")[0] == (0, 4) and len(logged(run, "largest")) == 2
    assert "all_of_them is not one number" in output(run)
    steps = events(run, Step)
    assert steps[0].loss > steps[-1].loss > 0 and steps[-1].lr == 0.01


async def test_a_loop_with_no_framework_pauses_and_takes_another_rate(tmp_path):
    run = await start([*NUMPY_LOOP, "--wait", "10"], tmp_path, {"script.lr_scale": 0.5})
    await waits_before(run, 10)
    await reaches(run, step=10)
    pausing = asyncio.create_task(run.pause())
    await until(lambda: is_pausing(run))
    release(tmp_path, 10)
    await pausing
    assert (await reaches(run, "paused", step=11)).step == 11
    await run.resume({"script.lr_scale": 0.25})
    await run.wait()
    rates = [event.lr for event in events(run, Step)]
    assert (rates[0], rates[-1]) == (0.005, 0.0025)


async def test_the_rate_is_refused_where_the_script_does_not_read_its_scale(tmp_path):
    run = await start([*NUMPY_LOOP, "--wait", "5", "--fixed-rate"], tmp_path)
    await reaches(run, step=5)
    with pytest.raises(InputError, match="does not multiply its learning rate"):
        await run.set({"script.lr_scale": 0.5})
    release(tmp_path, 5)
    assert (await run.wait()).state == "done"


async def test_an_error_in_save_or_load_is_shown_and_keeps_the_last_checkpoint(tmp_path):
    run = await start([*NUMPY_LOOP, "--wait", "12", "--every", "10"], tmp_path)
    await waits_before(run, 12)
    (tmp_path / "break-save").touch()
    await stop_before(run, tmp_path, 12)
    assert "save function failed: OSError: the disk is on fire" in notices(run)
    assert 'raise OSError("the disk is on fire")' in output(run)
    assert checkpoints(run) == [10]

    (tmp_path / "break-save").rename(tmp_path / "break-load")
    await run.resume()
    failed = await run.wait()
    assert (failed.state, failed.reason) == ("failed", "KeyError: 'momentum'")

    (tmp_path / "break-load").unlink()
    await run.resume()
    assert (await run.wait()).state == "done"
    assert "goes on from the script's checkpoint of step 10" in notices(run)


@needs_frameworks
@pytest.mark.soak
@pytest.mark.parametrize(("ranks", "flags"), [(1, []), (2, []), (1, ["--no-step"])])
async def test_a_stopped_and_resumed_pytorch_loop_ends_as_an_unbroken_one(
    tmp_path, monkeypatch, ranks, flags
):
    command = python("torch_loop_with_module.py", *flags, ranks=ranks)
    alone = tmp_path / "alone"
    alone.mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(AGENT_PATH))
        run_alone(command, alone)

    run = await start([*command, "--wait", "21"], tmp_path)
    stopped = await stop_before(run, tmp_path, 21)
    total = 1200 if flags else 600
    assert stopped.state == "stopped" and 10 < stopped.step < total
    assert checkpoints(run) == [stopped.step]
    await run.resume()
    done = await run.wait()

    assert (done.state, done.step) == ("done", total)
    assert len(events(run, Step)[-1].towers) == ranks
    for name in (f"weights-{rank}.txt" for rank in range(ranks)):
        assert Path(tmp_path, name).read_text() == Path(alone, name).read_text()
    assert ("saved just after an optimiser step" in notices(run)) == bool(flags)
