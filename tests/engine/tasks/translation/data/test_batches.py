import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputui.engine.config import keys
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import (
    END,
    PAD,
    START,
    UNK,
    EvalSentences,
    LengthBounds,
    SubwordVocabulary,
    TrainingPairs,
    WordVocabulary,
)
from gputui.engine.tasks.translation.data.encoded import EncodedSentences


def config(seed=0, **train):
    return keys.build(
        TranslationConfig,
        {"seed": seed} | {f"train.{name}": value for name, value in train.items()},
    )


def numbered(lengths):
    """Pair i consists of the token 4 + i."""
    sides = zip(*lengths, strict=True)
    return TrainingPairs(
        *(EncodedSentences.of([[4 + i] * n for i, n in enumerate(side)]) for side in sides)
    )


def same(plan, other):
    return len(plan) == len(other) and all(
        np.array_equal(a, b)
        for batches in zip(plan, other, strict=True)
        for a, b in zip(*batches, strict=True)
    )


def filled(plan):
    return sum(batch.weights.sum() for batch in plan) / sum(batch.weights.size for batch in plan)


@pytest.fixture(scope="module")
def lengths():
    random = np.random.default_rng(0)
    source = np.ceil(random.lognormal(2.2, 0.5, 10_000))
    return np.array([source, np.ceil(source * random.lognormal(0.1, 0.15, 10_000))], np.int32).T


@pytest.fixture(scope="module")
def training(lengths):
    return numbered(lengths.tolist())


def test_a_batch_is_laid_out_for_teacher_forcing():
    [batch] = TrainingPairs(EncodedSentences.of([[4, 5]]), EncodedSentences.of([[6]])).plan(
        config(batch_size=2), 0
    )
    assert batch.source.tolist() == [[4, 5, END], [END, PAD, PAD]]
    assert batch.inputs.tolist() == [[START, 6], [START, PAD]]
    assert batch.targets.tolist() == [[6, END], [PAD, PAD]]
    assert batch.weights.tolist() == [[1, 1], [0, 0]]
    assert [part.dtype for part in batch] == [np.int64, np.int64, np.int64, np.float32]


@settings(deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=80),
    st.integers(1, 9),
    st.sampled_from([0, 1, 30, 100]),
    st.sampled_from([0, 1, 2, 3, 10**30]),
)
def test_an_epoch_holds_every_pair_once_within_the_limits(lengths, size, tokens, pool):
    plan = numbered(lengths).plan(config(batch_size=size, batch_tokens=tokens, pool=pool), 3)
    seen = []
    for batch in plan:
        rows, real = len(batch.source), int(batch.weights.any(axis=1).sum())
        assert (*batch.source.shape, batch.targets.shape[1]) in plan.shapes
        assert 1 <= real <= rows <= size
        assert not tokens or rows == 1 or batch.targets.size <= tokens
        for source, targets in zip(batch.source[:real], batch.targets[:real], strict=True):
            assert source[0] == targets[0]
            seen.append((source[0] - 4, (list(source).index(END), list(targets).index(END))))
    assert sorted(seen) == list(enumerate(lengths))


@pytest.mark.parametrize("pool", [0, 1, 4, 7])
def test_batches_counted_in_sentences_are_full(training, pool):
    plan = training.plan(config(batch_size=50, pool=pool), 0)
    assert [len(plan.members(position)) for position in range(len(plan))] == [50] * 200


@pytest.mark.parametrize("tokens", [0, 600])
def test_sorting_more_batches_together_pads_less(training, tokens):
    shuffled, pooled, whole = (
        filled(training.plan(config(batch_size=64, batch_tokens=tokens, pool=pool), 0))
        for pool in (1, 4, 0)
    )
    assert 1.3 * shuffled < pooled < whole
    assert whole > 0.8


@pytest.mark.parametrize("pool", [0, 1, 4])
def test_a_run_has_few_shapes(training, pool):
    plans = [training.plan(config(seed, batch_tokens=600, pool=pool), seed) for seed in range(3)]
    assert len({(b.source.shape, b.targets.shape) for plan in plans for b in plan}) <= 12


def test_a_plan_depends_on_seed_and_epoch_alone(lengths):
    def plan(seed, epoch):
        return numbered(lengths[:300].tolist()).plan(config(seed, token_dropout=0.1), epoch)

    used = plan(1, 2)
    used[3].source[:] = 0
    assert same(used, plan(1, 2))
    assert not same(used, plan(1, 3))
    assert not same(used, plan(2, 2))


def test_token_dropout_hides_real_inputs_and_never_a_target(training):
    clean, noisy = (training.plan(config(batch_size=500, token_dropout=p), 0)[0] for p in (0, 0.2))
    assert np.array_equal(clean.targets, noisy.targets)
    for before, after in ((clean.source, noisy.source), (clean.inputs, noisy.inputs)):
        assert np.array_equal(before != after, after == UNK)
        assert np.array_equal(before[before <= END], after[before <= END])
        assert np.mean(after[before > END] == UNK) == pytest.approx(0.2, abs=0.03)


def test_subword_sampling_changes_the_pieces_but_not_the_text_or_shapes(sentences):
    pieces = SubwordVocabulary.learn(sentences, 120)
    side = EncodedSentences.of(pieces.encode(sentences[:200]))
    training = TrainingPairs(side, side, (pieces, pieces))
    plain, drawn, again = (training.plan(config(subword_sampling=p), 0) for p in (0, 0.1, 0.1))
    assert same(drawn, again)
    assert not same(drawn, plain)
    for before, after in zip(plain, drawn, strict=True):
        for old, new in zip(before[:3], after[:3], strict=True):
            assert old.shape == new.shape
            assert list(map(pieces.decode, old)) == list(map(pieces.decode, new))
    assert same(training.plan(config(subword_sampling=1e6), 0), plain)


def test_eval_sentences_are_scored_once_against_their_first_reference():
    words = WordVocabulary.learn(["a b c"])
    eval_sentences = EvalSentences(
        ["a", "", "b " * 9, "c", "a"], [["b", "c"], ["a"], ["c " * 9], [""], ["a"]], words, words
    )
    plan = eval_sentences.batches(
        keys.build(
            TranslationConfig,
            {"train.batch_size": 4, "data.max_length": 3, "train.token_dropout": 0.9},
        )
    )
    pairs = [
        (words.decode(source), words.decode(targets))
        for batch in plan
        for source, targets, weights in zip(batch.source, batch.targets, batch.weights, strict=True)
        if weights.any()
    ]
    assert sorted(pairs) == [("", "a"), ("a", "a"), ("a", "b"), ("b b b", "c c c"), ("c", "")]
    assert len(EvalSentences([], [], words, words).batches(config())) == 0


def test_the_length_bounds_hold_for_nearly_all_pairs_and_ignore_outliers(lengths):
    source, target = np.append(lengths, [[1, 200], [200, 1]], axis=0).T
    bounds = LengthBounds.of(source, target)
    within = (bounds.shortest * source <= target) & (
        target <= bounds.longest * source + bounds.slack
    )
    assert within.mean() >= 0.999
    assert 0.5 < bounds.shortest < bounds.longest < 2
    assert bounds.slack < 20
