import re

import pytest

from gputui.engine import client
from gputui.tui import last_seen
from support.ended_runs import ended_run
from support.runs import reaches
from support.trainers import FOREVER


@pytest.fixture(autouse=True)
def _quick_list(monkeypatch):
    monkeypatch.setattr("gputui.tui.screens.run_list._POLL_SECONDS", 0.1)


def names(viewer):
    return re.findall(r"(\S+) [●‖✓✗■] ", viewer.words("RunTable"))


async def test_the_preview_and_the_footer_follow_the_selected_run(record, corpus, dashboard):
    ended_run("broken", corpus, state="failed", reason="out of memory")
    record("prose").three_rounds()
    async with dashboard() as viewer:
        await viewer.sees("step 300/1,200 ETA 1m 12s best 1.733 nats/byte", "RunFacts")
        await viewer.sees("● valid", "RunPreview")
        assert "s stop" in viewer.words("KeyLine") and "delete" not in viewer.words("KeyLine")
        await viewer.press("down")
        await viewer.sees("reason out of memory", "RunFacts")
        assert "● valid" not in viewer.words()
        assert "d delete" in viewer.words("KeyLine") and "stop" not in viewer.words("KeyLine")
        await viewer.press("v")
        await viewer.stops_seeing("out of memory")


async def test_settings_that_differ_are_columns_to_sort_by(home, corpus, dashboard):
    for name, lr, width in [("a", 0.01, 64), ("b", 3e-5, 64), ("c", 0.002, 128)]:
        ended_run(name, corpus, {"optimizer.lr": lr, "model.width": width}, best_loss=1.0)
    async with dashboard() as viewer:
        await viewer.sees("lr width", "RunTable")
        await viewer.press(*"oooo")
        await viewer.sees("by optimizer.lr")
        assert names(viewer) == ["b", "c", "a"]
        assert "3e-5 64" in viewer.words("RunTable")


async def test_all_that_match_a_tag_are_deleted_but_the_live_one(record, corpus, dashboard):
    for name, tag in [("a", "old"), ("b", "old"), ("c", "older")]:
        await ended_run(name, corpus).tag(tag)
    await record("busy").run.tag("old")
    async with dashboard() as viewer:
        await viewer.sees("▸ busy")
        await viewer.press("slash", *"tag:old", "enter", "a", "d")
        await viewer.sees("Delete 2 runs?")
        said = viewer.words("#frame")
        assert "b, a This loses" in said and "is shared with others" in said
        assert "so kept: busy" in said
        await viewer.press("n")
        assert len(await client.list_runs()) == 4
        await viewer.press("d")
        await viewer.sees("Delete 2 runs?")
        await viewer.press("y")
        await viewer.sees("deleted 2 runs", "Toast")
    assert [run.name for run in await client.list_runs()] == ["busy", "c"]


@pytest.mark.soak
async def test_marked_runs_are_stopped_together(home, toy, dashboard):
    runs = [await toy.start(FOREVER, name=name) for name in "ab"]
    for run in runs:
        await reaches(run, "running")
    async with dashboard() as viewer:
        await viewer.sees("2 running")
        await viewer.press("a", "s")
        await viewer.sees("Stop 2 runs?")
        await viewer.press("y")
        await viewer.sees("stopped 2 runs", "Toast")
    assert [(await run.status()).state for run in runs] == ["stopped"] * 2


async def test_a_run_is_tagged_and_renamed_and_stays_selected(home, corpus, dashboard):
    run = ended_run("a", corpus)
    await run.tag("old")
    view = await anext(run.watch())
    last_seen.save(run.folder, view, metric="accuracy")
    ended_run("a2", corpus)
    async with dashboard() as viewer:
        await viewer.sees("▸ a2")
        await viewer.press("down", "t", "ctrl+u", *"x y", "enter")
        await viewer.sees("▸ a ✓ done x y")
        await viewer.press("r", "2", "enter")
        await viewer.sees("the name 'a2' is taken")
        await viewer.press("3", "enter")
        await viewer.sees("▸ a23 ✓ done x y")
    assert last_seen.load(run.folder.with_name("a23"), view).metric == "accuracy"


async def test_an_older_remapping_keeps_a_key_that_the_list_now_has(record, dashboard, config_home):
    config_home.mkdir(parents=True)
    (config_home / "keys.toml").write_text('help = "v"\nmark = "t"')
    record("prose")
    async with dashboard() as viewer:
        await viewer.sees("t mark", "KeyLine")
        assert "t tag" not in viewer.words()
        await viewer.press("t")
        await viewer.sees("1 marked")
        await viewer.press("v")
        await viewer.sees("╭─ Keys")


async def test_a_sweep_is_one_row_that_unfolds_and_goes_with_its_trials(home, toy, dashboard):
    settings = toy.settings({"train.steps": 4, "sweep.pruner": "none"})
    sweep = await client.sweep("lr", {"optimizer.lr": [0.1, 0.01]}, settings=settings)
    best = (await sweep.wait()).best
    other = next(run for run in await sweep.runs() if run.name != best)
    assert [one.name for one in await client.select("lr*")] == ["lr"]
    await other.rename("worse")
    async with dashboard() as viewer:
        await viewer.sees(f"2/2 trials ended best {best}", "RunFacts")
        assert names(viewer) == ["lr"]
        await viewer.press("right")
        assert set(names(viewer)) == {"lr", best, "worse"}
        await viewer.press("end", "left")
        await viewer.sees("▸ + lr")
        await viewer.press("slash", *"worse", "enter", "a", "d")
        await viewer.sees("Delete worse?")
        await viewer.press("y", "escape")
        await viewer.sees("▸ + lr")
        await viewer.press("enter")
        await viewer.until(lambda: type(viewer.app.screen).__name__ == "SweepScreen")
        await viewer.press("escape", "d")
        await viewer.sees("lr (1 trial)")
        await viewer.press("y")
        await viewer.sees("No runs yet")
    assert not list(sweep.folder.parent.iterdir())
