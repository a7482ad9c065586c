"""Tracing the rows of a token model's batch back to files."""

import numpy as np

from gputui.engine.events import BatchSlice
from gputui.engine.tasks.tokens.excerpts import excerpts
from support.token_data import prepare, write_records

SECOND_ROW = BatchSlice(tower=1, rows=(1, 2), epoch=2, position=1, plan=0)


def traced(run, folder):
    """Return the excerpts of one row, having checked that they are of that row."""
    found, _ = excerpts(run, folder, SECOND_ROW)
    opened = run.data.open(run.config, folder)
    assert found[0].text.startswith(opened.tokenizer.decode(opened.plan(1)[1].inputs[1][:8]))
    return found


def test_each_packed_example_is_traced_to_its_record(tmp_path):
    records = [{"text": f"this is line {number}."} for number in range(1, 100)]
    found = traced(prepare(write_records(tmp_path / "a.jsonl", records)), tmp_path / "run")
    assert len(found) > 1
    for excerpt in found:
        assert excerpt.text == f"this is line {excerpt.lines[0]}.<|im_end|>"


def test_plain_text_is_traced_to_its_lines(tmp_path):
    lines = [f"line {number}\n" for number in range(1, 200)]
    (tmp_path / "a.txt").write_text("".join(lines))
    excerpt = traced(prepare(tmp_path / "a.txt"), tmp_path / "run")[0]
    first, last = excerpt.lines
    assert excerpt.text in "".join(lines[first - 1 : last])
    assert len(excerpt.text.splitlines()) == last - first + 1


def test_token_ids_are_traced_to_their_bytes(tmp_path):
    ids = np.random.default_rng(0).integers(70, 90, 1000).astype("<u2")
    ids.tofile(tmp_path / "a.bin")
    run = prepare(tmp_path / "a.bin")
    excerpt = traced(run, tmp_path / "run")[0]
    start, stop = excerpt.bytes
    assert run.data.tokenizer.open(tmp_path).decode(ids[start // 2 : stop // 2]) == excerpt.text
