"""The guard on real scripts. Its rule is tested in tests/engine/training/."""

import re

import pytest

from gputui.engine import client
from gputui.engine.errors import InputError
from gputui.engine.events import Decision, Notice
from gputui.engine.runs.away_summary import AwaySummary
from gputui.engine.runs.history import History
from support.marks import slow
from support.runs import events, reaches
from support.scripts import BARE_PYTHON, needs_frameworks, output, python, start
from support.training_scripts import on_a_card
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

GUARDED = {"guard.policy": "rollback"}
GPT = ["--steps", 500, "--layers", 2, "--width", 64, "--eval-every", 500]
HEALTHY = [
    *("gan", "rate_restarts", "tiny_batches", "new_data_set", "loss_near_zero"),
    *("one_cycle", "batch_norm", "outliers", "curriculum", "policy_gradient"),
]
CARD = pytest.param("card", marks=pytest.mark.gpu)

PRINTS_A_SPIKE = """
import os, time
for step in range(1, 61):
    print(f"step {step}: loss {2 + step % 3 / 100 if step < 30 else 9 if step < 50 else 'nan'}")
while not os.path.exists("go"):
    time.sleep(0.01)
"""


@pytest.fixture
def devices(request, monkeypatch, users_cards):
    if request.param == "card":
        return on_a_card(monkeypatch, users_cards)
    return client.Request(cpu=True)


def notices(run):
    return [event.text for event in events(run, Notice) if "guard" in event.text.split(" /")[0]]


def history_of(run):
    history = History()
    for event in events(run):
        history.add(event)
    return history


def last_figure(run, name):
    return float(re.findall(rf"{name} (\S+)", output(run))[-1])


async def finished(command, folder, settings, devices=None):
    run = await start(command, folder, settings, devices=devices)
    await reaches(run, "done")
    return run


@needs_frameworks
@pytest.mark.parametrize("devices", ["cpu", CARD], indirect=True)
async def test_it_rolls_back_then_lowers_the_rate_then_pauses(devices, tmp_path):
    (tmp_path / "bad-data").touch()
    run = await start(python("unlucky_loop.py"), tmp_path, GUARDED, devices=devices)

    paused = await reaches(run, "paused")

    assert "non-finite loss" in paused.reason and "Lower script.lr_scale" in paused.reason
    corrupted, *non_finite = ledger = events(run, Decision)
    assert {(row.accepted, row.metric) for row in ledger} == {(False, "guard")}
    assert re.search(r"at step 45, after the weights moved .*: rolled back to", corrupted.reason)
    assert non_finite[0].reason.startswith("non-finite loss at step 300: rolled back to step 2")
    assert [row.lr for row in ledger] == [0.01, 0.01, 0.005, 0.0025, 0.0025]
    assert "and paused" in ledger[-1].reason
    (cost,) = notices(run)
    assert re.match(r"the guard keeps 2 copies .* in 1\.\d KiB of memory", cost)

    (tmp_path / "bad-data").unlink()
    await run.set({"script.lr_scale": 1})
    await run.resume()
    done = await reaches(run, "done")

    assert (done.lr, events(run, Decision)) == (0.01, ledger)
    assert last_figure(run, "result") < 0.02  # which needs sound running means, too

    history = history_of(run)
    away = AwaySummary.since(history, 0)
    assert (history.decisions, history.rounds, away.decisions) == (ledger, [], [])
    kinds = [milestone.kind for milestone in away.milestones]
    assert (kinds.count("guard"), kinds.count("rejection")) == (5, 0)


async def test_printed_losses_get_warnings_and_rollback_is_refused(tmp_path):
    run = await start([*BARE_PYTHON, "-c", PRINTS_A_SPIKE], tmp_path)
    await until(lambda: len(notices(run)) == 2, "the warnings")
    with pytest.raises(InputError, match="the guard cannot roll back: no optimiser step"):
        await run.set(GUARDED)
    (tmp_path / "go").touch()
    await reaches(run, "done")

    assert notices(run) == [
        "guard: the loss rose from 2.01 to 9 at step 30",
        "guard: non-finite loss at step 50",
    ]
    _, last = AwaySummary.since(history_of(run), 0).milestones
    assert (last.kind, last.text) == ("warning", "non-finite loss at step 50")


async def test_a_rollback_that_never_could_apply_is_reported_at_the_end(tmp_path):
    run = await finished(["true"], tmp_path, GUARDED)
    (notice,) = notices(run)
    assert notice.startswith("guard.policy=rollback had no effect: no optimiser step")


@needs_frameworks
@pytest.mark.soak
async def test_it_can_be_turned_on_while_a_script_runs(tmp_path):
    for name in ("wait", "bad-data"):
        (tmp_path / name).touch()
    run = await start(python("unlucky_loop.py"), tmp_path)
    await until(lambda: notices(run), "the warning")
    await run.set(GUARDED)
    (tmp_path / "wait").unlink()
    await reaches(run, "paused")
    await run.set({"guard.policy": "warn"})
    (tmp_path / "bad-data").unlink()
    await run.resume()
    await reaches(run, "done")

    assert re.match(r"guard: the loss rose from \S+ to \S+ at step 45", notices(run)[0])
    assert "non-finite loss at step 300" in events(run, Decision)[0].reason
    assert last_figure(run, "result") < 1


@needs_frameworks
@pytest.mark.parametrize("devices", [*slow("cpu"), CARD], indirect=True)
@pytest.mark.parametrize("ranks", [1, 2])
async def test_three_steps_at_300_times_the_rate_cost_under_2_percent(ranks, devices, tmp_path):
    async def train(policy, *arguments):
        command = python("char_gpt.py", *GPT, *arguments, ranks=ranks)
        run = await finished(command, tmp_path, {"guard.policy": policy}, devices)
        return run, last_figure(run, "val loss")

    _, clean = await train("off")
    warned, ruined = await train("warn", "--spike-at", 200)
    guarded, saved = await train("rollback", "--spike-at", 200)

    assert not ruined < 1.2 * clean and saved < 1.02 * clean
    assert 1 <= len(notices(warned)) <= 2 and not events(warned, Decision)
    (rollback,) = events(guarded, Decision)
    assert "at step 200, after the learning rate rose" in rollback.reason
    assert len({(tmp_path / f"weights.{rank}.bin").read_bytes() for rank in range(ranks)}) == 1


@needs_frameworks
@pytest.mark.parametrize("devices", [*slow("cpu"), CARD], indirect=True)
@pytest.mark.parametrize("kind", HEALTHY)
async def test_a_healthy_run_has_no_rollback(kind, devices, tmp_path):
    run = await finished(python("small_models.py", kind), tmp_path, GUARDED, devices)
    cost, *warnings = notices(run)
    assert cost.startswith("the guard keeps 2 copies") and len(warnings) <= 3
    assert ((await run.status()).step, events(run, Decision)) == (600, [])
