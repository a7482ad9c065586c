import os
import subprocess
import time

import pytest

from gputui.engine.devices import choice, claims, entries
from gputui.engine.devices.choice import Request
from gputui.engine.devices.queue_state import snapshot
from gputui.engine.errors import InputError
from support import cards as simulated
from support.box import Box
from support.cards import GIB
from support.trainers import FOREVER


@pytest.fixture
def cards(monkeypatch, home):
    return simulated.install(monkeypatch, 3)


@pytest.fixture
def reserve(cards):
    held = []

    def reserve(**request):
        held.append(claims.reserve(Request(**request))[1])
        return held[-1]

    yield reserve
    for claim in held:
        claim.release_except([])


def poll(claim):
    """Returns the cards that a queued claim gets, or else its position in the queue."""
    devices, position = claims.try_dequeue(claim, claims.queued_for(claim))
    return [device.label for device in devices] or position


def test_a_card_goes_to_the_first_in_line_whoever_polls_first(reserve):
    running = [reserve(queue=True) for _ in range(3)]
    assert not any(claim.ticket for claim in running)
    first, second = reserve(queue=True), reserve(queue=True)
    assert (poll(first), poll(second)) == (1, 2)

    running[1].release_except([])
    assert poll(second) == 2
    with pytest.raises(InputError, match="0 idle.*--queue"):
        reserve()
    assert (poll(first), poll(second)) == (["GPU 1"], 1)
    assert not first.ticket


def test_a_large_run_is_not_starved_and_leaving_the_line_frees_what_was_set_aside(reserve):
    reserve(towers=2)
    large, small = reserve(towers=2, queue=True), reserve(queue=True)
    assert (poll(large), poll(small)) == (1, 2)
    large.release_except([])
    assert poll(small) == ["GPU 2"]


def test_a_named_card_is_waited_for_through_a_foreign_process_and_holds_up_no_other(reserve, cards):
    cards[0].used = 30 * GIB
    named = reserve(gpus=[0], queue=True)
    assert str(claims.queued_for(named)) == "GPU 0" and poll(named) == 1
    assert reserve(queue=True).keys == (cards[1].uuid,)
    cards[0].used = 0
    assert poll(named) == ["GPU 0"]


def test_a_card_that_two_share_is_free_when_both_have_gone(reserve):
    one, other, waiting = reserve(gpus=[2]), reserve(gpus=[2]), reserve(gpus=[2], queue=True)
    one.release_except([])
    assert poll(waiting) == 1
    other.release_except([])
    assert poll(waiting) == ["GPU 2"]


def test_a_queued_run_is_sized_for_the_weakest_card_that_it_may_get(reserve, cards):
    cards[1].total = 8 * GIB
    reserve(towers=3)
    devices, claim = claims.reserve(Request(queue=True))
    with claim:
        assert [device.memory for device in devices] == [8 * GIB]


def test_a_card_that_was_given_back_is_reacquired_only_while_it_is_free(reserve, cards):
    devices, claim = claims.reserve(Request(towers=2))
    with claim:
        claim.release_except(devices[:1])
        with reserve(gpus=[1]):
            assert not claims.reacquire(claim, devices[1:])
        cards[1].used = 30 * GIB
        assert not claims.reacquire(claim, devices[1:])
        cards[1].used = 0
        assert claims.reacquire(claim, devices[1:])
        assert claims.unavailable() == {cards[0].uuid, cards[1].uuid}


async def test_real_workers_take_their_turns_on_simulated_cards(home, toy, monkeypatch, tmp_path):
    Box.install(monkeypatch, tmp_path, 2)
    first = await toy.start(FOREVER, devices=Request(towers=2))
    second = await toy.start(devices=Request(queue=True))
    state = claims.snapshot()
    assert [len(h.cards) for h in state.holdings] == [2] and len(state.tickets) == 1
    await first.stop()
    ended = await second.wait()
    assert (ended.state, ended.devices) == ("done", ("GPU 0",))


def test_a_run_that_was_granted_a_card_withdraws_if_another_got_there_first(reserve, monkeypatch):
    stale = [claims.snapshot()]
    first = reserve()
    monkeypatch.setattr(claims, "snapshot", lambda **_: stale.pop() if stale else snapshot())
    second = reserve()
    assert not stale and first.keys != second.keys and len(snapshot().holdings) == 2


def test_a_ticket_whose_process_is_stopped_keeps_no_card_and_wakes_in_its_place(reserve):
    running = reserve(towers=2)
    stopped = reserve(towers=3, queue=True)
    later = reserve(gpus=[0], queue=True)
    for descriptor in stopped.descriptors.values():
        os.utime(descriptor, (0, time.time() - entries.STALE_SECONDS - 1))
    assert claims.available_now(Request(queue=True)) and poll(later) == 1
    assert (poll(stopped), poll(later)) == (1, 2)
    running.release_except([])
    assert poll(stopped) == ["GPU 0", "GPU 1", "GPU 2"]


def test_a_child_keeps_a_claim_alive_as_it_changes_and_no_longer_than_it_lives(cards):
    devices, claim = claims.reserve(Request(towers=2))
    inherited = list(claim.descriptors.values())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=inherited):
        claim.release_except(devices[1:])
        claim.release_except([])
        assert claims.unavailable() == {cards[1].uuid}
    assert claims.unavailable() == set()


def test_a_start_waits_for_a_borrowed_or_yielded_card_instead_of_being_refused(reserve, cards):
    yielding = reserve(towers=3, yields=True)
    with pytest.raises(InputError, match="too few idle"):
        reserve(cluster=True)
    waiting = reserve()
    assert waiting.ticket and list(claims.recalled(yielding)) == [cards[2].uuid]
    claims.requeue(yielding, choice.resolve(Request(towers=3, yields=True)))
    assert (poll(yielding), poll(waiting)) == (2, ["GPU 0"])


def test_a_move_claims_only_the_cards_that_the_worker_lacks(reserve, cards):
    current, claim = claims.reserve(Request(yields=True))
    with claim:
        devices, more = claims.reserve(Request(towers=2), current, holds_current=True)
        with more:
            assert devices[0] == current[0] and more.keys == (cards[1].uuid,)
            assert claims.recalled(claim) == {}
