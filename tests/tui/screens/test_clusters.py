"""The screen that describes a run's clusters, at 80 × 24."""

import shutil
from pathlib import Path

from gputui.engine import client
from gputui.tui import preferences
from support.runs import reaches

FIXTURES = Path(__file__).parents[2] / "fixtures"


def dots(viewer):
    """The columns of the plot in which the selected cluster's points are drawn."""
    lines = viewer.text("SelectedScatter").splitlines()[:-1]
    return [x for line in lines for x, glyph in enumerate(line) if glyph in "●◆"]


async def test_the_selected_cluster_lights_up_and_is_described(home, tmp_path, dashboard):
    rows = [f"{i},{i % 5},[/x]cats purr at {i}" for i in range(12)]
    rows += [f"{100 + 2 * i},{i % 5},big ships sail at {i}" for i in range(8)]
    (path := tmp_path / "t[b].csv").write_text("\n".join(["x,y,note", *rows]))
    run = await client.cluster(path, 2, name="t", settings={"kmeans.refine": False})
    await reaches(run, "done")
    async with dashboard(run) as viewer:
        await viewer.sees("D describe", "KeyLine")
        await viewer.press("D")
        await viewer.sees("12 points (60%)", "ClusterDetails")
        assert "↓ x 5.50 (overall 46.1" in viewer.words("ClusterDetails")
        assert "[/x]cats purr at" in viewer.words("ClusterDetails")
        assert "↓x, x, cats" in viewer.words("ClusterList")
        left = dots(viewer)
        await viewer.press("down")
        await viewer.sees("words big, ships, sail", "ClusterDetails")
        assert len(left) > 2 and max(left) < min(dots(viewer))

        await viewer.press("slash", *"purr", "enter")
        await viewer.sees("1 of 2 clusters by size", "ClusterList")
        assert set(dots(viewer)) == set(left)
        await viewer.press("slash", "s", "q")
        await viewer.sees("no cluster matches")
        await viewer.press("escape", "s")
        await viewer.sees("clusters by spread", "ClusterList")
        await viewer.sees("8 points (40%)", "ClusterDetails")

        path.unlink()
        await viewer.press("r")
        await viewer.sees("! 1 note", "ClustersHeader")
        assert "words" not in viewer.words()
        for size in ((20, 5), (1, 1), (160, 48)):
            await viewer.resize(*size)
        await viewer.sees("cannot be read again", "ClusterDetails")
        await viewer.press("escape")
        await viewer.sees("D describe", "KeyLine")


async def test_the_keys_work_while_it_loads_and_after_it_fails(home, tmp_path, dashboard):
    folder = shutil.copytree(FIXTURES / "format-2/kmeans", tmp_path / "old")
    shutil.rmtree(folder / "data")
    async with dashboard(await client.open_run(folder)) as viewer:
        await viewer.sees("D describe", "KeyLine")
        await viewer.press("D", "down", "s", "slash", "x", "escape")
        await viewer.sees("✗ failed", "ClustersHeader")
        assert "its data is missing" in viewer.words("ClusterDetails")
        await viewer.press("end", "s", "escape")
        await viewer.sees("D describe", "KeyLine")


async def test_other_tasks_do_not_offer_it(record, dashboard):
    async with dashboard(record().three_rounds().run) as viewer:
        await viewer.sees("p pause", "KeyLine")
        await viewer.press("D", "question_mark")
        await viewer.sees("show this help")
        assert "clusters" not in viewer.words()


async def test_it_gives_way_to_a_users_own_key(record, dashboard):
    preferences.keys_file().parent.mkdir(parents=True, exist_ok=True)
    preferences.keys_file().write_text('logs = "D"')
    async with dashboard(record("blobs").three_breaths().run) as viewer:
        await viewer.sees("D logs", "KeyLine")
        await viewer.press("D")
        await viewer.sees("next match", "KeyLine")
