"""What the dashboard shows of the host's queue, and what its forms ask. The cards are simulated."""

import threading
import time

import pytest

from gputui.engine import client
from gputui.engine.devices import claims, queue_folder
from gputui.engine.events import Started
from support import cards as simulated
from support.lab import GIB, Lab
from support.runs import prose
from support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_polls", "home")


@pytest.fixture
def lab(monkeypatch):
    cards = simulated.install(monkeypatch, 8)
    cards[5].processes = 1
    with Lab(monkeypatch, [card.uuid for card in cards], me="ada") as lab:
        yield lab


async def on_cards(record, count, request):
    recording = record(devices=tuple(f"GPU {index}" for index in range(count)))
    recording.folder.write_devices([offer.device for offer in await client.cards()][:count])
    recording.folder.write_request(request)
    return recording


async def test_eight_cards_and_thirty_tickets_fit_in_80_by_24(lab, record, dashboard):
    record("prose", ["GPU 0", "GPU 1"]).set_heartbeat(queue_entry=lab.holds(None, [0, 1], 70, 12))
    record("next", []).set_heartbeat(state="queued", queue_entry=lab.busy_day(30))
    async with dashboard() as viewer:
        await viewer.press("g")
        await viewer.sees("waiting · 30")
        for row in ("● prose 1h eli +23", "bo 3h going to eli", "chen, dara 25m 2 runs, 34 GiB"):
            await viewer.sees(row, "CardTable")
        await viewer.sees("unknown not claimed", "CardTable")
        await viewer.sees("1 eli 2 GPUs 31m soon", "WaiterTable")
        await viewer.sees("2 chen 1..4 GPUs 28m in 32m GPU 4 kept", "WaiterTable")
        await viewer.press("tab", "pagedown")
        await viewer.sees("9 ada next 1 GPU 30m in 12m")
        await viewer.press("tab")
        await viewer.sees("GPU 2,3 bo 3h 10m in 42m GPU 3 going to eli, 1 borrowed")
        await viewer.press("tab")
        await viewer.sees("not visible from here")


async def test_a_claimed_card_reads_as_held_until_its_claim_ends(lab, dashboard):
    lab.holds("[/b]\x1b[2J", [0], 5, yields=True)
    async with dashboard(size=(160, 48)) as viewer:
        await viewer.press("g")
        await viewer.sees(r"0.0/80 GiB 50 °C 70/700 W [/b]\x1b[2J 5m yields", "CardTable")
        await viewer.sees(r"GPU 0 [/b]\x1b[2J 5m yields", "HolderTable")
        lab.withdraw_all()
        await viewer.sees("50 °C 70/700 W idle", "CardTable")
        await until(lambda: "holding" not in viewer.words())


async def test_it_says_when_the_shared_folder_cannot_be_used(lab, monkeypatch, tmp_path, dashboard):
    (tmp_path / "file").touch()
    monkeypatch.setenv(queue_folder.VARIABLE, str(tmp_path / "file"))
    async with dashboard(size=(160, 48)) as viewer:
        await viewer.press("g")
        await viewer.sees("cannot be used (Not a directory)")
        await viewer.sees("GPU 7", "CardTable")


async def test_with_no_gpu_it_shows_the_queue_for_the_cpu(monkeypatch, record, dashboard):
    simulated.absent(monkeypatch)
    with (
        claims.reserve(client.Request())[1],
        claims.reserve(client.Request(queue=True))[1] as claim,
    ):
        record("next", []).set_heartbeat(state="queued", queue_entry=claim.entry_id)
        async with dashboard() as viewer:
            await viewer.press("g")
            await viewer.sees("next CPU <1m", "WaiterTable")


async def test_a_queue_that_hangs_blocks_no_key(lab, monkeypatch, dashboard):
    asked, released = threading.Event(), threading.Event()

    def hang():
        asked.set()
        released.wait()
        return ""

    monkeypatch.setattr(queue_folder, "problem", hang)
    try:
        async with dashboard() as viewer:
            await viewer.press("g")
            await until(asked.is_set)
            await viewer.press("escape")
            await viewer.sees("gputui demo")
    finally:
        released.set()


async def test_the_list_and_the_header_say_how_a_run_shares(lab, record, dashboard):
    request = client.Request(1, max_towers=4, yields=True, memory=10 * GIB)
    recording = await on_cards(record, 2, request)
    starts_at = time.time() + 20 * 60 + 50
    record("next", []).set_heartbeat(state="queued", queue_place=3, starts_at=starts_at)
    async with dashboard(recording.run, (160, 48)) as viewer:
        await viewer.sees("mirrored × 2 of 1..4 · yields · 10 GiB share", "RunHeader")
        await viewer.press("escape")
        await viewer.sees("GPU 0,1 2 of 1..4, yields, 10 GiB share", "RunTable")
        await viewer.sees("○ queued #3 mlstm n/a starts in 20m", "RunTable")


async def test_the_screen_follows_a_run_that_shrinks_and_is_displaced(lab, record, dashboard):
    recording = await on_cards(record, 4, client.Request(1, max_towers=4, yields=True))
    recording.three_rounds(rate=5000)
    async with dashboard(recording.run, (160, 48)) as viewer:
        await viewer.sees("3 GPU 3", "TowerTable")
        recording.devices = ("GPU 0", "GPU 1")
        recording.write(Started(format=1, step=300, devices=list(recording.devices)))
        recording.step(305, 1.5, rate=7000)
        recording.set_heartbeat(devices=recording.devices, step=305)
        await viewer.sees("× 2 of 1..4", "RunHeader")
        await viewer.sees("1 GPU 1 8–15 7.00k", "TowerTable")
        assert "GPU 3" not in viewer.words("TowerTable")
        recording.set_heartbeat(state="queued", devices=(), phase="waiting for a GPU")
        await viewer.sees("○ queued waiting for a GPU", "RunHeader")
        await until(lambda: "GPU" not in viewer.words("TowerTable"))


async def test_the_picker_says_who_has_each_card(lab, record, dashboard):
    lab.holds("ada", [1])
    lab.holds("bo", [2, 0], minimum=1)
    lab.holds("chen", [3], yields=True)
    lab.holds("dara", [4], memory=30 * GIB)
    lab.waits("eli", 2, among=[5, 6])
    recording = await on_cards(record, 1, client.Request())
    async with dashboard(recording.run) as viewer:
        await viewer.press("t")
        await viewer.sees("GPU 0 this run")
        uses = ["held by ada", "can be had from bo", "can be had from chen", "50 GiB left by dara"]
        for index, use in enumerate([*uses, "in use", "kept for eli", "free"], 1):
            await viewer.sees(f"GPU {index} {use} Simulated")


async def test_a_move_to_a_borrowed_card_waits_until_it_is_given_back(lab, record, dashboard):
    lab.holds("chen", [1], 5, yields=True)
    recording = await on_cards(record, 1, client.Request())
    async with dashboard(recording.run) as viewer:
        await viewer.press("t")
        await viewer.sees("can be had from chen")
        await viewer.press("down", "space", "enter")
        await until(lambda: claims.snapshot().plan.recalls)
        await viewer.sees("moving…", "RunHeader")
        assert not recording.folder.inbox.changes()
        lab.withdraw_all()
        (change,) = await until(recording.folder.inbox.changes)
        assert [device.label for device in change.devices] == ["GPU 0", "GPU 1"]


async def test_a_move_cannot_take_more_cards_than_a_run_has_borrowed(lab, record):
    lab.holds("bo", [1, 2], minimum=1)
    recording = await on_cards(record, 1, client.Request())
    with pytest.raises(client.InputError, match="GPU 1, GPU 2 in use"):
        await recording.run.move(client.Request(gpus=[1, 2], queue=True))


@pytest.mark.parametrize(
    ("presses", "warning", "terms"),
    [
        (["down", "right"], "", (1, 5, True, 10 * GIB)),
        (["down"] * 2 + ["space"], "ends the run's range of 1..4", (None, None, True, 10 * GIB)),
        (["tab", "left", "down", "ctrl+u"], "", (1, 4, None, None)),
    ],
)
async def test_a_move_keeps_the_terms_that_are_not_changed(
    lab, record, dashboard, presses, warning, terms
):
    request = client.Request(1, max_towers=4, yields=True, memory=10 * GIB)
    recording = await on_cards(record, 2, request)
    async with dashboard(recording.run) as viewer:
        await viewer.press("t")
        await viewer.sees("[x] and borrow idle ones, up to < 4 >")
        await viewer.sees("[yield] memory 10G")
        await viewer.press(*presses)
        await viewer.sees(warning)
        await viewer.press("enter")
        asked = (await until(recording.folder.inbox.changes))[0].request
        assert (asked.towers, asked.max_towers, asked.yields, asked.memory) == terms


async def test_the_new_run_form_asks_for_a_range_a_share_and_yielding(lab, tmp_path, dashboard):
    lab.holds("bo", range(8))
    (tmp_path / "a.txt").write_bytes(prose())
    async with dashboard() as viewer:
        await viewer.press("n", "down")
        viewer.app.focused.value = str(tmp_path / "a.txt")
        await viewer.sees("held by bo")
        await viewer.press(*["down"] * 6, *["left"] * 5, "tab", "tab", "right", "down", *"12")
        await viewer.press("enter")
        await viewer.sees("needs a unit")
        await viewer.press("G", "enter")
        await viewer.sees("Data check")
        await viewer.press("enter")
        await viewer.sees("× 1..3 · yields · 12 GiB share", "RunHeader")
        await viewer.sees("number 1 in the queue", "RunHeader")
        await viewer.press("g")
        await viewer.sees("1 ada a 1..3 GPUs <1m yields, 12 GiB share", "WaiterTable")
        await (await client.open_run("a")).stop()
