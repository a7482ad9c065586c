"""The simulated day, on cases that are small enough to work by hand."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

day = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/lab_day.py")))


def run(user, submitted, count, flexible=False):
    return day.Run(str(user), user, "multi", submitted, count, 1000, 60, False, flexible)


@pytest.mark.parametrize(
    ("queue", "taken_twice", "ends"),
    [
        (day.OwnQueues, 8, [1000, 3000, 3000]),
        (day.OwnQueuesWithoutRaces, 0, [1000, 2000, 3000]),
        (day.SharedQueue, 0, [1000, 2000, 3000]),
    ],
)
def test_only_separate_queues_give_freed_cards_to_both_who_wait(queue, taken_twice, ends):
    box = queue([run(0, 0, 8), run(1, 100, 8), run(2, 200, 8)])
    box.simulate()
    assert (box.taken_twice, sorted(each.ended for each in box.runs)) == (taken_twice, ends)


def test_an_elastic_run_gives_cards_back_in_one_step_and_pays_for_the_move():
    elastic, other = run(0, 0, 4, flexible=True), run(1, 500, 6)
    day.SharedQueueWithFlags([elastic, other]).simulate()
    assert other.started == 510
    assert elastic.ended == pytest.approx(500 + 30 + 500 * 2**0.85, abs=day.TICK)
