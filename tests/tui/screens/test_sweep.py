import re
import shutil

import pytest

from gputui.engine import client
from gputui.tui.charts.charted_run import MAX_CURVES
from support.recorded_sweeps import recorded_sweep
from support.waiting import until


@pytest.fixture
def recorded(record, monkeypatch):
    monkeypatch.setattr("gputui.tui.screens.sweep._POLL_SECONDS", 0.1)
    with recorded_sweep(record) as recorded:
        yield recorded


def order(viewer):
    return re.findall(r"(?<= )(\d\d) (?:◆ )?\d\.\d{3}", viewer.words("Leaderboard"))


async def test_the_leaderboard_is_live_and_the_cursor_stays_on_its_trial(recorded, dashboard):
    async with dashboard(recorded.sweep) as viewer:
        await viewer.sees("no trials yet")
        assert "open" not in viewer.words("KeyLine")
        recorded.add_nine()
        await viewer.sees("▸ 05 ◆ 1.658 0.0033 256 ✓ done 900", "Leaderboard")
        await viewer.sees("the best model.width is at the high edge", "SweepHeader")
        await viewer.sees("loss by optimizer.lr", "SettingPlots")
        assert order(viewer)[:4] == ["05", "04", "06", "07"]
        await viewer.press("down", "m")
        await viewer.sees("64 128 256", "SettingPlots")
        recorded.add(3e-3, 256, rounds=12)
        recorded.save()
        await viewer.sees("10 ◆", "Leaderboard")
        assert "▸ 04" in viewer.words("Leaderboard")
        shutil.rmtree(recorded.sweep.folder)
        await viewer.sees("gone", "SweepHeader")


async def test_the_footer_offers_what_applies_to_the_selected_trial(recorded, dashboard):
    async with dashboard(recorded.add_nine().sweep, (160, 48)) as viewer:
        await viewer.sees("enter open f fork best p pause S stop all c compare", "KeyLine")
        await viewer.press("s")
        await viewer.sees("lr-05 is done already", "Toast")
        await viewer.press("down", "down")
        await viewer.sees("enter open s stop u promote f fork", "KeyLine")
        await viewer.press("down")
        await viewer.sees("enter open u promote f fork", "KeyLine")
        await viewer.press("enter")
        await viewer.sees("gputui lr-07")
        await viewer.press("escape", "c")
        await viewer.sees("9 runs · lr-…")
        await viewer.sees("A 05 B 04 C 06 D 07 E 03 F 02 G 08 H 01 09 latest 1.658 1.710")
        await viewer.sees_badges("A", "B")
        await viewer.resize(80, 24)
        await viewer.sees("latest best loss state step A 05 1.658 1.658 done 900")


async def test_an_older_remapping_keeps_its_key(recorded, dashboard, config_home):
    config_home.mkdir(parents=True)
    (config_home / "keys.toml").write_text('help = "S"')
    async with dashboard(recorded.sweep) as viewer:
        await viewer.sees("p pause m setting esc runs S help", "KeyLine")
        await viewer.press("S")
        await viewer.sees("╭─ Keys")


async def test_stopped_trials_are_dimmer_than_the_others(recorded, dashboard):
    recorded.add(3e-3, 256)
    recorded.add(0.02, 64, rounds=5, state="stopped")
    async with dashboard(recorded.save().sweep) as viewer:
        await viewer.sees("○", "TrialCurves")
        lines = viewer.app.screen.query_one("TrialCurves").lines
        drawn = {
            span.style
            for line in lines
            for span in line.spans
            if re.match("[⠁-⣿]", line.plain[span.start :])
        }
        assert drawn == {"bold $accent", "$border"}


async def test_of_hundreds_of_trials_only_the_best_and_the_selected_are_read(recorded, dashboard):
    for number in range(300):
        recorded.add(3e-3 + number * 1e-4, 256, with_run=number in (0, 299))
    async with dashboard(recorded.save().sweep) as viewer:
        await viewer.sees(f"{MAX_CURVES} of 300", "TrialCurves")
        await viewer.press("end")
        await viewer.sees("▸ 300", "Leaderboard")
        await viewer.until(lambda: "lr-300" in viewer.app.screen._view.curves)
        assert len(viewer.app.screen._view.curves) == MAX_CURVES + 1


@pytest.mark.soak
async def test_no_terminal_is_too_small_for_the_screen(recorded, dashboard):
    async with dashboard(recorded.add_nine().sweep) as viewer:
        await viewer.sees("◆", "TrialCurves")
        for size in [(1, 1), (7, 24), (100, 3), (64, 18), (140, 18), (140, 10), (40, 30)]:
            await viewer.resize(*size)
            await viewer.press("down", "m", "end", "home")
        await viewer.resize(80, 24)
        await viewer.sees("◆", "SettingPlots")


@pytest.mark.soak
async def test_keys_steer_a_real_sweep_and_fork_its_best(home, toy, dashboard):
    settings = toy.settings({"train.epochs": 10**6})
    settings |= {"sweep.pruner": "none", "sweep.parallel": 2, "gate.patience": 0}
    sweep = await client.sweep("lr", {"optimizer.lr": [0.001, 0.01]}, settings=settings)

    async def reaches(state, *trial_states):
        async def look():
            status = await sweep.status()
            states = sorted(trial.state for trial in status.trials)
            return status.best and (status.state, states) == (state, list(trial_states))

        await until(look, f"{state} with {trial_states}")

    await reaches("running", "running", "running")
    async with dashboard(sweep, (160, 48)) as viewer:
        await viewer.sees("s stop", "KeyLine")
        await viewer.press("down", "s", "y")
        await reaches("running", "running", "stopped")
        await viewer.sees("enter open u promote", "KeyLine")
        await viewer.press("u")
        await reaches("running", "running", "running")
        await viewer.press("p")
        await viewer.sees("p resume", "KeyLine")
        await reaches("paused", "paused", "paused")
        await viewer.press("p")
        await reaches("running", "running", "running")
        await viewer.press("S", "y")
        await reaches("stopped", "stopped", "stopped")
        await viewer.press("f")
        await viewer.sees(f"Fork {(await sweep.status()).best} from round")
        await viewer.press(*"best", "enter")
        await viewer.sees("gputui best")


async def test_trials_are_compared_by_the_sweeps_own_objective(record, dashboard):
    with recorded_sweep(record, objective="accuracy") as recorded:
        recorded.add(3e-3, 256)
        recorded.add(0.02, 64)
        async with dashboard(recorded.save().sweep) as viewer:
            await viewer.sees("2 done", "SweepHeader")
            await viewer.press("c")
            await viewer.sees("2 runs · lr-… accuracy loss")
            await viewer.sees("best accuracy 60.3% 51.7%")
