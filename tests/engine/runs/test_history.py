import asyncio
import math

import msgspec
import pytest

from gputui.engine.events import (
    Command,
    Decision,
    Ended,
    Logged,
    Neighbour,
    Neighbours,
    Notice,
    Started,
    Step,
    Tower,
)
from gputui.engine.runs import journal
from gputui.engine.runs.away_summary import AwaySummary
from gputui.engine.runs.history import History
from gputui.engine.runs.history_reader import HistoryReader
from gputui.engine.runs.tower_history import TowerHistory

TWO = ["GPU 0", "GPU 1"]
ALICE = Neighbour(4242, "alice", "python")


def step(number, rate=100.0, devices=TWO):
    towers = [Tower(device=device, loss=number + i / 2) for i, device in enumerate(devices)]
    figures = {"loss": 1 / number, "lr": 1 / number, "tokens": 10 * number, "seconds": number / 4}
    return Step(step=number, rate=rate, towers=towers, metrics={"accuracy": 0.5}, **figures)


def started(number, devices=TWO):
    return Started(format=1, step=number, devices=devices)


def decision(number, reason, accepted=False):
    figures = {"valid_loss": 1.0, "best_loss": 1.0, "lr": 0.05}
    return Decision(step=number, round=1, accepted=accepted, reason=reason, **figures)


def stamped(*events):
    return [msgspec.structs.replace(event, seq=seq) for seq, event in enumerate(events, 1)]


def folded(*events):
    history = History()
    for event in stamped(*events):
        history.add(event)
    return history


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Several blocks, with a torn line, a restart that abandons steps, and a tower fewer."""
    events = stamped(
        started(0),
        *map(step, range(1, 4001)),
        Logged(step=4000, metrics={"norm": 2.0}),
        started(3000, TWO[:1]),
        *(step(number, devices=TWO[:1]) for number in range(3001, 12_001)),
    )
    lines = list(map(msgspec.json.encode, events))
    lines.insert(2000, b'{"event":"step","towers":[')
    path = tmp_path_factory.mktemp("long") / "events.jsonl"
    path.write_bytes(b"\n".join(lines) + b"\n")
    return path, events


async def test_a_fold_by_blocks_equals_one_by_events_however_many_advance_it(long):
    path, events = long
    reader, slow = HistoryReader(path, History()), History()
    interrupted = asyncio.create_task(reader.catch_up())
    await asyncio.sleep(0)
    interrupted.cancel()
    await asyncio.gather(reader.catch_up(), reader.catch_up())
    for event in events:
        slow.add(event)
    assert list(reader.history.steps) == list(range(1, 12_001))
    for name in ("seqs", "losses", "lrs", "rates", "tokens", "seconds", "metrics", "recent", "seq"):
        assert getattr(reader.history, name) == getattr(slow, name), name


async def test_a_tower_has_figures_for_as_long_as_it_took_part(long):
    reader = HistoryReader(long[0], TowerHistory())
    await reader.catch_up()
    towers = reader.history
    first, second = (towers.figures[device]["loss"] for device in TWO)
    assert list(towers.steps) == list(first) == list(range(1, 12_001))
    assert second[2999] == 3000.5
    assert [math.isnan(loss) for loss in second] == [False] * 3000 + [True] * 9000


@pytest.mark.parametrize("seq", [1, 2001, 7777, 13_003])
def test_an_event_is_found_by_its_number(long, seq):
    path, events = long
    assert journal.find(path, seq) == events[seq - 1]
    assert journal.find(path, 99_999) is None


def test_the_gate_and_commands_change_the_rate_and_the_schedules_drift_does_not():
    history = folded(
        started(0),
        *(step(1), decision(1, "new best", True)),
        *(step(2), decision(2, "no gain: rolled back to round 0, rate halved")),
        Command(id="a", ok=True, step=2, reason="set: valid.every = 5, optimizer.lr = 0.5"),
        Command(id="b", ok=False, step=2, reason="optimizer.lr = 9 is refused"),
        Command(id="c", ok=True, step=2, reason="set: valid.every = 9"),
        *(
            step(3),
            Notice(text="non-finite loss: rolled back to the last sound weights, rate halved"),
        ),
        decision(3, "accepted anyway: new best, halving undone", True),
        *(started(3), started(3, TWO[:1])),
    )
    assert [(one.step, one.kind) for one in history.milestones.entries] == [
        *[(2, "rejection"), (2, "lr"), (2, "lr"), (3, "lr"), (3, "lr")],
        *[(3, "restart"), (3, "resize")],
    ]
    assert history.milestones.entries[2].text == "optimizer.lr = 0.5"


def test_a_rejection_that_a_crash_abandoned_leaves_no_mark():
    history = folded(started(0), step(9), decision(9, "no gain, rate halved"), started(5))
    assert [one.kind for one in history.milestones.entries] == ["restart"]


def paced(*stretches):
    """Each is a number of steps and their rate, or an event to put between them."""
    events, number = [started(0)], 0
    for stretch in stretches:
        if isinstance(stretch, tuple):
            for _ in range(stretch[0]):
                number += 1
                events.append(step(number, stretch[1] * (1 + (number % 5 - 2) / 50)))
        else:
            events.append(msgspec.structs.replace(stretch, step=number))
    return folded(*events)


def on_card(*processes):
    return Neighbours(step=0, device="GPU 1", processes=list(processes))


def test_a_drop_is_put_down_to_the_process_that_came_with_it():
    old, brief = Neighbour(1, "bob", "old"), Neighbour(2, "carol", "brief")
    history = paced(
        *(on_card(old), (600, 100), on_card(old, brief), (20, 100), on_card(old), (13, 100)),
        *(on_card(old, ALICE), (100, 60), on_card(old), (100, 100)),
    )
    (drop,) = AwaySummary.since(history, 50).drops
    assert (drop.step, round(drop.usual_throughput, -1), round(drop.throughput, -1)) == (
        634,
        100,
        60,
    )
    assert 730 <= drop.recovered_step <= 745
    assert [(sighting.device, sighting.process) for sighting in drop.sightings] == [
        ("GPU 1", ALICE)
    ]


def test_a_drop_that_lasts_has_no_end_and_one_already_seen_is_no_news():
    history = paced((100, 100), (100, 50))
    assert [(d.recovered_step, d.sightings) for d in AwaySummary.since(history, 0).drops] == [
        (None, [])
    ]
    assert not AwaySummary.since(history, 150)


@pytest.mark.parametrize(
    "stretches",
    [
        [(100, 100), (10, 20), (100, 100)],
        [(100, 100), (100, 88)],
        [(100, 100), started(0, TWO[:1]), (100, 50)],
        [(3, 100)],
        [],
    ],
    ids=["a hiccup", "a slight fall", "a card given back", "a few steps", "no steps"],
)
def test_these_are_no_drops(stretches):
    assert AwaySummary.since(paced(*stretches), 0).drops == []


def test_an_ending_is_news_until_the_run_is_resumed():
    events = [started(0), step(1), Ended(state="stopped", reason="on request")]
    assert AwaySummary.since(folded(*events), 2).ended.state == "stopped"
    assert AwaySummary.since(folded(*events, started(1)), 2).ended is None


def test_many_decisions_do_not_push_a_notice_out_of_the_log():
    history = History()
    for event in stamped(Notice(text="early"), *(decision(n, "no gain") for n in range(600))):
        history.add(event)
    assert (history.log[0].text, history.log[-1].step, len(history.log)) == ("early", 599, 500)
