import re

from gputui.engine.runs.inbox import Change
from gputui.tui.listing.selection import MAX_LETTERS, RunSelection

TABLE = "ComparisonTable"


def names(viewer):
    return re.findall(r"(\S+) [●‖✓] ", viewer.words("RunTable"))


async def test_marked_runs_are_overlaid_above_the_settings_that_differ(record, dashboard):
    base, _, wide = record("base").three_rounds(), record("other"), record("wide")
    wide.step(100, 2.5), wide.step(200, 2.25)
    changed = {"optimizer.lr": 0.5, "valid.every": 7, "checkpoint.every": 9, "gate.patience": 2}
    wide.folder.record_change(Change("set", changed))
    async with dashboard() as viewer:
        await viewer.sees("▸ wide")
        await viewer.press("space", "end", "space")
        await viewer.sees("2 marked")
        first, second = re.findall(r"([A-H]) (?:wide|base)", viewer.words())
        await viewer.press("c")
        await viewer.sees("valid loss (nats/byte)", "Plot")
        await viewer.sees(f"{first} wide {second} base latest 1.764 best loss – 1.733", TABLE)
        await viewer.sees("optimizer.lr 0.5", TABLE)
        assert "4 settings differ" in viewer.words() and "model.width" not in viewer.words()
        assert viewer.app.screen.query_one("Plot").region.height > 24 / 2
        await viewer.press("m")
        await viewer.sees("latest 2.250 1.657", TABLE)
        await viewer.sees_badges(first, second)
        await viewer.press("home")
        await viewer.sees("at the cursor n/a 4.249", TABLE)
        base.step(305, 1.5)
        await viewer.press("0")
        await viewer.sees("latest 2.250 1.500", TABLE)
        await viewer.press("down", "down")
        await viewer.sees("checkpoint.every 9", TABLE)
        await viewer.press("escape")
        await viewer.sees("2 marked")
        await viewer.press("escape")
        await viewer.stops_seeing("marked")


async def test_c_charts_the_selected_run_or_compares_it_with_the_one_marked(record, dashboard):
    record("older").three_rounds(), record("newer").three_rounds()
    async with dashboard() as viewer:
        await viewer.sees("▸ newer")
        await viewer.press("c")
        await viewer.sees("─ train 1.657")
        await viewer.press("escape", "space", "down", "c")
        await viewer.sees("the settings are the same", TABLE)


async def test_a_run_keeps_its_tag_and_no_two_share_one(record):
    runs = [record(f"run-{number}").folder.status() for number in range(MAX_LETTERS + 1)]
    alone, crowd = RunSelection(), RunSelection()
    alone.toggle(runs[0])
    for run in runs:
        crowd.toggle(run)
    assert len(set(crowd.marks.values()) - {None}) == MAX_LETTERS
    before = dict(crowd.marks)
    crowd.toggle(runs[1])
    assert crowd.marks.items() < before.items()
    assert alone.marks.items() < crowd.marks.items()


async def test_the_list_is_sorted_and_filtered(record, dashboard):
    record("run-10").set_heartbeat(state="paused", best_loss=1.0)
    record("run-9", ["GPU 3"]).set_heartbeat(best_loss=2.0)
    done = record("quick")
    done.set_heartbeat(state="done")
    async with dashboard() as viewer:
        await viewer.sees("▸ quick")
        for key, set_caption, expected in [
            ("o", "by name", ["quick", "run-9", "run-10"]),
            ("o", "by state", ["run-9", "run-10", "quick"]),
            ("o", "by best loss", ["run-10", "run-9", "quick"]),
            ("O", "by best loss, reversed", ["run-9", "run-10", "quick"]),
        ]:
            await viewer.press(key)
            await viewer.sees(set_caption)
            assert names(viewer) == expected
        await viewer.press("slash", *"U g")
        await viewer.sees("1 of 3 match")
        assert names(viewer) == ["run-9"]
        await viewer.press("q")
        await viewer.sees("No run matches.")
        await viewer.press("backspace", "enter", "enter")
        await viewer.sees("gputui run-9 · mlstm")
        await viewer.press("escape", "escape")
        await viewer.sees("quick ✓ done")
        done.set_heartbeat(state="running")
        await viewer.sees("quick ● running")
