"""The main screens, cell for cell. `UPDATE_SNAPSHOTS=1 pytest THIS_FILE` redraws them."""

import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from gputui.engine.devices.usage import Usage
from support import cards as simulated
from support.cards import GIB, NO_PID
from support.lab import Lab
from support.waiting import until

FOLDER = Path(__file__).with_name("snapshots")
UPDATING = bool(os.environ.get("UPDATE_SNAPSHOTS"))
# A screen that differs from its snapshot is taken to be finished once it is this long at rest.
SECONDS_AT_REST = 3 if UPDATING else 20


@pytest.fixture
def machine(monkeypatch):
    """Nothing on the screen depends on the real one."""
    monkeypatch.setattr(
        "gputui.tui.screens.gpus.socket", SimpleNamespace(gethostname=lambda: "box")
    )
    monkeypatch.setattr(psutil.Process, "username", lambda _: "ada")
    cpu = Usage("CPU", "64 cores", 0.12, 40 * GIB, 512 * GIB)
    monkeypatch.setattr("gputui.engine.devices.machine.cpu", lambda: cpu)
    monkeypatch.setattr("gputui.tui.monitor._MAX_HISTORY", 1)
    simulated.contain(monkeypatch)
    for index, card in enumerate(simulated.install(monkeypatch, 8)):
        card.name = "NVIDIA H100 80GB HBM3"
        if index < 6:
            card.utilisation, card.watts = 99 - 9 * index, 650 - 60 * index
            card.used = (11 + 13 * index) * GIB
            card.running = {NO_PID + index: card.used}


async def matches(viewer, name):
    """A screen's clocks, ages and scroll bars are masked."""
    width, height = viewer.app.size
    path = FOLDER / f"{name}-{width}x{height}.txt"
    expected = path.read_text(encoding="utf-8") if path.exists() else None
    shown, since = None, time.monotonic()

    def finished():
        nonlocal shown, since
        viewer.app.clear_notifications()  # a slow machine is greeted as if it had been away
        text = re.sub(r"\d\d:\d\d:\d\d", "hh:mm:ss", viewer.text())
        text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "yyyy-mm-dd hh:mm", text)
        text = re.sub(r"[▁-▇](?=│)", " ", text)
        text = re.sub(r"[ <]\dm(?= +│)", "<1m", text)
        text = "".join(f"{line.rstrip()}\n" for line in text.split("\n"))
        if text != shown:
            shown, since = text, time.monotonic()
        return shown == expected or time.monotonic() - since > SECONDS_AT_REST

    await until(finished, f"{name} to come to rest")
    if UPDATING:
        path.write_text(shown, encoding="utf-8")
    else:
        assert shown == expected, f"if {path.name} should change, set UPDATE_SNAPSHOTS=1"


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
async def test_the_main_screens_look_as_they_did(machine, record, dashboard, monkeypatch, size):
    monkeypatch.setattr("gputui.engine.runs.status.SILENT_SECONDS", float("inf"))
    figures = {"rate": 412e3, "busy": 0.96, "memory": 11 * GIB, "memory_total": 80 * GIB}
    recordings = [
        record("blobs", ["GPU 3"]).three_breaths(),
        record("en-es", ["GPU 2"]).three_translated_rounds(),
        record("prose", ["GPU 0", "GPU 1"]).three_rounds(temperature=61, **figures),
    ]
    for pid, recording in enumerate(recordings, 4100):
        recording.set_heartbeat(pid=pid)
    tour = [
        ("list", []),
        ("language", ["enter"]),
        ("help", ["question_mark"]),
        ("chart", ["escape", "escape", "c"]),
        ("translation", ["escape", "down", "enter"]),
        ("comparison", ["escape", "space", "home", "c"]),
        ("kmeans", ["escape", "end", "enter"]),
        ("gpus", ["g"]),
        ("new-run", ["n"]),
    ]
    async with dashboard(size=size) as viewer:
        for name, presses in tour:
            await viewer.press(*presses)
            await matches(viewer, name)


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
async def test_a_busy_queue_looks_as_it_did(machine, record, dashboard, monkeypatch, size):
    monkeypatch.setattr("gputui.engine.runs.status.SILENT_SECONDS", float("inf"))
    with Lab(monkeypatch, [card.uuid for card in simulated.make(8)], me="ada") as lab:
        held = lab.holds(None, [0, 1], 70, ends_in=12)
        record("prose", ["GPU 0", "GPU 1"]).set_heartbeat(pid=4100, queue_entry=held)
        record("next", []).set_heartbeat(state="queued", queue_entry=lab.busy_day(tickets=30))
        async with dashboard(size=size) as viewer:
            await viewer.press("g")
            await viewer.sees("waiting · 30")
            await matches(viewer, "queue")


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
async def test_a_script_and_its_logs_look_as_they_did(record, dashboard, size):
    recording = record("train", ["CPU 0"]).script().two_ranks()
    async with dashboard(recording.run, size) as viewer:
        await matches(viewer, "script")
        await viewer.press("L")
        await viewer.sees("7 lines")
        await viewer.press("slash", *"1.8", "enter")
        await matches(viewer, "logs")
