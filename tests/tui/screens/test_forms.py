"""Starting, forking and moving runs from the dashboard. Most only queue, which is quick."""

from pathlib import Path

import numpy as np
import pytest
from textual.events import Key

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.events import Decision, Started
from gputui.tui.screens.new_run import NewRunForm
from gputui.tui.widgets.fields import complete_path
from support import cards as simulated
from support.chats import write_chats
from support.runs import events, prose, reaches
from support.tiny_models import write_tiny_model
from support.waiting import DEADLINE, until

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "my data").mkdir()
    monkeypatch.chdir(tmp_path)
    np.save("my data/points.npy", np.random.default_rng(0).random((200, 2)))
    (tmp_path / "my data" / "prose [b].txt").write_bytes(prose())
    pairs = "".join(f"the {i} cats ||| los {i} gatos\n" for i in range(300))
    (tmp_path / "pairs.txt").write_text(pairs)
    np.savez("frames.npz", features=np.eye(200, 4, dtype="f"), labels=np.arange(200) % 2)


async def fill(viewer, text):
    """As a paste would, since a pilot types slowly. Then on to the next field."""
    viewer.app.focused.value = text
    await viewer.press("down")


def test_completion_skips_hidden_files_and_survives_any_text(here, tmp_path):
    (tmp_path / "my data" / ".hidden").touch()
    assert complete_path("my data/") == ("", ["points.npy", "prose [b].txt"])
    assert complete_path("my data/.") == (".", [".hidden"])
    assert complete_path("none/\0/x") == ("x", [])


async def test_a_new_run_is_completed_checked_and_queued_for_a_card(here, dashboard, monkeypatch):
    cards = simulated.install(monkeypatch, 8)
    with claims.reserve(client.Request(gpus=[1]))[1]:
        async with dashboard() as viewer:
            await viewer.app.push_screen(NewRunForm())
            await viewer.press("enter")
            await viewer.sees("fill in corpus")
            await viewer.press("m", "tab", "tab", "tab")
            await viewer.sees("points.npy prose [b].txt")
            await viewer.press("r", "tab", "tab", "down")
            await fill(viewer, "made")
            await viewer.press("down", *"seed=x", "enter")
            await viewer.sees("seed must be a whole number")
            await viewer.press("backspace", "7", *["down"] * 4, "space")
            await viewer.sees("[x] GPU 1 held by")
            await viewer.press("tab", "right", "enter")
            await viewer.sees("Data check")
            await viewer.sees("tower rows")
            await viewer.press("escape")
            assert not await client.list_runs()
            await viewer.press("enter")
            await viewer.sees("Data check")
            await viewer.press("enter")
            await viewer.sees("waiting for GPU 1", "RunHeader")
        run = await client.open_run("made")
        config = await run.config()
        assert config.seed == 7 and config.data.train[0].endswith("/my data/prose [b].txt")
        assert [device.uuid for device in await run.devices()] == [cards[1].uuid]
        await run.stop()


@pytest.mark.parametrize(
    "kind, file, shown",
    [(0, "**/*.jsonl", "the field 'body'"), (2, "pair*.txt", "pairs"), (3, "fr*.npz", "classes")],
)
async def test_patterns_of_records_pairs_and_frames_are_checked(here, dashboard, kind, file, shown):
    Path("my data/a.jsonl").write_text('{"body": "some words"}\n' * 500)
    async with dashboard() as viewer:
        await viewer.app.push_screen(NewRunForm())
        await viewer.press(*["right"] * kind, "down")
        await fill(viewer, file)
        await viewer.press("enter")
        await viewer.sees("Data check")
        assert shown in viewer.words("WrappedText")


async def test_a_base_and_its_chats_are_checked(here, dashboard):
    write_chats(Path("chats.jsonl"))
    write_tiny_model(Path("tiny"))
    async with dashboard() as viewer:
        await viewer.app.push_screen(NewRunForm())
        await viewer.press("right", "down")
        await fill(viewer, "chats.jsonl")
        await fill(viewer, "tiny")
        await viewer.press("enter")
        await viewer.sees("Data check")
        assert "assistant" in viewer.words("WrappedText")


async def test_k_means_is_started_forked_from_a_round_and_moved(here, dashboard):
    async with dashboard() as viewer:
        await viewer.app.push_screen(NewRunForm())
        await viewer.press("left", "left", "down")
        await fill(viewer, "my data/points.npy")
        await viewer.press("9", "enter")
        await viewer.sees("Data check")
        await viewer.press("enter")
        await viewer.sees("✓ done", "RunHeader", deadline=DEADLINE)  # kernels may need compiling
        parent = await client.open_run("points")
        lloyd = events(parent, Decision)[0]

        with claims.reserve(client.Request())[1]:
            await viewer.press("home", "enter")
            await viewer.sees("b roll back f fork")
            await viewer.press("f")
            await viewer.sees("Fork points from round 0")
            await fill(viewer, "points")
            await fill(viewer, "kmeans.refine=false")
            await viewer.press("down", "right", "enter")
            await viewer.sees("already exists")
            await viewer.press("up", "up", "up", *"twin", "enter")
            await viewer.sees("twin · k-means", "RunHeader")
            await viewer.sees("○ queued", "RunHeader")
            await viewer.press("t")
            await viewer.sees("[x] CPU < 1 > tower")
            await viewer.press("right", "right", "left", "enter")
            await viewer.sees("queued, and waiting for the CPU", "Toast")
        fork = await client.open_run("twin")
        end = await reaches(fork, "done")
        assert (end.step, end.inertia) == (lloyd.step, lloyd.inertia)
        assert events(fork, Started)[0].devices == ["CPU 0", "CPU 1"]
        await viewer.press("escape")
        await viewer.sees("2 done")


async def test_t_gives_a_card_back_and_refuses_one_in_use(record, dashboard, monkeypatch):
    cards = simulated.install(monkeypatch, 3)
    cards[2].processes = 1
    recording = record(devices=("GPU 0", "GPU 1"))
    offered = [offer.device for offer in await client.cards()]
    recording.folder.write_devices(offered[:2])
    async with dashboard(recording.run) as viewer:
        await viewer.press("t")
        await viewer.sees("[x] GPU 1 this run")
        await viewer.press("down", "down", "space", "enter")
        await viewer.sees("GPU 2 in use", "Toast")
        await viewer.press("t")
        await viewer.sees("[x] GPU 1 this run")
        await viewer.press("space", "down", "space", "enter")
        await viewer.sees("tick at least one device")
        await viewer.press("space", "enter")
        await viewer.sees("moving…", "RunHeader")
        (change,) = await until(recording.folder.inbox.changes)
        assert (change.verb, change.devices) == ("move", offered[1:2])


async def test_keys_that_arrive_together_go_where_they_would_one_by_one(here, record, dashboard):
    record("prose")
    async with dashboard() as viewer:

        def burst(*keys):
            for key in keys:
                character = {"slash": "/", "tab": "\t"}.get(key, key)
                viewer.app.post_message(Key(key, character))

        await viewer.sees("prose")
        burst("slash", *"q1")
        await viewer.sees("No run matches.")
        await viewer.sees("q1")
        await viewer.app.push_screen(NewRunForm())
        await viewer.press("enter")
        await viewer.sees("fill in corpus")
        burst("m", "tab", "p", "r")
        await viewer.sees("my data/pr")
