import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gputui.engine.devices import forecast, schedule
from gputui.engine.devices.forecast import Start
from gputui.engine.devices.schedule import CardState, Holding, Ticket

ANN, BOB, CAT = 1001, 1002, 1003
NOW = 1000


def hold(user, cards, ends, **more):
    return Holding(
        id=f"on {cards} {ends}", user=user, cards=tuple(cards), since=0, ends=ends, **more
    )


def wait(name, user, since, seconds=None, among="ab", **more):
    return Ticket(id=name, user=user, since=since, among=tuple(among), seconds=seconds, **more)


def start(name, holdings, tickets, **states):
    held = {key for holding in holdings for key in holding.cards}
    cards = {key: CardState(in_use=key in held, memory=80) for key in "ab"} | states
    return forecast.expected_start(name, cards, holdings, tickets, NOW)


def test_each_ticket_starts_when_those_before_it_have_ended():
    held = [hold(ANN, "a", 1100), hold(ANN, "b", 1500)]
    tickets = [wait("1st", BOB, 1, 50), wait("2nd", BOB, 2, 900), wait("both", BOB, 3, count=2)]
    starts = [start(ticket.id, held, tickets) for ticket in tickets]
    assert starts == [Start(1100, False), Start(1150, False), Start(2050, False)]


def test_the_replay_gives_turns_as_the_queue_does():
    held = [hold(ANN, "a", 5000), hold(CAT, "b", 1100)]
    assert start("ann", held, [wait("ann", ANN, 1, 10), wait("bob", BOB, 2, 70)]).time == 1170


@pytest.mark.parametrize("ends", [None, NOW - 600, math.nan, math.inf, 1e300])
def test_there_is_no_time_behind_a_run_whose_end_is_unknown_or_absurd(ends):
    assert start("t", [hold(ANN, "ab", ends)], [wait("t", BOB, 1)]) is None


@pytest.mark.parametrize("seconds", [None, -1e9, math.nan])
def test_there_is_no_time_behind_a_ticket_of_unknown_length(seconds):
    tickets = [wait("first", BOB, 1, seconds, count=2), wait("t", BOB, 2)]
    assert start("t", [hold(ANN, "ab", 1100)], tickets) is None


def test_a_run_with_no_end_on_another_usable_card_makes_the_time_only_a_bound():
    held = [hold(ANN, "a", None), hold(ANN, "b", 1100)]
    assert start("t", held, [wait("t", BOB, 1)]) == Start(1100, or_sooner=True)
    assert start("t", held, [wait("t", BOB, 1, among="b")]) == Start(1100, or_sooner=False)


def test_a_stranger_is_not_expected_to_leave():
    tickets = [wait("t", BOB, 1, count=2)]
    assert start("t", [hold(ANN, "a", 1100)], tickets, b=CardState(in_use=True)) is None


def test_a_borrowed_card_comes_at_once_and_its_lender_ends_later():
    held = [hold(ANN, "ab", 1100, minimum=1)]
    tickets = [wait("bob", BOB, 1, 9000), wait("cat", CAT, 2)]
    assert [start(ticket.id, held, tickets).time for ticket in tickets] == [NOW, 1200]


def test_a_run_that_yields_comes_back_before_later_ones_that_yield():
    held = [hold(ANN, "ab", 1100, yields=True)]
    tickets = [wait("bob", BOB, 1, 30, count=2), wait("later", ANN, 2, yields=True)]
    assert [start(ticket.id, held, tickets).time for ticket in tickets] == [NOW, 1130]


def test_a_share_starts_once_enough_of_a_card_is_free():
    held = [hold(ANN, "a", ends, memory=25) for ends in (1100, 1200, 1300)]
    tickets = [wait("t", BOB, 1, among="a", memory=50)]
    assert start("t", held, tickets, a=CardState(True, 80, 5)).time == 1200


def test_a_replay_over_hundreds_of_tickets_plans_for_a_few_at_a_time(monkeypatch):
    sizes, plan = [], schedule.plan
    monkeypatch.setattr(
        schedule, "plan", lambda *given: sizes.append(len(given[2])) or plan(*given)
    )
    tickets = [wait(str(n), BOB, n, 60) for n in range(500)]
    assert (
        start("499", [hold(ANN, "a", 1010), hold(ANN, "b", 1020)], tickets).time == 1020 + 249 * 60
    )
    assert sum(sizes) < 3 * len(tickets)


_SHAPES = st.tuples(
    st.sampled_from([ANN, BOB]), st.integers(1, 2), st.sampled_from([None, 20]), st.booleans()
)


@given(st.lists(st.tuples(_SHAPES, st.integers(1, 9)), min_size=1, max_size=14))
def test_planning_for_the_first_of_each_kind_gives_the_times_of_planning_for_all(drawn):
    held = [hold(CAT, "a", 1003), hold(ANN, "b", 1005, memory=20)]
    tickets = [
        wait(str(n), user, n, seconds, count=count, memory=memory, yields=yields)
        for n, ((user, count, memory, yields), seconds) in enumerate(drawn)
    ]
    # A card that does not exist makes each ticket a kind of its own, and changes nothing else.
    unlike = [replace(t, among=(*t.among, t.id)) for t in tickets]
    last = tickets[-1].id
    assert start(last, held, tickets).time == start(last, held, unlike).time
