from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gputui.engine.devices import schedule
from gputui.engine.devices.schedule import PATIENCE_SECONDS, CardState, Holding, Ticket

ANN, BOB, CAT = 1001, 1002, 1003


def hold(name, user, cards, since=0, **more):
    return Holding(id=name, user=user, cards=tuple(cards), since=since, **more)


def wait(name, user, since, count=1, among="abcd", **more):
    return Ticket(id=name, user=user, since=since, count=count, among=tuple(among), **more)


def plan(holdings, tickets, now=100, **states):
    cards = {key: CardState(memory=80) for key in "abcd"} | states
    return schedule.plan(cards, holdings, tickets, now)


def test_a_card_goes_to_the_user_who_holds_the_fewest_and_then_to_the_earliest():
    held = [hold("h1", ANN, "ab"), hold("h2", BOB, "c")]
    tickets = [wait("ann", ANN, 1), wait("bob", BOB, 2), wait("cat", CAT, 3)]
    assert plan(held, tickets).grants == {"cat": ["d"]}
    assert plan(held, tickets[:2]).grants == {"bob": ["d"]}


def test_cards_that_come_free_together_are_dealt_among_the_users():
    tickets = [wait(f"ann{n}", ANN, n) for n in range(4)] + [wait("bob", BOB, 9)]
    assert list(plan([], tickets).grants) == ["ann0", "bob", "ann1", "ann2"]


def test_a_large_request_sets_cards_aside_but_not_those_that_it_cannot_use():
    large, small = wait("large", BOB, 1, 3, among="abc"), wait("small", CAT, 2)
    result = plan([hold("h", ANN, "a")], [large, small, wait("next", CAT, 3)])
    assert (result.set_aside["large"], result.grants) == (["b", "c"], {"small": ["d"]})


def test_a_user_who_holds_a_card_is_passed_over_only_for_so_long():
    held = [hold("h1", ANN, "a"), hold("h2", BOB, "bc")]
    for now, granted in ((PATIENCE_SECONDS, {"small": ["d"]}), (PATIENCE_SECONDS + 2, {})):
        tickets = [wait("large", ANN, 1, 3), wait("small", CAT, now)]
        assert plan(held, tickets, now).grants == granted


def test_a_card_in_use_outside_the_queue_is_neither_granted_nor_spare():
    result = plan([], [wait("t", ANN, 1)], a=CardState(in_use=True))
    assert (result.grants, result.spare) == ({"t": ["b"]}, ["c", "d"])


def test_a_ticket_that_can_never_start_holds_up_nobody():
    assert plan([], [wait("never", ANN, 1, 5), wait("t", BOB, 2)]).grants == {"t": ["a"]}


def test_an_elastic_run_starts_on_what_is_left_after_everyone_else():
    tickets = [wait("elastic", ANN, 1, maximum=4), wait("plain", BOB, 2)]
    assert plan([], tickets).grants == {"elastic": ["a", "c", "d"], "plain": ["b"]}


def test_borrowed_cards_are_recalled_for_other_users_down_to_the_minimum():
    held = [hold("elastic", ANN, "abcd", minimum=2)]
    assert plan(held, [wait("own", ANN, 1)]).recalls == {}
    assert plan(held, [wait("too large", BOB, 1, 3)]).recalls == {}
    result = plan(held, [wait(f"t{n}", user, n) for n, user in enumerate((BOB, BOB, CAT))])
    assert result.recalls == {"elastic": {"d": BOB, "c": CAT}} and result.soon == {"t0", "t2"}


def test_a_run_that_yields_leaves_for_its_own_user_but_not_for_another_that_yields():
    held = [hold("h", BOB, "abc"), hold("low", ANN, "d", yields=True)]
    assert plan(held, [wait("own", ANN, 1)]).recalls == {"low": {"d": ANN}}
    assert plan(held, [wait("other", CAT, 1, yields=True)]).recalls == {}


def test_a_ticket_that_yields_goes_after_every_other():
    tickets = [wait("low", CAT, 1, yields=True), wait("plain", ANN, 2)]
    assert plan([hold("h", ANN, "abc")], tickets).grants == {"plain": ["d"]}


def test_a_run_that_yields_leaves_before_an_elastic_one_shrinks_and_frees_all_its_cards():
    held = [hold("elastic", ANN, "ab", minimum=1), hold("low", ANN, "cd", yields=True)]
    result = plan(held, [wait("t1", BOB, 1), wait("t2", CAT, 2)])
    assert (list(result.recalls), result.soon) == (["low"], {"t1", "t2"})


def test_naming_a_card_takes_it_from_a_run_that_yields():
    held = [hold("low", ANN, "a", yields=True), hold("named", BOB, "a", since=5)]
    assert plan(held, []).recalls == {"low": {"a": BOB}}


def test_shares_fill_one_card_up_to_what_is_declared_and_what_is_free():
    tickets = [wait(f"t{n}", ANN, n, memory=30) for n in range(3)]
    assert plan([], tickets).grants == {"t0": ["a"], "t1": ["a"], "t2": ["b"]}
    greedy = CardState(in_use=True, memory=80, free_memory=20)
    assert plan([hold("h", BOB, "a", memory=10)], tickets[:1], a=greedy).grants == {"t0": ["b"]}


def test_no_share_joins_a_card_that_an_earlier_ticket_wants_whole():
    held = [hold("h1", ANN, "abc"), hold("h2", ANN, "d", memory=10)]
    small = wait("small", CAT, 2, memory=10)
    assert plan(held, [small]).grants == {"small": ["d"]}
    assert plan(held, [wait("whole", BOB, 1), small]).grants == {}


_RUNS = st.lists(
    st.fixed_dictionaries(
        {
            "user": st.sampled_from([ANN, BOB, CAT]),
            "count": st.integers(1, 3),
            "maximum": st.sampled_from([None, 4]),
            "memory": st.sampled_from([None, 30, 50]),
            "yields": st.booleans(),
        }
    ),
    max_size=8,
)


@given(_RUNS, _RUNS)
def test_no_plan_overfills_a_card_or_recalls_what_is_not_owed(first, second):
    def start(tickets, result):
        return [
            hold(
                t.id, t.user, result.grants[t.id], memory=t.memory, yields=t.yields,
                minimum=t.count if t.maximum else None,
            )
            for t in tickets
            if t.id in result.grants
        ]  # fmt: skip

    earlier = [wait(f"e{n}", since=n, **run) for n, run in enumerate(first)]
    later = [wait(f"l{n}", since=n, **run) for n, run in enumerate(second)]
    held = start(earlier, plan([], earlier))
    result = plan(held, later)
    used = Counter()
    for holding in held + start(later, result):
        used.update(dict.fromkeys(holding.cards, holding.memory or 80))
    assert max(used.values(), default=0) <= 80 and used.keys().isdisjoint(result.spare)
    for holding in held:
        kept = len(holding.cards) - len(result.recalls.get(holding.id, ()))
        assert holding.yields or kept >= (holding.minimum or len(holding.cards))
    assert plan(held, later[::-1]) == result
