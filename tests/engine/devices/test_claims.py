import pytest

from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
from gputui.engine.errors import InputError
from support import cards as simulated
from support.cards import GIB


@pytest.fixture
def cards(monkeypatch, home):
    return simulated.install(monkeypatch, 3)


@pytest.fixture
def book(cards):
    made = []

    def book(**request):
        made.append(claims.book(Request(**request))[1])
        return made[-1]

    yield book
    for claim in made:
        claim.keep([])


def look(claim):
    """The cards that it gets, or else its place in the queue."""
    devices, place = claims.redeem(claim, claims.wanted(claim))
    return [device.label for device in devices] or place


def test_a_card_goes_to_the_first_in_line_whoever_looks_first(book):
    running = [book(queue=True) for _ in range(3)]
    assert not any(claim.ticket for claim in running)
    first, second = book(queue=True), book(queue=True)
    assert (look(first), look(second)) == (1, 2)

    running[1].keep([])
    assert look(second) == 2
    with pytest.raises(InputError, match="0 idle.*--queue"):
        book()
    assert (look(first), look(second)) == (["GPU 1"], 1)
    assert not first.ticket


def test_a_large_run_is_not_starved_and_leaving_the_line_frees_what_was_set_aside(book):
    book(towers=2)
    large, small = book(towers=2, queue=True), book(queue=True)
    assert (look(large), look(small)) == (1, 2)
    large.keep([])
    assert look(small) == ["GPU 2"]


def test_a_named_card_is_waited_for_through_a_foreign_process_and_holds_up_no_other(book, cards):
    cards[0].used = 30 * GIB
    named = book(gpus=[0], queue=True)
    assert str(claims.wanted(named)) == "GPU 0" and look(named) == 1
    assert list(book(queue=True).descriptors) == [cards[1].uuid]
    cards[0].used = 0
    assert look(named) == ["GPU 0"]


def test_a_card_that_two_share_is_free_when_both_have_gone(book):
    one, other, waiting = book(gpus=[2]), book(gpus=[2]), book(gpus=[2], queue=True)
    one.keep([])
    assert look(waiting) == 1
    other.keep([])
    assert look(waiting) == ["GPU 2"]


def test_a_queued_run_is_sized_for_the_weakest_card_that_it_may_get(book, cards):
    cards[1].total = 8 * GIB
    book(towers=3)
    devices, claim = claims.book(Request(queue=True))
    with claim:
        assert [device.memory for device in devices] == [8 * GIB]


def test_a_card_that_was_given_back_is_regained_only_while_it_is_free(book, cards):
    devices, claim = claims.book(Request(towers=2))
    with claim:
        claim.keep(devices[:1])
        with book(gpus=[1]):
            assert not claims.regain(claim, devices[1:])
        cards[1].used = 30 * GIB
        assert not claims.regain(claim, devices[1:])
        cards[1].used = 0
        assert claims.regain(claim, devices[1:])
        assert claims.unavailable() == {cards[0].uuid, cards[1].uuid}
