"""`gputui queue`, and what `status` and `list` say of sharing. The cards are simulated."""

import json
import sys
import time

import pytest

from gputui.engine import client
from gputui.engine.devices import queue_folder
from gputui.tui.cli import root
from support import cards as simulated
from support.lab import GIB, Lab


@pytest.fixture
def gputui(home, monkeypatch, capfd):
    """Runs a command in this process, and returns what it printed."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["gputui", *words])
        with pytest.raises(SystemExit, match="0"):
            root.run()
        return capfd.readouterr()

    return run


@pytest.fixture
def lab(home, monkeypatch):
    cards = simulated.install(monkeypatch, 4)
    cards[3].processes = 1
    with Lab(monkeypatch, [card.uuid for card in cards], me="ada") as lab:
        yield lab


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_it_lists_the_holders_and_then_the_turns(lab, record, gputui):
    record("mine", ["GPU 0"]).set_heartbeat(queue_entry=lab.holds(None, [0], 70, ends_in=10))
    lab.holds("bo", [1], 5, ends_in=30, memory=10 * GIB)
    lab.waits("bo", 1, 9, among=[0, 3], yields=True)
    lab.waits("chen\x1b", 3, 2, lasts=60)
    assert words(gputui("queue").out) == [
        "DEVICES USER RUN FOR ENDS TERMS",
        "GPU 0 ada mine 1h 10m in 10m",
        "GPU 1 bo 5m in 30m 10 GiB share",
        "Kept for a run that waits: GPU 2",
        "In use outside the queue: GPU 3",
        "",
        "# USER WANTS WAITED STARTS TERMS",
        r"1 chen\x1b 3 GPUs 2m in 30m GPU 1,2 kept",
        "2 bo 1 of GPU 0,3 9m in 1h 30m yields",
    ]


def test_json_names_only_the_readers_own_runs(lab, record, gputui):
    record("mine", ["GPU 0"]).set_heartbeat(queue_entry=lab.holds(None, [1, 0], minimum=1))
    lab.waits("bo", 1, among=[0])
    report = json.loads(gputui("queue", "--json").out)
    assert [card["state"] for card in report["cards"]] == ["held", "held", "free", "outside"]
    (holder,), (waiter,) = report["holders"], report["waiting"]
    assert (holder["run"], holder["own"], holder["borrowed"]) == ("mine", True, ["GPU 0"])
    assert holder["recalled"] == {"GPU 0": "bo"}
    assert (waiter["run"], waiter["own"], waiter["soon"], waiter["place"]) == (None, False, True, 1)


def test_a_place_counts_only_the_runs_that_want_the_same_cards(lab, gputui):
    lab.holds("bo", range(3))
    for minutes, among in ((4, [0]), (3, [1]), (2, [0]), (1, [0, 1])):
        lab.waits("chen", 1, minutes, among)
    report = json.loads(gputui("queue", "--json").out)
    assert [waiter["place"] for waiter in report["waiting"]] == [1, 1, 2, 4]


def test_it_warns_when_the_shared_folder_cannot_be_used(lab, monkeypatch, tmp_path, gputui):
    monkeypatch.setenv(queue_folder.VARIABLE, str(tmp_path / "missing" / "queue"))
    printed = gputui("queue")
    assert "cannot be used (No such file or directory)" in printed.err
    assert "Free: GPU 0,1,2" in printed.out


def test_with_no_gpu_it_says_so(monkeypatch, gputui):
    simulated.absent(monkeypatch)
    assert words(gputui("queue").out)[0].startswith("There is no GPU here.")


def test_status_and_list_say_how_a_run_shares(record, gputui):
    recording = record("prose", ["GPU 0", "GPU 1"])
    recording.folder.write_request(client.Request(1, max_towers=4, yields=True, memory=10 * GIB))
    terms = "2 of 1..4 towers, yields, 10 GiB share"
    assert f"sharing {terms}" in words(gputui("status", "prose").out)
    assert f"GPU 0, GPU 1 ({terms})" in gputui("list").out
    recording.set_heartbeat(over_memory="has used 12.0 GiB of GPU 0")
    assert "yields, over its 10 GiB share" in gputui("list").out
    recording.set_heartbeat(state="queued", devices=(), queue_place=2)
    assert "number 2 in the queue (1..4 towers, yields" in gputui("list").out
    recording.set_heartbeat(starts_at=time.time() + 20 * 60 + 50, or_sooner=True)
    assert "(starts within 20m, " in gputui("list").out
    assert "starts by about " in " ".join(words(gputui("status", "prose").out))
    status = json.loads(gputui("status", "prose", "--json").out)
    fields = ("min_towers", "max_towers", "yields", "memory_share", "queue_place")
    assert [status[name] for name in fields] == [1, 4, True, 10 * GIB, 2]
    recording.set_heartbeat(state="stopped")
    assert json.loads(gputui("status", "prose", "--json").out)["queue_place"] is None
