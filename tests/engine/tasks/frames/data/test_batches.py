import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputui.engine.io import cache
from gputui.engine.sharding import split_rows
from gputui.engine.tasks.frames.data import shuffle

quick = settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
LENGTHS = st.lists(st.integers(1, 12), min_size=2, max_size=12)
SMALL = st.integers(1, 7)


@pytest.fixture
def numbered(load, npz):
    """Frames whose feature is their number from 1, and whose target is minus that."""

    def numbered(lengths, **settings):
        ids = np.arange(1.0, sum(lengths) + 1)
        return load(npz(x=ids, y=-ids, lengths=lengths), frames_kind="regression", **settings)

    return numbered


def seen(plan, towers=1):
    values = []
    for batch in plan:
        for rows in split_rows(len(batch.weights), towers):
            features, labels, weights, _ = (part[rows.start : rows.stop] for part in batch[:4])
            assert (labels == -features).all()
            assert not features[weights == 0].any()
            values += features[weights == 1, 0].tolist()
    return values


@quick
@given(
    LENGTHS, SMALL, SMALL, SMALL, SMALL, st.sampled_from(["shuffled", "sequences"]), st.booleans()
)
def test_each_buffer_yields_every_frame_once(
    numbered, lengths, rows, time, towers, epoch, buffer, split
):
    loaded = numbered(
        lengths,
        frames_buffer=buffer,
        train_batch_size=rows,
        train_seq_length=time,
        valid_fraction=0.3 * split,
    )
    opened, config = loaded.opened, loaded.config
    trained = seen(opened.plan(config, epoch), towers)
    validated = seen(opened.validation(config), towers) if split else []
    assert sorted(trained + validated) == list(range(1, sum(lengths) + 1))
    assert len(trained) == loaded.data.frames
    assert len(opened.plan(config, 0)) == loaded.data.updates(config)


@quick
@given(LENGTHS, SMALL, SMALL, SMALL)
def test_a_slot_streams_whole_sequences_and_resets_between_them(
    numbered, lengths, rows, time, epoch
):
    loaded = numbered(lengths, train_batch_size=rows, train_seq_length=time)
    streams, current, idled = [], [None] * rows, False
    for batch in loaded.opened.plan(loaded.config, epoch):
        assert batch.weights.shape == (rows, time)
        assert batch.weights.any()
        for slot in range(rows):
            ids = batch.features[slot, : int(batch.weights[slot].sum()), 0].tolist()
            if not ids:
                assert batch.reset[slot]
                idled = True
            elif batch.reset[slot]:
                assert not idled, "a slot waited while a sequence was left"
                current[slot] = ids
                streams.append(ids)
            else:
                assert len(current[slot]) % time == 0
                current[slot] += ids
    whole = np.split(np.arange(1, sum(lengths) + 1), np.cumsum(lengths)[:-1])
    assert sorted(streams) == [part.tolist() for part in whole]


def test_a_finished_slot_takes_the_next_sequence_at_its_next_chunk(numbered):
    loaded = numbered([5, 1, 3], train_batch_size=2, train_seq_length=2)
    plan = loaded.data.eval_plan(loaded.data.train, loaded.config)
    assert [batch.features[..., 0].tolist() for batch in plan] == [
        [[1, 2], [6, 0]],
        [[3, 4], [7, 8]],
        [[5, 0], [9, 0]],
    ]
    assert [batch.reset.tolist() for batch in plan] == [[1, 1], [0, 1], [0, 0]]


def test_a_sequences_one_label_counts_only_on_its_last_frame(load, npz):
    path = npz(x=np.ones((5, 2)), y=["a", "b"], lengths=[3, 2])
    loaded = load(path, train_batch_size=2, train_seq_length=2)
    first, second = loaded.data.eval_plan(loaded.data.train, loaded.config)
    assert (first.weights.tolist(), second.weights.tolist()) == ([[0, 0], [0, 1]], [[1, 0], [0, 0]])
    assert (first.labels[1, 1], second.labels[0, 0]) == (1, 0)


def test_shuffled_batches_have_the_models_types_and_a_short_tail(load, npz):
    loaded = load(npz(x=np.ones((10, 4, 4), np.uint8), y=np.arange(10) % 2), train_batch_size=4)
    plan = loaded.opened.plan(loaded.config, 0)
    assert [batch.features.shape for batch in plan] == [(4, 4, 4), (4, 4, 4), (2, 4, 4)]
    assert [part.dtype for part in plan[2][:4]] == [np.float32, np.int64, np.float32, bool]
    with pytest.raises(IndexError):
        plan[3]


@pytest.mark.parametrize("buffer", ["shuffled", "sequences"])
def test_the_order_follows_from_seed_and_epoch_alone(numbered, buffer):
    def epoch(seed, number):
        loaded = numbered([2] * 20, seed=seed, frames_buffer=buffer)
        return seen(loaded.opened.plan(loaded.config, number))

    assert epoch(1, 0) == epoch(1, 0)
    assert epoch(1, 0) not in (epoch(1, 1), epoch(2, 0))


def test_validation_keeps_its_order(numbered):
    loaded = numbered([1] * 50, frames_buffer="shuffled", valid_fraction=0.5, train_batch_size=4)
    ids = seen(loaded.opened.validation(loaded.config))
    assert ids == sorted(ids)
    assert len(ids) == 25


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 1000])
def test_a_computed_shuffle_is_a_permutation(count, monkeypatch):
    monkeypatch.setattr(shuffle, "_MAX_LISTED", 0)
    assert sorted(shuffle.LazyPermutation(count, 3, 1)(np.arange(count))) == list(range(count))


def test_a_shuffle_of_a_trillion_frames_needs_no_list_of_them():
    first = shuffle.LazyPermutation(10**12, 0, 0)(np.arange(1000))
    assert len(set(first.tolist())) == 1000
    assert 0.45 < first.mean() / 10**12 < 0.55


def test_holding_out_does_not_depend_on_the_size_of_blocks(monkeypatch):
    held_out, cutoff = shuffle.hold_out(1000, 30, 5)
    monkeypatch.setattr(shuffle, "_BLOCK", 16)
    again, same = shuffle.hold_out(1000, 30, 5)
    assert (len(held_out), held_out.tolist(), cutoff) == (30, again.tolist(), same)


@pytest.mark.parametrize("lengths", [None, [3, 1, 2]])
def test_a_large_array_is_mapped_where_it_is(load, write, monkeypatch, lengths):
    monkeypatch.setattr(cache, "IN_PLACE_BYTES", 16)
    features = np.arange(1, 10, dtype=">f4").reshape(3, 3)
    folder = write("big/features.npy", features).parent
    write("big/labels.npy", -features)
    if lengths:
        write("big/lengths.npy", lengths)
    loaded = load(folder, frames_kind="regression")
    assert "read in place" in loaded.notices
    expected = [1, 2, 3, 4, 7, 8] if lengths else [1, 4, 7]
    assert sorted(seen(loaded.opened.plan(loaded.config, 0))) == expected


def test_a_long_epochs_batches_do_not_depend_on_the_order_of_access(numbered, monkeypatch):
    monkeypatch.setattr(shuffle, "_MAX_LISTED", 0)
    loaded = numbered([10_000], frames_buffer="shuffled", train_batch_size=300)
    plan, other = (loaded.opened.plan(loaded.config, 0) for _ in range(2))
    backwards = [other[position] for position in reversed(range(len(other)))]
    assert seen(plan) == seen(backwards[::-1])
    assert sorted(seen(plan)) == list(range(1, 10_001))
