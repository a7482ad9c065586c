import contextlib
import math
import re
import shutil
import zlib

import pytest

from gputui.engine.events import BatchSlice, Command, Logged, Started, Step, Tower
from gputui.engine.runs import parent_history
from gputui.tui.screens.chart import ChartScreen

SPIKE = 1310


def write_history(recording):
    """2,000 steps in 200 events, with one spike, a rejection, a new rate and a tower fewer."""
    spec, devices = recording.folder.first_spec(), ["CPU 0", "CPU 1"]
    plan = zlib.crc32(spec.data.training_key(spec.config).encode())
    recording.write(Started(format=1, step=0, devices=devices))
    for step in range(10, 2001, 10):
        loss = round(1 + 2 * math.exp(-step / 500), 3)
        towers = [
            Tower(device=device, loss=loss + i, rate=500.0 + i, busy=0.9 - i / 2, staleness=1.5)
            for i, device in enumerate(devices)
        ]
        worst = {"worst_loss": 9.0 if step == SPIKE else loss, "worst_step": step - 3}
        worst["worst_rows"] = BatchSlice(tower=1, rows=(4, 8), epoch=1, position=0, plan=plan)
        counts = {"tokens": 64 * step, "seconds": step / 10, "worst_staleness": 3}
        recording.write(
            Step(step=step, loss=loss, lr=3e-3, rate=1e3, towers=towers, **worst, **counts)
        )
        if step == 500:
            recording.decide(5, 1.9, best=1.8, reason="no gain")
        if step == 900:
            recording.write(Command(id="a", ok=True, step=step, reason="set: optimizer.lr = 0.01"))
        if step == 1800:
            devices = devices[:1]
            recording.write(Started(format=1, step=step, devices=devices))
    recording.write(Logged(step=2000, metrics={"norm[/b]": 0.25}))
    recording.set_heartbeat(step=2000, total_steps=2000)
    return recording


@pytest.fixture
def chart(dashboard):
    @contextlib.asynccontextmanager
    async def show(recording, words="latest step 2,000", size=(80, 24)):
        async with dashboard(size=size) as viewer:
            await viewer.app.push_screen(ChartScreen(recording.run))
            await viewer.sees(words)
            yield viewer

    return show


async def tour(viewer, *stops):
    for key, words in stops:
        await viewer.press(key)
        await viewer.sees(words)


async def test_m_cycles_through_every_metric(record, chart):
    async with chart(write_history(record())) as viewer:
        await tour(
            viewer,
            ("m", "─ valid 1.900"),
            ("tab", "─ train 0.250"),
            ("m", "─ lr 0.003"),
            ("m", "─ all towers 1.00k"),
            ("m", "0 CPU 0 90% 1 CPU 1 n/a"),
            ("m", "─ worst 3"),
            ("m", "─ train 1.496"),
            ("m", "─ train 1.037"),
            ("M", "bits/byte ─"),
            ("M", "staleness (updates)"),
            ("shift+tab", "busy (share of the time)"),
            ("t", "busy is only known tower by tower"),
            ("escape", "▸ prose"),
        )


async def test_the_cursor_goes_by_columns_and_jumps_to_spikes_and_marks(record, chart):
    async with chart(write_history(record())) as viewer:
        assert re.search("─✗─.*─L─.*─T─", viewer.text().replace("┬", "─"))
        await tour(
            viewer,
            ("left", "cursor step 2,000 tokens 128k time 3m 20s"),
            ("h", "cursor step 1,950"),
            ("home", "cursor step 10 "),
            ("right", "cursor step 30 "),
            ("l", "cursor step 60 "),
            ("right_square_bracket", "✗ round 5 rejected, no gain"),
            ("right_square_bracket", "L optimizer.lr = 0.01"),
            ("right_square_bracket", "train 1.146 worst step 9.000"),
            ("end", "cursor step 2,000"),
            ("left_square_bracket", "T moved from 2 to 1 tower"),
            ("0", "latest step 2,000"),
        )
        await viewer.pilot.click("Plot", offset=(7 + SPIKE * 72 // 2000, 5))
        await viewer.sees("cursor step 1,310")


async def test_enter_on_a_spike_shows_the_text_that_caused_it(record, chart, corpus):
    async with chart(write_history(record())) as viewer:
        await tour(
            viewer, ("left_square_bracket", "T moved"), ("left_square_bracket", "step 1,310")
        )
        await tour(
            viewer, ("enter", "step 1,307 step's loss 9.000 epoch 1 tower 1 (CPU 1) rows 4–7")
        )
        text, start = corpus.read_text(), 4 * 84 * 8
        line = text[:start].count("\n") + 1
        await viewer.sees(
            f"4 prose.txt line {line} bytes 2,688–2,696 {text[start : start + 9].strip()}"
        )
        await viewer.press("escape")
        await viewer.stops_seeing("prose.txt")


async def test_zoom_keeps_the_cursor_and_pans_within_the_run(record, chart):
    async with chart(write_history(record())) as viewer:
        await tour(
            viewer,
            ("plus", "step 1,000 1,200"),
            ("equals_sign", "zoom 4×"),
            ("pageup", "1,300 1,400 1,500 1,600 1,700"),
            ("shift+left", "step 1,000 1,100"),
            ("pagedown", "1,300 1,400 1,500 1,600 1,700"),
            ("shift+right", "1,900 2,000"),
            ("home", "step 0 100 200"),
            ("minus", "zoom 2×"),
            ("minus", "step 0 500 1,000 1,500 2,000"),
        )
        assert "zoom" not in viewer.words("Plot")


async def test_the_axes_and_the_smoothing_change_and_the_cursor_keeps_its_step(record, chart):
    async with chart(write_history(record())) as viewer:
        await tour(
            viewer,
            ("home", "cursor step 10 "),
            ("x", "50k 100k"),
            ("x", "1m 2m 3m"),
            ("x", "500 1,000"),
            ("X", "step 10 "),
            ("y", "log x and y"),
            ("s", "smoothed over 1%"),
        )
        assert "cursor step 10 tokens 640 time 1s ─ train 2.960 (2.9" in viewer.words()
        assert re.search(r"step 10 .*100 .*1,000", viewer.words("Plot"))
        await viewer.press("s", "s", "s")
        await viewer.stops_seeing("smoothed")


async def test_each_tower_gets_a_numbered_line_that_keeps_up_with_the_run(record, chart):
    recording = write_history(record())
    async with chart(recording) as viewer:
        await tour(viewer, ("t", "0 CPU 0 1.037 1 CPU 1 n/a"))
        await viewer.sees_badges("0", "1")
        recording.step(2010, 0.5)
        await viewer.sees("0 CPU 0 0.500 1 CPU 1 0.510")
        await tour(viewer, ("t", "─ train 0.500"))


async def test_kmeans_charts_its_inertia_and_has_no_batch_or_tokens(record, chart):
    async with chart(record().three_breaths(), "─ Lloyd 2.01000e6", (160, 48)) as viewer:
        await tour(viewer, ("x", "only steps"), ("t", "inertia is not known tower by tower"))


async def test_no_key_fails_on_a_run_without_steps_a_tiny_window_or_a_removed_run(record, chart):
    recording = record()
    every = ["left", "right_square_bracket", "end", "plus", "pageup", "s", "X", "y", "enter"]
    async with chart(recording, "no steps yet") as viewer:
        await viewer.press(*every)
        recording.step(1, None)
        await viewer.resize(12, 8)
        await viewer.press(*every[:-1])
        await viewer.resize(80, 24)
        await tour(
            viewer, ("enter", "the journal does not say which rows"), ("escape", "train n/a")
        )
        shutil.rmtree(recording.folder.path)
        await viewer.sees("prose can no longer be read")


async def test_the_runs_screen_rests_under_its_chart_and_is_up_to_date_on_return(record, dashboard):
    recording = record().three_rounds()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("loss 1.657")
        header = viewer.app.screen.query_one("RunHeader")
        await tour(viewer, ("c", "train 1.657"))
        recording.step(305, 1.234)
        await viewer.sees("train 1.234")
        assert "1.657" in header.lines[0].plain
        await tour(viewer, ("escape", "loss 1.234"))


async def test_a_forks_charts_start_with_its_parents_curve(record, dashboard):
    parent, fork = record("parent").three_rounds(), record("fork")
    fork.folder.parent_journal.write_bytes(parent_history.encode(parent.folder, 282))
    fork.write(Started(format=1, step=282))
    for step in range(285, 561, 5):
        fork.step(step, 1.6)

    def left_half_has_a_curve(part):
        lines = viewer.text(part).splitlines()
        return any("⠁" <= cell <= "⣿" for line in lines for cell in line[: len(line) // 3])

    async with dashboard(fork.run) as viewer:
        await viewer.sees("─ parent ─ train", "LossChart")
        assert left_half_has_a_curve("LossChart")
        await viewer.press("c")
        await viewer.sees("─ train 1.600 ─ parent", "Readout")
        assert left_half_has_a_curve("Plot")
        await viewer.press("home", "enter")
        await viewer.sees("step 5 is from before the fork", "Toast")
