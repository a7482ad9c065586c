"""What a k-means run's screen shows, at 80 × 24 unless a test says otherwise."""

import re

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.events import Clusters, Scatter
from support.blobs import blobs
from support.runs import reaches

CORNERS = [(0, 0), (1, 0), (0, 1), (1, 1)]


def write_clusters(recording, centroids, labels=(0, 1, 2, 3), sizes=None):
    sizes = sizes or [1] * len(centroids)
    recording.write(Clusters(step=50, centroids=centroids, sizes=sizes, labels=list(labels)))


def colors_of(viewer, part, pattern):
    """The colour of each character of a panel that matches, in reading order."""
    x, y, width, height = viewer.app.screen.query_one(part).content_region
    strips = viewer.app.screen._compositor.render_strips()[y : y + height]
    pieces = (piece for strip in strips for piece in strip.crop(x, x + width))
    return [piece.style.color for piece in pieces for _ in re.findall(pattern, piece.text)]


async def test_every_panel_fits_80_by_24(record, dashboard):
    async with dashboard(record("blobs").three_breaths().run) as viewer:
        await viewer.sees("CPU 1 41.2M 2.01 96% 800.0 MiB", "TowerTable")
        await viewer.sees("started on", "RunLog")
        assert viewer.words("RunHeader") == (
            "gputui blobs · k-means · cpu × 2 step 50 ● running "
            "k 20 points 1,000,000 inertia 1.99992e6 round 4: adding 4"
        )
        chart, scatter = viewer.words("InertiaChart"), viewer.words("ClusterScatter")
        assert (chart.count("●"), chart.count("✗")) == (3 + 1, 1 + 1)  # and once in the legend
        assert "→ width ↑ height" in scatter
        assert scatter.count("◆") >= 18  # two may share a cell
        assert "max 2,900 med 1,950 min 1,000" in viewer.words("ClusterSizes")
        assert "pts/s" in viewer.words("TowerTable")
        assert (
            "✓ 0 20 2.50000e6 ✓ 1 30 5 2.00000e6 -20.0% "
            "✓ 2 40 5 1.99992e6 -0.004% ✗ 3 50 5 2.01000e6 +0.504%"
        ) in viewer.words("Ledger")
        assert "2 accepted, 1 rejected" in viewer.words("Ledger")


async def test_the_learning_rate_is_not_offered(record, dashboard):
    async with dashboard(record().three_breaths().run) as viewer:
        await viewer.sees("p pause s stop D describe c chart e edit esc runs", "KeyLine")
        await viewer.press("l", "question_mark")
        await viewer.sees("show this help")
        assert "learning rate" not in viewer.words().lower()


@pytest.mark.parametrize(
    ("scale", "title", "label", "loss"),
    [(1e-12, "inertia (× 1e-6)", "2", "2.01e-12"), (1e13, "inertia (× 1e18)", "20", "2.01e13")],
)
async def test_inertias_of_any_magnitude_are_legible(record, dashboard, scale, title, label, loss):
    async with dashboard(record().three_breaths(scale=scale).run) as viewer:
        await viewer.sees(title, "InertiaChart")
        await viewer.sees(f"41.2M {loss} 96%", "TowerTable")
        await viewer.sees(f" {label}┤", "InertiaChart")  # once the towers have taken their rows


async def test_plain_lloyd_stays_on_the_scale_however_much_the_rounds_gain(record, dashboard):
    recording = record().three_breaths()
    for round in range(4, 40):
        recording.lloyd(20 + 10 * round, 0.1)
        recording.breathe(round, 0.1, 0.1)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("●", "InertiaChart")
        assert "↑" not in viewer.words("InertiaChart")


async def test_one_cluster_with_no_inertia_is_shown(record, dashboard):
    async with dashboard(record().three_breaths(k=1, scale=0).run) as viewer:
        await viewer.sees("1 cluster ", "ClusterSizes")
        await viewer.sees("inertia 0 ", "RunHeader")
        assert re.search(" 0(.0)?┤", viewer.words("InertiaChart"))


async def test_more_clusters_than_are_listed_leave_the_points_in_view(record, dashboard):
    async with dashboard(record().three_breaths(k=1500).run) as viewer:
        await viewer.sees("first 1,024 of 1,500", "ClusterSizes")
        await viewer.sees("◆ 58 largest", "ClusterScatter")
        assert "max 103k med 52.1k min 1.00k" in viewer.words("ClusterSizes")
        assert len(colors_of(viewer, "ClusterScatter", "[⠁-⣿]")) > 180


async def test_centroids_move_and_a_cluster_has_one_colour_in_both_panels(
    record, dashboard, monkeypatch
):
    monkeypatch.delenv("NO_COLOR", raising=False)
    recording = record().three_breaths(k=4)
    recording.write(Scatter(points=CORNERS, axes=("x", "y")))
    write_clusters(recording, [(0.3, 0.3), (0.7, 0.3), (0.3, 0.7), (0.7, 0.7)], sizes=[7, 6, 9, 8])
    async with dashboard(recording.run) as viewer:
        await viewer.sees("max 9 median 7.5 min 6", "ClusterSizes")
        colors = colors_of(viewer, "ClusterScatter", "[⠁-⣿]")
        assert len(set(colors)) == 4
        assert colors_of(viewer, "ClusterSizes", "[▁-█]+") == colors
        before = viewer.text("ClusterScatter")
        # The same clusters under other numbers, and one more that has no points.
        moved = [(0.8, 0.8), (0.2, 0.8), (0.8, 0.2), (0.2, 0.2), (0.5, 0.5)]
        write_clusters(recording, moved, labels=(3, 2, 1, 0), sizes=[1, 1, 1, 1, 0])
        await viewer.sees("5 clusters, 1 empty", "ClusterSizes")
        assert viewer.text("ClusterScatter").index("◆") < before.index("◆")
        assert colors_of(viewer, "ClusterScatter", "[⠁-⣿]") == colors


async def test_the_sample_shows_before_any_centroid_with_its_names_as_text(record, dashboard):
    recording = record()
    recording.set_heartbeat(task="kmeans", state="starting", phase="seeding", phase_done=0.4)
    async with dashboard(recording.run, (160, 48)) as viewer:
        await viewer.sees("no points yet", "ClusterScatter")
        recording.write(Scatter(points=[*CORNERS * 30, (1e9, 0)], axes=("[/b] [$x]", "\x1b[2J")))
        await viewer.sees(r"→ [/b] [$x] ↑ \x1b[2J 1 off the scale", "ClusterScatter")
        assert len(colors_of(viewer, "ClusterScatter", "[⠁-⣿]")) == 4
        assert "40% seeding" in viewer.words("RunHeader")
        assert "no clusters yet" in viewer.words("ClusterSizes")


async def test_panels_compact_in_stages_and_come_back(record, dashboard):
    async with dashboard(record().three_breaths().run, (160, 48)) as viewer:
        await viewer.sees("+0.504% no gain", "Ledger")
        await viewer.sees("500,000–999,999", "TowerTable")
        await viewer.sees("largest 2,900 median 1,950 smallest 1,000")
        roomy = viewer.text()
        for size, kept, dropped in [
            ((50, 24), "+0.504%", "sizes"),
            ((80, 14), "sizes", "decisions"),
            ((80, 9), "clusters", "pts/s"),
        ]:
            await viewer.resize(*size)
            await viewer.stops_seeing(dropped)
            await viewer.sees(kept)
        for size in [(12, 6), (1, 1), (200, 4), (160, 48)]:
            await viewer.resize(*size)
        await viewer.until(lambda: viewer.text() == roomy, "the first picture")


async def test_the_list_shows_a_phase_in_place_of_a_bar_and_opens_each_task(record, dashboard):
    record("prose").three_rounds()
    recording = record("blobs").three_breaths(scale=1e-9)
    async with dashboard(size=(120, 24)) as viewer:
        await viewer.sees("blobs ● running k-means k=20 CPU 0,1 50 round 4: adding 4 2.000e-9 <1m")
        recording.set_heartbeat(state="done")
        await viewer.sees("50 1,000,000 points 2.000e-9")
        await viewer.press("enter")
        await viewer.sees("sizes (points)")
        await viewer.press("escape", "down", "enter")
        await viewer.sees("loss (nats/byte)")


async def test_long_axis_names_keep_the_ends_that_tell_them_apart(record, dashboard):
    recording = record().three_breaths()
    recording.write(Scatter(points=CORNERS, axes=("measurement 1", "measurement 2")))
    async with dashboard(recording.run) as viewer:
        await viewer.sees("→ measure… 1 ↑ measure… 2", "ClusterScatter")


async def test_a_real_run_fills_the_screen_and_p_pauses_and_resumes_it(home, tmp_path, dashboard):
    np.save(tmp_path / "flat.npy", np.random.default_rng(0).uniform(size=(20_000, 2)))
    # Mini-batches never settle exactly, so the run cannot end before it is stopped.
    endless = {"kmeans.batch_size": 5000, "kmeans.tol": 0, "kmeans.max_iter": 10**9}
    devices = client.Request(towers=2)
    run = await client.cluster(tmp_path / "flat.npy", 6, devices=devices, settings=endless)
    async with dashboard(run) as viewer:
        await reaches(run, "running", step=1)
        await viewer.sees("6 clusters", "ClusterSizes")
        await viewer.sees("k 6 points 20,000 inertia", "RunHeader")
        await viewer.until(lambda: colors_of(viewer, "InertiaChart", "[⠁-⣿]"), "a curve")
        await viewer.press("p")
        paused = await reaches(run, "paused")
        await viewer.sees(f"step {paused.step:,} ‖ paused", "RunHeader")
        await viewer.sees("p resume", "KeyLine")
        assert viewer.words("RunHeader").count("paused") == 1
        assert len(colors_of(viewer, "ClusterScatter", "◆")) == 6
        assert colors_of(viewer, "InertiaChart", "[⠁-⣿]")
        await viewer.press("p")
        await reaches(run, "running", step=paused.step + 1)
        await viewer.sees("● running", "RunHeader")
    await run.stop()


async def test_a_range_charts_its_scores_and_keys_keep_another_k(home, tmp_path, dashboard):
    np.save(tmp_path / "p.npy", blobs(4, 40, 2)[0])
    run = await client.cluster(tmp_path / "p.npy", "2..4")
    await run.wait()
    async with dashboard(run) as viewer:
        await viewer.sees("the best k is at the edge of the range", "RunHeader")
        await viewer.sees("● kept k = 4", "ScoreChart")
        await viewer.sees("●", "InertiaByK")
        await viewer.sees("- lower k + higher k", "KeyLine")
        await viewer.press("minus")
        await viewer.sees("3 clusters", "ClusterSizes")
        await viewer.sees("○ best k = 4", "InertiaByK")
        await viewer.press("up", "enter")
        await viewer.sees("✓ 2", "FitTable")
        await viewer.press("minus")
        await viewer.sees("no fit with k = 1")
        await viewer.press("plus", "plus")
        await viewer.sees("4 clusters", "ClusterSizes")
    assert (await run.config()).kmeans.pick == 0
