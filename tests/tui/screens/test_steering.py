"""The keys that steer a run, against a real worker. The tests share it, and leave it running."""

import asyncio

import psutil
import pytest

from gputui.engine import client
from gputui.engine.config import document
from gputui.engine.events import Command, Decision
from support.runs import ENDLESS, events, reaches
from support.trainers import FOREVER
from support.waiting import DEADLINE, until


@pytest.fixture(scope="module")
def shared_run(trainer):
    devices = client.Request(towers=2)
    run = asyncio.run(trainer.start(FOREVER, name="steered", devices=devices))
    yield run
    asyncio.run(run.stop())


@pytest.fixture
async def run(shared_run):
    await shared_run.resume()
    await reaches(shared_run, "running", step=1)
    return shared_run


async def test_a_live_run_fills_the_screen(run, trainer, dashboard):
    model = trainer.choose(toy="linear", lm="mlstm")
    async with dashboard(run) as viewer:
        await viewer.sees(f"steered · {model} · mirrored × 2 loss ")
        await viewer.sees("0 CPU 0 0–3", "TowerTable")
        await viewer.sees("1 CPU 1 4–7", "TowerTable")
        # A task with no text panel has a narrower ledger.
        await viewer.sees(trainer.choose(toy="round valid best", lm="round train valid"), "Ledger")
        await viewer.stops_seeing(viewer.words("LossChart"), "LossChart")


async def test_p_pauses_and_then_resumes(run, dashboard):
    async with dashboard(run) as viewer:
        await viewer.press("p")
        paused = await reaches(run, "paused")
        await viewer.sees(f"step {paused.step:,}: paused", "Toast")
        await viewer.sees("‖ paused", "RunHeader")
        await viewer.sees("p resume", "KeyLine")
        await viewer.press("p")
        await reaches(run, "running", step=paused.step + 1)
        await viewer.sees("p pause", "KeyLine")


async def test_two_quick_presses_of_p_leave_the_run_going(run, dashboard):
    before = len(events(run, Command))
    async with dashboard(run) as viewer:
        viewer.app.simulate_key("p")
        viewer.app.simulate_key("p")
        await until(lambda: len(events(run, Command)) == before + 2, "both answers")
    assert [answer.reason for answer in events(run, Command)[before:]] == ["paused", "resumed"]


async def test_l_sets_the_learning_rate_once_a_refused_value_is_corrected(run, dashboard):
    async with dashboard(run) as viewer:
        await viewer.press("l", *"-1e-4", "enter")
        await viewer.sees("optimizer.lr must be a number from 0 up, not -0.0001", "#answer")
        await viewer.press("home", "delete", "enter")
        await viewer.sees("optimizer.lr", "Toast")
        await viewer.stops_seeing("Learning rate")
    assert (await run.config()).optimizer.lr == 1e-4


async def test_escape_leaves_the_learning_rate_alone_and_typing_presses_no_keys(run, dashboard):
    before = events(run, Command)
    async with dashboard(run) as viewer:
        await viewer.press("l", *"pq")
        await viewer.sees("pq", "Input")
        await viewer.press("escape")
        await viewer.sees("● running", "RunHeader")
    assert events(run, Command) == before


async def test_r_applies_the_edited_config(run, dashboard):
    document.update(run.folder / "config.toml", {"optimizer.clip_norm": 0.5})
    async with dashboard(run) as viewer:
        await viewer.press("r")
        await viewer.sees("optimizer.clip_norm", "Toast")
    assert (await run.config()).optimizer.clip_norm == 0.5


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """Sets what the editor does to the file, as a sed script."""
    script = tmp_path / "the edit.sed"
    monkeypatch.setenv("VISUAL", f"sed -i -f '{script}'")
    return script.write_text


async def test_e_explains_a_bad_edit_and_reloads_once_it_is_fixed(run, dashboard, editor):
    async with dashboard(run) as viewer:
        editor("s/^min_rounds = 0/min_rounds = -3/")
        await viewer.press("e")
        await viewer.sees("config.toml: gate.min_rounds must be a whole number from 0 up")
        editor("s/= -3/= 3/; s/^seed = 0/seed = 1/; s/^beta1 = 0.9/beta1 = 0.8/")
        await viewer.press("r", "e")
        await viewer.sees("fixed seed 0 → 1")
        await viewer.sees("seed cannot change")
        await viewer.sees("restart optimizer.beta1 0.9 → 0.8")
        editor("s/^seed = 1/seed = 0/; s/^beta1 = 0.8/beta1 = 0.9/")
        await viewer.press("e")
        await viewer.stops_seeing("seed")
        await viewer.sees("live gate.min_rounds 0 → 3")
        await viewer.press("r")
        await viewer.sees("reload: gate.min_rounds = 3", "Toast")
    assert (await run.config()).gate.min_rounds == 3


async def test_edits_are_kept_for_later_or_discarded(run, dashboard, editor, monkeypatch):
    path = run.folder / "config.toml"
    before = path.read_text()
    async with dashboard(run) as viewer:
        editor("s/^max_rounds = 0/max_rounds = 70/")
        await viewer.press("e")
        await viewer.sees("gate.max_rounds 0 → 70")
        await viewer.press("escape")
        assert "max_rounds = 70" in path.read_text()
        editor("$a [half")
        await viewer.press("e")
        await viewer.sees("not valid TOML")
        await viewer.press("d")
        await viewer.sees("discarded", "Toast")
        assert path.read_text() == before
        monkeypatch.setenv("VISUAL", "no-such-editor")
        await viewer.press("e")
        await viewer.sees("cannot run the editor 'no-such-editor'")


@pytest.mark.soak
async def test_a_is_answered_by_one_low_priority_process_that_ends_with_the_dashboard(
    corpus, home, dashboard
):
    def query_processes():
        children = psutil.Process().children()
        return [
            c for c in children if c.status() != "zombie" and c.cmdline()[-1].endswith(".query")
        ]

    run = await client.train(corpus, settings=ENDLESS)
    await reaches(run, "running", step=1)
    first = (await run.pause()).step
    async with dashboard(run) as viewer:
        await viewer.sees("paused", "RunHeader")
        await viewer.press("a", *"[/b] q", "enter")
        await viewer.sees(f"answered by step {first:,}, the latest", deadline=DEADLINE)
        (process,) = query_processes()
        assert process.nice() > psutil.Process().nice()
        await run.resume()
        await reaches(run, step=first + 1)
        second = (await run.pause()).step
        await viewer.press("escape", "a", "down", "right", "left", "enter")
        await viewer.sees(f"answered by step {second:,}, the latest")
        assert query_processes() == [process]
    assert not query_processes()


async def test_a_round_of_the_ledger_is_accepted_anyway_or_rolled_back_to(run, dashboard):
    await run.set({"optimizer.lr": 8.0, "valid.every": 5})
    while True:  # a later round may be accepted before the pause lands
        await until(lambda: not events(run, Decision)[-1].accepted)
        await run.pause()
        if not events(run, Decision)[-1].accepted:
            break
        await run.resume()
    await run.set({"optimizer.lr": 1e-3, "valid.every": 0})
    rejected = events(run, Decision)[-1]

    async def is_best():
        return (await run.status()).best_loss == rejected.valid_loss

    async with dashboard(run) as viewer:
        await viewer.sees(f"✗ {rejected.round} ", "Ledger")
        viewer.app.clear_notifications()  # a reply would push the greeting over the ledger
        await viewer.press("up", "enter")
        await viewer.sees("a accept anyway f fork")
        await viewer.press("a")
        await viewer.sees("accepted anyway", "Ledger")
        await until(is_best, "the heartbeat to follow the journal")
        await viewer.press("enter")
        await viewer.sees("b roll back f fork")
        await viewer.press("b")
        await viewer.sees("rolled back on request", "Ledger")


async def test_s_stops_only_once_confirmed_and_p_starts_the_run_again(run, trainer, dashboard):
    async with dashboard(run) as viewer:
        await viewer.press("s")
        await viewer.sees("Stop steered?")
        await viewer.press("n")
        await reaches(run, "running", step=(await run.status()).step + 1)
        await viewer.press("s", "y")
        await viewer.sees("■ stopped", "RunHeader")
        stopped = await run.wait()
        await viewer.press("p")
        if trainer.task == "lm":  # the toy may start between two of the dashboard's polls
            await viewer.sees("◐ starting", "RunHeader")
        await viewer.stops_seeing("■ stopped", "RunHeader")
        await reaches(run, "running", step=stopped.step + 1)
        await viewer.sees("● running", "RunHeader")
