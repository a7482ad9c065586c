"""Whole runs of ordinary PyTorch scripts, on one rank and under torchrun."""

import json
import re
from dataclasses import replace
from statistics import mean

import pytest

from gputui.engine.devices import processes
from gputui.engine.events import Notice, Started, Step
from support.runs import events, reaches
from support.scripts import FRAMEWORKS_PYTHON, needs_frameworks, output, python, run_alone, start
from support.training_scripts import on_a_card
from support.waiting import until

pytestmark = needs_frameworks
soak = pytest.mark.soak


@pytest.fixture(params=["cpu", pytest.param("card", marks=pytest.mark.gpu)])
def devices(request, monkeypatch, users_cards):
    return None if request.param == "cpu" else on_a_card(monkeypatch, users_cards)


def printed(text):
    """The loss, rate and gradient norm that char_gpt.py printed last for each step."""
    found = re.findall(r"step (\d+): loss (\S+), lr (\S+), norm (\S+)", text)
    return {int(step): [float(figure) for figure in figures] for step, *figures in found}


def assert_charted(steps, own, after=0):
    """Each `step` event must summarise the script's own steps since the event before."""
    for event in steps:
        losses, rates, _ = zip(*(own[n] for n in range(after + 1, event.step + 1)), strict=True)
        assert event.towers[0].loss == pytest.approx(mean(losses), abs=1e-5)
        assert event.lr == pytest.approx(rates[-1], rel=1e-5)
        after = event.step
    assert after == max(own)


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=soak)])
async def test_a_script_ends_with_the_same_bits_as_it_does_alone(home, tmp_path, devices, ranks):
    command = python("char_gpt.py", "--steps", 30, "--scaler", ranks=ranks)
    run = await start(command, tmp_path, {"guard.policy": "rollback"}, devices=devices)
    own = printed(run_alone([*command, "--out", "alone"], tmp_path))
    status = await run.wait()

    assert (status.state, status.step, status.framework) == ("done", 30, "PyTorch")
    expected = (tmp_path / "alone.0.bin").read_bytes()
    assert {(tmp_path / f"weights.{n}.bin").read_bytes() for n in range(ranks)} == {expected}
    assert_charted(events(run, Step), own)


@soak
async def test_curves_stay_right_after_a_resume_from_an_earlier_checkpoint(home, tmp_path, devices):
    command = python("char_gpt.py", "--steps", 50, "--save-every", 30)
    crashing = ["sh", "-c", '"$@" && test -e resumed', "-", *command]
    run = await start(crashing, tmp_path, {"script.resume_args": "--resume"}, devices=devices)
    failed = await run.wait()
    (tmp_path / "resumed").touch()
    await run.resume(devices=devices)
    done = await run.wait()

    assert (failed.state, failed.step, done.state, done.step) == ("failed", 50, "done", 50)
    journal = events(run, Step | Started)
    rewind = max(n for n, event in enumerate(journal) if isinstance(event, Started))
    assert (journal[rewind].step, journal[rewind].rewind) == (30, True)
    assert_charted(journal[rewind + 1 :], printed(output(run)), after=30)


@soak
async def test_two_ranks_pause_and_change_their_rate_at_the_same_step(home, tmp_path):
    run = await start(python("ddp_regression.py", ranks=2), tmp_path)
    await reaches(run, step=10)
    await run.pause()

    async def held():
        status = await run.status()
        return status.phase == "paused" and status

    paused = await until(held, "both ranks to be held")
    await run.set({"script.lr_scale": 0.5})
    still = await run.status()
    await run.resume()
    await reaches(run, step=paused.step + 10)
    (tmp_path / "enough").touch()
    done = await run.wait()

    first, second = (json.loads((tmp_path / f"rank{n}.json").read_text()) for n in range(2))
    assert (still.step, done.state) == (paused.step, "done")
    assert first == second
    assert first["rates"] == [1] * paused.step + [0.5] * (done.step - paused.step)
    quick, slow = zip(*(event.towers for event in events(run, Step)), strict=True)
    assert all(one.loss < 10 < other.loss for one, other in zip(quick, slow, strict=True))
    assert mean(tower.busy for tower in quick) < 0.8 * mean(tower.busy for tower in slow)


@pytest.mark.gpu
async def test_a_script_over_its_memory_is_flagged_unless_the_driver_hides_that(
    home, tmp_path, monkeypatch, users_cards
):
    request = replace(on_a_card(monkeypatch, users_cards), memory=2**30)
    code = "import time, torch; kept = torch.ones(2**29, device='cuda'); time.sleep(600)"
    run = await start([FRAMEWORKS_PYTHON, "-c", code], tmp_path, devices=request)
    expected = "over its --memory" + ("|cannot be checked" if processes.in_container() else "")
    await until(lambda: any(re.search(expected, notice.text) for notice in events(run, Notice)))
    assert (await run.status()).state == "running"
