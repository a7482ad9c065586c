"""What a range of towers, --yield and --memory mean at a start, and what is refused."""

import pytest

from gputui.engine import client
from gputui.engine.client import InputError, Request
from gputui.engine.devices import choice
from gputui.engine.devices.device import cpus
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.tui.cli import options
from support import cards
from support.cards import GIB, NO_PID

pytestmark = pytest.mark.usefixtures("home")

ELASTIC = Request(towers=1, max_towers=4)


@pytest.fixture
def no_workers(monkeypatch):
    """Makes runs as usual, with a worker that exits at once."""
    monkeypatch.setattr(launch, "_worker_command", lambda *_: ["true"])


@pytest.mark.parametrize(
    ("towers", "memory", "expected"),
    [
        ("2", "10G", Request(towers=2, memory=10 * GIB)),
        ("2..2", "500M", Request(towers=2, memory=500 * 2**20)),
        ("1..4", "1.5GiB", Request(towers=1, max_towers=4, memory=3 * GIB // 2)),
        (None, "8gb", Request(memory=8 * GIB)),
        (None, "whole", Request(memory=0)),
    ],
)
def test_the_flags_become_a_request(towers, memory, expected):
    assert options.devices(towers, None, False, memory=memory) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"towers": "4..1"}, r"fewest first: 1\.\.4"),
        ({"towers": "0..2"}, r"from 1 to 64, not 0\.\.2"),
        ({"towers": "1..0"}, r"from 1 to 64, not 1\.\.0"),
        ({"towers": "1..65"}, "from 1 to 64"),
        ({"towers": "1-4"}, "a range such as"),
        ({"towers": "1.."}, "a range such as"),
        ({"towers": "5..8"}, "5 towers need 5 GPUs"),
        ({"towers": "1..2", "gpus": "0,1"}, "leave out --towers"),
        ({"towers": "1..2", "cluster": True}, "cannot change as it runs"),
        ({"yields": True, "cluster": True}, "cannot yield"),
        ({"memory": "10"}, "needs a unit, as in 10G"),
        ({"memory": "0G"}, "at least 1M"),
        ({"memory": "-1G"}, "a size such as"),
        ({"memory": "lots"}, "a size such as"),
    ],
)
def test_flags_that_cannot_work_are_refused(monkeypatch, flags, message):
    cards.install(monkeypatch, 4)
    with pytest.raises(InputError, match=message):
        choice.resolve(options.devices(**{"towers": None, "gpus": None, "cpu": False} | flags))


def test_a_range_passes_over_mig_slices(monkeypatch):
    simulated = cards.install(monkeypatch, 2)
    simulated[0].divide(0, 1)
    assert [card.label for card in choice.resolve(ELASTIC).candidates] == ["GPU 1"]
    simulated[1].divide(0)
    with pytest.raises(InputError, match="only one MIG slice"):
        choice.resolve(ELASTIC)


def test_a_range_takes_a_run_off_the_cpu_only_where_there_are_cards(monkeypatch):
    assert choice.resolve(ELASTIC, cpus(2)).candidates == cpus(1)
    cards.install(monkeypatch, 2)
    assert choice.resolve(ELASTIC, cpus(2)).maximum == 2


def test_a_resume_keeps_what_its_flags_do_not_replace():
    earlier = Request(towers=1, max_towers=4, yields=True, memory=GIB)
    assert Request().following(earlier) == earlier
    assert Request(towers=2).following(earlier) == Request(towers=2, yields=True, memory=GIB)
    assert Request(yields=False, memory=0).following(earlier) == ELASTIC


async def test_a_range_is_refused_where_more_towers_would_be_another_experiment(toy):
    with pytest.raises(InputError, match="downpour takes no range"):
        await toy.start({"train.mode": "downpour"}, devices=ELASTIC)
    with pytest.raises(InputError, match=r"train\.minutes takes no range"):
        await toy.start({"train.minutes": 5}, devices=ELASTIC)
    with pytest.raises(InputError, match="a script takes no range"):
        await client.run_command(["true"], devices=ELASTIC)
    with pytest.raises(InputError, match="a sweep fills idle GPUs"):
        await client.sweep("s", {"seed": "1,2"}, devices=ELASTIC, settings=toy.settings())
    assert await client.list_runs() == []


@pytest.mark.parametrize(
    ("count", "batch", "towers", "notice"),
    [
        (0, 8, 1, "borrows only GPUs, so the run stays on 1 CPU tower"),
        (2, 8, 2, "stops at 2: it can use 2 GPUs here"),
        (4, 3, 3, "stops at 3: 4 towers cannot share a batch of 3 rows"),
    ],
)
async def test_a_range_that_cannot_be_used_in_full_says_so(
    toy, monkeypatch, no_workers, count, batch, towers, notice
):
    cards.install(monkeypatch, count)
    run = await toy.start({"train.batch_size": batch}, devices=ELASTIC)
    assert len(await run.devices()) == towers
    assert notice in "".join(await run.start_notices())


async def test_the_settings_do_not_depend_on_what_was_free(monkeypatch, corpus, no_workers):
    simulated = cards.install(monkeypatch, 4)
    simulated[3].memory, simulated[3].capability = 4 * GIB, (7, 5)
    settings = {"model.name": "transformer", "model.width": 512, "train.batch_size": 16}

    async def started(request):
        run = await client.train(corpus, devices=request, settings=settings)
        await run.wait(timeout=60)
        return len(await run.devices()), RunFolder(run.folder).first_spec().config

    on_four, on_weakest = await started(ELASTIC), await started(Request(gpus=[3]))
    for card in simulated[1:]:
        card.running = {NO_PID: GIB}
    on_one, fixed = await started(ELASTIC), await started(Request())
    assert (on_four[0], on_one[0]) == (4, 1)
    assert on_four[1] == on_one[1] == on_weakest[1] != fixed[1]
