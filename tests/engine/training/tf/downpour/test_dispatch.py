from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gputui.engine.training.tf.downpour.dispatch import LEAD, Dispatcher, Item


@given(
    learners=st.integers(1, 6),
    slices=st.lists(st.integers(1, 6), min_size=1, max_size=25),
    chained=st.booleans(),
    bound=st.integers(0, 12),
    chance=st.randoms(use_true_random=False),
)
def test_each_item_is_applied_once_an_epoch_under_any_timing_and_failures(
    learners, slices, chained, bound, chance
):
    dispatcher = Dispatcher(learners, chained=chained)
    slices = [learners] * len(slices) if chained else slices
    plan = [Item(position, n) for position, count in enumerate(slices) for n in range(count)]
    retired = set()
    for _ in range(2):
        applied, given_at, ahead = [], {}, False
        for position in range(len(slices)):
            if not ahead:
                dispatcher.begin(position)
            # A reach of 0 is a drain, as before a command or a validation.
            last = min(position + chance.choice([0, 0, 1, 30]), len(slices) - 1)
            while True:
                for learner, item in dispatcher.hand_out(last, bound, slices.__getitem__):
                    assert learner not in retired and item not in applied
                    if chained and item.position:
                        assert Item(item.position - 1, item.slice) in applied
                    given_at[learner] = len(applied)
                if dispatcher.finished(position):
                    break
                learner = chance.choice(sorted(dispatcher.flying))
                if dispatcher.learners > 1 and chance.random() < 0.03:
                    dispatcher.retire(learner)
                    retired.add(learner)
                    continue
                item, staleness = dispatcher.land(learner)
                assert staleness == len(applied) - given_at[learner] <= bound
                applied.append(item)
            ahead = dispatcher.begun_beyond(position)
            if not ahead:
                assert not dispatcher.flying
                assert sorted(applied) == [item for item in plan if item.position <= position]
        assert Counter(applied) == Counter(plan)


def run_past_a_stuck_learner(bound):
    """How many updates the others get in while learner 0 never answers."""
    dispatcher, landed = Dispatcher(4, chained=False), 0
    dispatcher.begin(0)
    while True:
        list(dispatcher.hand_out(1000, bound, lambda _: 4))
        if list(dispatcher.flying) == [0]:
            return landed
        dispatcher.land(max(dispatcher.flying))
        landed += 1


def test_others_go_on_past_a_slow_learner_as_far_as_the_bounds_allow():
    assert run_past_a_stuck_learner(bound=10) == 10
    assert run_past_a_stuck_learner(bound=1000) == 4 * (LEAD + 1) - 1
