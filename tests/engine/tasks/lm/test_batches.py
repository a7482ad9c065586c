import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from gputui.engine.sharding import split_rows
from gputui.engine.tasks.lm.batches import ScoringRows, TrainingRows

ONE_SHARD = np.array([0])


def test_uneven_shares_are_contiguous_with_the_larger_first():
    assert split_rows(64, 3) == [range(22), range(22, 43), range(43, 64)]
    assert [len(rows) for rows in split_rows(8, 3)] == [3, 3, 2]


@given(st.integers(2, 3000), st.integers(1, 9), st.integers(1, 9))
def test_windows_join_up_into_rows_of_consecutive_bytes(size, batch, window):
    updates = (size - 1) // (batch * window)
    assume(updates)
    windows = list(TrainingRows(np.arange(size), ONE_SHARD, batch, window))
    inputs = np.hstack([w.inputs for w in windows])
    assert len(windows) == updates
    assert (inputs.ravel() == np.arange(batch * updates * window)).all()
    assert (np.hstack([w.targets for w in windows]) == inputs + 1).all()
    assert windows[0].reset.all()
    assert not any(w.reset.any() for w in windows[1:])


def test_a_row_is_reset_when_it_enters_a_new_shard():
    rows = TrainingRows(np.arange(25), np.array([0, 4, 18]), batch=2, window=4)
    # The rows' windows start at 0, 4, 8 and at 12, 16, 20.
    assert [w.reset.tolist() for w in rows] == [[True, True], [True, False], [False, True]]


@given(st.integers(2, 6000), st.integers(1, 9), st.integers(1, 70))
def test_scoring_predicts_every_byte_but_the_first_once_from_the_one_before(size, batch, window):
    windows = list(ScoringRows(np.arange(size), batch, window))
    targets = np.concatenate([w.targets[w.weights == 1] for w in windows])
    inputs = np.concatenate([w.inputs[w.weights == 1] for w in windows])
    assert sorted(targets) == list(range(1, size))
    assert (inputs == targets - 1).all()
