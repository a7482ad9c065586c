"""The policy of elastic runs, on a clock that the test turns."""

import pytest

from gputui.engine.config.schema import ElasticConfig
from gputui.engine.devices.device import Device
from gputui.engine.devices.elastic import ElasticPolicy, Move, Setbacks

CARDS = [Device("gpu", index, f"GPU-{index}") for index in range(5)]
CONFIG = ElasticConfig(idle_seconds=30, idle_moves=5)


class Worker:
    """Follows the policy from one worker to the next, as a run with --towers 1..4 does."""

    def __init__(self, count, cost=2.0):
        self.now, self.cost = 1000.0, cost
        self._start(CARDS[:count], Setbacks(), None)

    def _start(self, devices, setbacks, move):
        self.devices, self.policy = devices, ElasticPolicy(devices, setbacks, lambda: self.now)
        started, self.now = self.now, self.now + self.cost
        self.policy.arrive(move, started)

    def make(self, move):
        self._start(move.new, self.policy.setbacks, move)

    def look(self, spare, **options):
        options = {"maximum": 4, "config": CONFIG, "seconds_left": None} | options
        return self.policy.grow(spare, **options)

    def seconds_until_growth(self, spare, **options):
        began = self.now
        while not (move := self.look(spare, **options)):
            self.now += 1
            if self.now - began > 10_000:
                return None
        waited = self.now - began
        self.make(move)
        return waited

    def give_back(self, *cards):
        self.make(self.policy.shrink(dict.fromkeys(cards, "bob is waiting"), 1))


@pytest.mark.parametrize(("cost", "wait"), [(2, 30), (20, 100)])
def test_a_run_grows_to_its_maximum_after_a_wait_that_a_slow_move_lengthens(cost, wait):
    worker = Worker(1, cost)
    assert worker.seconds_until_growth(CARDS[1:]) == wait
    assert worker.devices == CARDS[:4]


def test_a_card_that_is_used_for_a_moment_starts_its_wait_again():
    worker = Worker(1)
    worker.look(CARDS[1:2])
    worker.now += 29
    worker.look([])
    assert worker.seconds_until_growth(CARDS[1:2]) == 30


def test_cards_that_came_free_close_together_are_taken_in_one_move():
    worker = Worker(1)
    for count, seconds in [(1, 10), (2, 15), (3, 5)]:
        assert not worker.look(CARDS[1 : 1 + count])
        worker.now += seconds
    assert worker.look(CARDS[1:4]).summary == (
        "borrowing GPU 1, GPU 2, because they have been idle for 20 s"
    )


def test_each_shrink_doubles_the_wait_up_to_a_limit_and_calm_forgets_them():
    worker, waits = Worker(2), []
    for _ in range(8):
        worker.give_back(CARDS[1])
        waits.append(worker.seconds_until_growth(CARDS[1:2]))
    assert waits == [60, 120, 240, 480, 960, 1920, 1920, 1920]
    worker.now += 24 * 3600
    assert worker.seconds_until_growth(CARDS[2:3]) == 30


def test_cards_that_are_given_back_one_by_one_are_one_setback():
    worker = Worker(4)
    for card in CARDS[1:4]:
        worker.give_back(card)
    assert worker.seconds_until_growth(CARDS[1:]) == 60


def test_a_neighbour_who_comes_and_goes_all_day_causes_few_moves():
    worker, moves = Worker(2), 0
    while worker.now < 24 * 3600:
        is_there = worker.now % 60 < 20
        if len(worker.devices) == 2:
            move = worker.policy.shrink({CARDS[1]: "bob is waiting"} if is_there else {}, 1)
        else:
            move = worker.look([] if is_there else CARDS[1:2])
        if move:
            worker.make(move)
            moves += 1
        worker.now += 1
    assert 1 < moves * worker.cost < 0.01 * 24 * 3600


@pytest.mark.parametrize(("seconds_left", "grows"), [(70, False), (90, True)])
def test_a_run_near_its_end_grows_only_if_that_pays(seconds_left, grows):
    waited = Worker(1, cost=20).seconds_until_growth(CARDS[1:2], seconds_left=seconds_left)
    assert (waited is not None) == grows


def test_a_run_never_shrinks_below_its_minimum():
    policy = Worker(3).policy
    wanted = {CARDS[2]: "bob is waiting", CARDS[0]: "another process is on GPU 0"}
    assert policy.shrink(wanted, 3) is None
    assert policy.shrink(wanted, 2).summary == "giving back GPU 2, because bob is waiting"
    assert policy.shrink(wanted, 1).new == [CARDS[1]]


def test_a_run_at_its_minimum_leaves_a_shared_card_for_an_idle_one():
    worker = Worker(1)
    worker.seconds_until_growth(CARDS[1:2], crowded=CARDS[:1])
    assert worker.devices == CARDS[1:2]
    assert Move(old=CARDS[:1], new=CARDS[1:2], reason="", began=0).given_back == CARDS[:1]
