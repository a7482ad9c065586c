"""Preparing the data of a token run: the kinds of file, and the choice of tokenizer."""

import csv
import gzip
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.tokens.data import reader
from gputui.engine.tasks.tokens.data.record import TokenData
from support.tiny_models import write_tiny_model
from support.token_data import chat, examples, marked, prepare, write_records

BPE = {"tokenizer.name": "bpe"}
TURNS = chat("say\n\nit", "hello")["messages"]
RENDERED = "<|im_start|>user\nsay\n\nit<|im_end|>\n<|im_start|>assistant\n«hello<|im_end|>»\n"
TEXT = "".join(f"the café is on line {number}\n" for number in range(1, 41))


def write_table(path, record):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist([record]), path)
    elif path.suffix == ".csv":
        cells = [v if isinstance(v, str) else json.dumps(v) for v in record.values()]
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([record, cells])
    else:
        path.write_text(json.dumps([record], indent=2))
    return path


def test_questions_under_other_names_are_not_trained_on_without_their_answers(tmp_path):
    path = write_table(tmp_path / "qa.csv", {"Question": "what is on it", "Answer": "cats"})
    with pytest.raises(InputError, match=r"pair 'Question' with 'Answer'\. Rename them"):
        prepare(path, BPE)
    assert prepare(path, BPE | {"data.field": "Question"}).data.train.fields == ("Question",)


def test_every_form_of_a_chat_gives_the_same_example(tmp_path):
    shared = [{"from": "human", "value": "say\n\nit"}, {"from": "gpt", "value": "hello"}]
    forms = [
        {"messages": TURNS, "prompt": "unused"},
        {"conversations": shared},
        {"prompt": TURNS[:1], "completion": TURNS[1:]},
        {"instruction": "say", "input": "it", "output": "hello"},
    ]
    (folder := tmp_path / "set").mkdir()
    for number, record in enumerate(forms):
        write_records(folder / f"{number}.jsonl", [record])
        for suffix in ("json", "parquet", "csv"):
            write_table(folder / f"{number}.{suffix}", record)
    assert marked(prepare(folder)) == [RENDERED] * 16


def test_only_the_completion_of_a_longer_chat_is_trained_on(tmp_path):
    record = {"prompt": chat("a", "b", "c")["messages"], "completion": TURNS[1:]}
    (text,) = marked(prepare(write_records(tmp_path / "a.jsonl", [record])))
    assert text.count("«") == 1
    assert text.endswith("«hello<|im_end|>»\n")


@pytest.mark.parametrize(
    ("record", "family", "expected"),
    [
        ({"prompt": "the cat ", "completion": "is"}, "llama", "the cat« is<|im_end|>»"),
        ({"text": "the cat"}, "llama", "t«he cat<|im_end|>»"),
        ({"text": "the cat"}, "mistral", "<|endoftext|>« the cat<|im_end|>»"),
    ],
)
def test_plain_strings_get_start_and_end_tokens_and_no_template(tmp_path, record, family, expected):
    file = write_records(tmp_path / "a.jsonl", [record])
    assert marked(prepare(file, family=family)) == [expected]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"id": 1}, "it has no 'messages'"),
        ({"messages": "hello"}, "'messages' is text that is not JSON"),
        ({"messages": [{"role": "usr", "content": "a"}]}, "message 1 has the role 'usr'"),
        ({"messages": [TURNS[0], {"role": "assistant"}]}, "message 2 has no content"),
        ({"messages": [{"role": "user", "content": [{}]}]}, "message 1 has a part that is not"),
    ],
)
def test_a_bad_record_is_named_by_file_and_line(tmp_path, record, reason):
    with pytest.raises(InputError, match=rf"a\.jsonl, line 2: {reason}"):
        prepare(write_records(tmp_path / "a.jsonl", [{"messages": TURNS}, record]), BPE)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_plain_text_gives_the_tokens_of_the_whole_however_it_is_saved(tmp_path, monkeypatch, save):
    monkeypatch.setattr(reader, "_PASSAGE_BYTES", 100)
    (tmp_path / "a.txt").write_bytes(save(TEXT))
    run = prepare(tmp_path / "a.txt")
    whole = run.data.tokenizer.open(cache.folder()).encode_text(TEXT)
    assert run.data.train.is_continuous
    assert [number for ids, _ in examples(run) for number in ids] == whole


def test_a_vocabulary_is_learned_from_a_pipe_as_from_its_file_and_outlives_it(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    source, sink = os.pipe()
    os.write(sink, TEXT.encode())
    os.close(sink)
    piped = prepare(f"/dev/fd/{source}", BPE)
    os.close(source)
    assert examples(piped) == examples(prepare(tmp_path / "a.txt", BPE))
    assert piped.data.reread(piped.config, None) == piped.data


def test_prepared_data_is_found_in_the_cache(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text(TEXT)
    first = prepare(tmp_path / "a.txt", BPE)
    monkeypatch.delattr(reader.SetReader, "_read")
    assert prepare(tmp_path / "a.txt", BPE) == first


def test_other_text_keeps_the_tokenizer_in_a_reload_or_after_init_from(tmp_path):
    (file := tmp_path / "a.txt").write_text(TEXT)
    run = prepare(file, BPE)
    file.write_text("quite other words " * 50)
    values = {"data.train": (str(file),)}
    for data in (run.data.reread(run.config, None), TokenData.prepare(values, None, run.data)):
        assert data.tokenizer == run.data.tokenizer
        assert data.train != run.data.train
    with pytest.raises(InputError, match="trained with no base"):
        TokenData.prepare(values | {"model.base": "other/model"}, None, run.data)


def test_a_tokenizer_is_taken_from_a_folder_or_a_file_but_never_with_a_base(tmp_path):
    (file := tmp_path / "a.txt").write_text(TEXT)
    model = write_tiny_model(tmp_path / "model")
    for name in (model, model / "tokenizer.json"):
        run = prepare(file, {"tokenizer.name": str(name)})
        assert run.data.base is None
        assert run.data.architecture(run.config).vocabulary == run.data.tokenizer.size
    with pytest.raises(InputError, match="cannot be set with a base"):
        prepare(file, BPE | {"model.base": str(model)})


def test_token_ids_are_read_in_place_and_checked(tmp_path):
    np.arange(300, dtype="<u2").tofile(file := tmp_path / "train.bin")
    run = prepare(file)
    assert run.data.train.files[0].in_place == str(file)
    assert run.data.train.open(tmp_path).read(5, 8)[0].tolist() == [5, 6, 7]
    with pytest.raises(InputError, match="the tokenizer that made it"):
        prepare(file, BPE)
    for ids, reason in [
        (np.array([1, 2, 999], "<u2"), "token 3 has the id 999"),
        (np.arange(100, dtype="<u4"), "32-bit"),
        (np.arange(3, dtype="u1"), "not uint16"),
    ]:
        ids.tofile(file)
        with pytest.raises(InputError, match=reason):
            prepare(file)
