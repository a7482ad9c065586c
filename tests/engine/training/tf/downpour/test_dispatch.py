from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gputui.engine.training.tf.downpour.dispatch import MAX_LOOKAHEAD, Dispatcher, WorkItem


@given(
    learners=st.integers(1, 6),
    slices=st.lists(st.integers(1, 6), min_size=1, max_size=25),
    chained=st.booleans(),
    bound=st.integers(0, 12),
    random=st.randoms(use_true_random=False),
)
def test_each_item_is_applied_once_an_epoch_under_any_timing_and_failures(
    learners, slices, chained, bound, random
):
    dispatcher = Dispatcher(learners, chained=chained)
    slices = [learners] * len(slices) if chained else slices
    plan = [WorkItem(position, n) for position, count in enumerate(slices) for n in range(count)]
    retired = set()
    for _ in range(2):
        applied, assigned_at, ahead = [], {}, False
        for position in range(len(slices)):
            if not ahead:
                dispatcher.begin(position)
            # A lookahead of 0 is a drain, as before a command or a validation.
            last = min(position + random.choice([0, 0, 1, 30]), len(slices) - 1)
            while True:
                for learner, item in dispatcher.assign(last, bound, slices.__getitem__):
                    assert learner not in retired and item not in applied
                    if chained and item.position:
                        assert WorkItem(item.position - 1, item.slice) in applied
                    assigned_at[learner] = len(applied)
                if dispatcher.finished(position):
                    break
                learner = random.choice(sorted(dispatcher.in_flight))
                if dispatcher.learners > 1 and random.random() < 0.03:
                    dispatcher.retire(learner)
                    retired.add(learner)
                    continue
                item, staleness = dispatcher.complete(learner)
                assert staleness == len(applied) - assigned_at[learner] <= bound
                applied.append(item)
            ahead = dispatcher.started_beyond(position)
            if not ahead:
                assert not dispatcher.in_flight
                assert sorted(applied) == [item for item in plan if item.position <= position]
        assert Counter(applied) == Counter(plan)


def run_past_a_stuck_learner(bound):
    """How many updates the others get in while learner 0 never answers."""
    dispatcher, completed = Dispatcher(4, chained=False), 0
    dispatcher.begin(0)
    while True:
        list(dispatcher.assign(1000, bound, lambda _: 4))
        if list(dispatcher.in_flight) == [0]:
            return completed
        dispatcher.complete(max(dispatcher.in_flight))
        completed += 1


def test_others_go_on_past_a_slow_learner_as_far_as_the_bounds_allow():
    assert run_past_a_stuck_learner(bound=10) == 10
    assert run_past_a_stuck_learner(bound=1000) == 4 * (MAX_LOOKAHEAD + 1) - 1
