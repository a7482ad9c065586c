"""Packing examples, and cutting text, into batches."""

from collections import Counter

import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.data.batches import scoring_batches
from gputui.engine.tasks.tokens.data.packing import pack
from support.token_data import chat, examples, prepare, write_records

CHATS = [chat(f"say {number}", "the cat " * (1 + number % 5)) for number in range(40)]


def pieces(batches):
    """Return the inputs and the trained targets of each example in some batches."""
    found = []
    for batch in batches:
        for inputs, targets, weights, positions, shared, _ in zip(*batch, strict=True):
            starts = np.flatnonzero((positions == shared) | (positions == 0))
            for own in np.split(np.arange(len(inputs)), starts)[1:]:
                part = np.concatenate([np.arange(shared), own]) if positions[own[0]] else own
                if weights[part].any():
                    assert positions[part].tolist() == list(range(len(part)))
                    found.append((tuple(inputs[part]), tuple(targets[part][weights[part] > 0])))
    return found


@pytest.mark.parametrize(("low", "high", "room"), [(1, 257, 256), (35, 70, 256), (1, 3, 2)])
def test_packing_keeps_every_length_and_leaves_little_room(low, high, room):
    lengths = np.random.default_rng(0).integers(low, high, 200_000)
    packed, bounds = pack(lengths, room)
    filled = np.add.reduceat(packed, bounds[:-1])
    assert np.array_equal(np.bincount(packed), np.bincount(lengths))
    assert filled.max() <= room
    assert filled.mean() > 0.96 * room


def test_each_example_is_in_every_epoch_once_or_else_held_out(tmp_path):
    run = prepare(write_records(tmp_path / "a.jsonl", CHATS), {"valid.fraction": 0.2})
    opened = run.data.open(run.config, tmp_path / "run")
    # The newline after the last end token is left out, since nothing is learned from it.
    expected = Counter((tuple(ids[:-2]), tuple(np.compress(on, ids))) for ids, on in examples(run))
    held_out, first, second = map(pieces, (opened.validation, opened.plan(0), opened.plan(1)))
    assert (len(held_out), opened.examples) == (8, 32)
    assert Counter(first + held_out) == Counter(second + held_out) == expected
    assert first != second
    assert first == pieces(run.data.open(run.config, tmp_path / "run").plan(0))
    assert len(opened.plan(0)) == len(opened.plan(1)) == run.data.updates(run.config)

    for prompt in opened.held_out_prompts(3):
        record = CHATS[int(prompt.text.removeprefix("say "))]["messages"]
        assert prompt.ids == opened.tokenizer.encode_chat(record[:1])
        assert prompt.reference == record[1]["content"]
        assert any(list(inputs[: len(prompt.ids)]) == prompt.ids for inputs, _ in held_out)


def test_each_token_of_continuous_text_is_a_target_once_in_any_epoch(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    np.arange(130, dtype="<u2").tofile(folder / "1.bin")
    np.arange(130, 300, dtype="<u2").tofile(folder / "2.bin")
    run = prepare(folder, {"train.seq_length": 16, "valid.fraction": 0.1})
    opened = run.data.open(run.config, tmp_path / "run")
    for batches, ids in [
        *((opened.plan(n), (1, 270)) for n in (0, 1)),
        (opened.validation, (271, 300)),
    ]:
        found = pieces(batches)
        assert sorted(n for _, targets in found for n in targets) == list(range(*ids))
        assert all(np.array_equal(np.add(inputs, 1), targets) for inputs, targets in found)
    assert set(pieces(opened.plan(0))) != set(pieces(opened.plan(1)))


def test_a_long_document_goes_on_in_further_rows(tmp_path):
    run = prepare(write_records(tmp_path / "a.jsonl", [{"text": "the cat 9 " * 90}]))
    found = pieces(run.data.open(run.config, tmp_path / "run").plan(0))
    assert len(found) > 1
    assert sorted(n for _, targets in found for n in targets) == sorted(examples(run)[0][0][1:])


@pytest.mark.parametrize("settings", [{}, {"tokenizer.name": "bpe"}])
def test_a_set_of_text_beside_chats_counts_its_bytes_whatever_the_tokenizer(tmp_path, settings):
    (text := tmp_path / "old.txt").write_text("\n" + "the café and 猫\n" * 60)
    file = write_records(tmp_path / "a.jsonl", CHATS)
    run = prepare(file, settings | {"data.sets.old": (str(text),)})
    named = run.data.open(run.config, tmp_path / "run").sets["old"]
    size = sum((batch.weights.sum(1) / batch.tokens_per_byte).sum() for batch in named)
    assert size == pytest.approx(text.stat().st_size - 1)
    scored = run.data.prepare_scored([text], run.config.data)
    assert pieces(scoring_batches(scored, run.config, tmp_path / "run")) == pieces(named)


@pytest.mark.parametrize(
    ("records", "settings", "reason"),
    [
        (CHATS, {"train.seq_length": 4}, "no answer within a row of 4 tokens"),
        ([chat("hello")], {}, "no example in it has an answer"),
        (CHATS[:1], {"valid.fraction": 0.1}, "validation data is too small"),
    ],
)
def test_a_set_with_no_target_is_refused(tmp_path, records, settings, reason):
    run = prepare(write_records(tmp_path / "a.jsonl", records), settings)
    with pytest.raises(InputError, match=reason):
        run.data.check(run.config)
