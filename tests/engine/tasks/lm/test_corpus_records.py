"""Corpora in JSON lines, Parquet and CSV, and folders that hold more than text."""

import csv
import gzip
import io
import json
import os
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gputui.engine import client, tasks
from gputui.engine.client import changes, forks
from gputui.engine.client.dry_run import report_on_data
from gputui.engine.config import document, keys
from gputui.engine.devices.device import cpus
from gputui.engine.errors import InputError
from gputui.engine.events import Decision
from gputui.engine.io import cache
from gputui.engine.io.compression import zstd
from gputui.engine.io.report import DataReport
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.lm import checks
from gputui.engine.tasks.lm import corpus as corpora
from gputui.engine.tasks.questions import DecodingOptions
from support.readers import written
from support.runs import TINY, events, prose
from support.waiting import DEADLINE

pytestmark = pytest.mark.usefixtures("home")

LM = tasks.get("lm")
PARAGRAPHS = [f"Émile {n}:\n{prose(150 + n).decode().strip()}" for n in range(60)]
TEXT = "".join(f"{paragraph}\n\n" for paragraph in PARAGRAPHS).encode()
RECORDS = [{"id": f"doc-{n}", "text": text} for n, text in enumerate(PARAGRAPHS)]
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
CHAT = {"prompt": "say hi to me", "messages": [{"role": "user", "content": "say hi to me"}]}


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def parquet(records):
    return written(lambda file: pq.write_table(pa.Table.from_pylist(records), file))


def table(records, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]), **dialect)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "a")
    return buffer.getvalue()


def content(corpus):
    return corpora.load(corpus, cache.folder())[0].tobytes()


def prepare(paths, settings=None):
    """The spec of a new run."""
    values = keys.check({"data.train": paths} | (settings or {}))
    return LM.prepare(values, cpus(1), lambda done, total: None)


@pytest.fixture
def save(tmp_path):
    """Writes files into the folder `set`, and returns the only file, or else the folder."""

    def save(files):
        for name, data in files.items():
            path = tmp_path / "set" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return path if len(files) == 1 else tmp_path / "set"

    return save


SAME_TEXT = {
    "txt": {"a.txt": TEXT},
    "jsonl": {"a.jsonl": jsonl(RECORDS)},
    "jsonl.zst": {"a.jsonl.zst": zstd.compress(jsonl(RECORDS))},
    "parquet shards": {f"part-{n}.parquet": parquet(RECORDS[n : n + 5]) for n in range(0, 60, 5)},
    "json": {"a.json": json.dumps(RECORDS, indent=1).encode()},
    "csv": {"a.csv": table(RECORDS)},
    "tsv.gz": {"a.tsv.gz": gzip.compress(table(RECORDS, delimiter="\t"))},
    "misnamed": {"a.txt": jsonl(RECORDS)},
}


@pytest.mark.parametrize("kind", SAME_TEXT)
def test_the_same_text_in_any_format_is_the_same_corpus(save, kind):
    assert content(prepare(save(SAME_TEXT[kind])).data.train) == TEXT


@pytest.mark.soak
async def test_the_same_text_in_any_format_gives_the_same_validation_loss(save, tmp_path):
    losses = []
    for kind in ("txt", "jsonl", "jsonl.zst", "parquet shards"):
        shutil.rmtree(tmp_path / "set", ignore_errors=True)
        run = await client.train(save(SAME_TEXT[kind]), settings=TINY | {"train.steps": 300})
        assert (await run.wait(DEADLINE)).state == "done"
        losses.append(events(run, Decision)[-1].valid_loss)
    # Only the shards differ, in that a row's state is zeroed where a file starts.
    assert losses[0] == losses[1] == losses[2] == pytest.approx(losses[3], rel=0.02)
    assert losses[0] < 3


@pytest.mark.parametrize("kind", ["jsonl.zst", "csv", "one parquet"])
def test_records_may_come_through_a_pipe_which_is_never_read_in_another_way(tmp_path, kind):
    (data,) = SAME_TEXT.get(kind, {"": parquet(RECORDS)}).values()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    spec = prepare(pipe)
    assert (content(spec.data.train), spec.data.reread(spec.config, None)) == (TEXT, spec.data)
    with pytest.raises(InputError, match="came through a pipe"):
        spec.data.reread(spec.revise({"data.field": "id"}).config, None)


def test_a_line_ends_with_a_newline_and_a_longer_document_with_a_blank_line(save):
    texts = ["a", "b\n", "\n", "c\nd", "e\nf\n", "g\nh\n\n", "\ni"]
    path = save({"a.jsonl": jsonl({"text": text} for text in texts)})
    assert content(prepare(path).data.train) == b"a\nb\n\nc\nd\n\ne\nf\n\ng\nh\n\n\ni\n\n"


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"title": "a title", "content": "some content", "TEXT": "the text"}, "TEXT"),
        ({"path": "a b.py", "content": "the text"}, "content"),
        ({"url": "http://a.b/c", "at": "2020-01-02 03:04", "review": "the text"}, "review"),
        ({"label": 1, "sentence": "the text"}, "sentence"),
    ],
)
@pytest.mark.parametrize(("name", "write"), [("a.jsonl", jsonl), ("a.csv", table)])
def test_the_obvious_field_is_taken_and_named(save, record, field, name, write):
    spec = prepare(save({name: write([record] * 2)}))
    assert content(spec.data.train) == b"the text\n" * 2
    said = f"joined 2 documents from the field '{field}' of 1 file into 18 B of text"
    assert spec.data.train.notices == (said,)


@pytest.mark.parametrize("field", ["meta.answer", 2])
def test_data_field_chooses_the_text_of_training_validation_and_sets(save, field):
    files = {f"{n}.jsonl": jsonl([{"text": "no", "meta": {"answer": n}}]) for n in "abc"}
    folder = save(files)
    held_out = {"data.valid": folder / "b.*", "data.sets.more": folder / "c.jsonl"}
    data = prepare(folder / "*.jsonl", held_out | {"data.field": field}).data
    assert list(map(content, data.stored)) == [b"a\n", b"b\n", b"c\n"]


def test_records_with_no_text_are_counted(save):
    records = [{"text": "a"}, {"text": ""}, {"text": None}, {"id": 1}, {"text": "b"}]
    corpus = prepare(save({"a.jsonl": jsonl(records)})).data.train
    assert (content(corpus), corpus.documents) == (b"a\nb\n", 2)
    assert corpus.notices[1] == "skipped 3 records with no text, first at a.jsonl, line 2"


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"a.jsonl": jsonl([{"q": "a b", "a": "c d"}])}, {}, "set data.field to one of q, a,"),
        ({"a.csv": b"x,y,kind\n1,2,cat\n3,4,dog\n"}, {}, "set data.field to one of x, y, kind,"),
        ({"a.jsonl": jsonl([CHAT])}, {}, "holds chats: 'messages' is a list of turns"),
        ({"a.parquet": parquet([CHAT])}, {"data.field": "messages"}, "Add --base MODEL"),
        ({"a.jsonl": jsonl(RECORDS)}, {"data.field": "body"}, "no column 'body'.*: id, text"),
        ({"a.jsonl": jsonl([{"text": ""}])}, {}, "has no text: skipped 1 record"),
        ({"a.txt": TEXT}, {"data.field": "text"}, "data.field is 'text', but .* plain text"),
        (SAME_TEXT["jsonl"], {"data.field": "id", "data.format": "bytes"}, "data.field has no use"),
        ({"a.json": b'{"name": "a b"}'}, {}, "one JSON object .*data.format=bytes"),
        ({"a.npy": written(np.save, np.ones(9))}, {}, "a NumPy array, .*data.format=bytes"),
        ({"a.gz": gzip.compress(b"%PDF-1.7\n")}, {}, "a PDF file, .*data.format=bytes"),
        ({"a.txt": PNG}, {}, "an image, .*data.format=bytes"),
        ({"a.png": PNG, "b.zip": zipped()}, {}, "no text to read .*a.png, b.zip.*data.format"),
        (
            {"a.arrow": b"\xff\xff\xff\xff\x08\1\0\0", "state.json": b"{}", "README.md": b"Hi"},
            {},
            "no text to read .*a.arrow.*state.json.*README.md",
        ),
        ({"a.jsonl": jsonl([CHAT]), "README.md": TEXT}, {}, "holds chats"),
        ({"a.txt": TEXT, "b.txt": TEXT, "c.jsonl": b"{oops\n"}, {}, "c.jsonl, line 1 is not valid"),
    ],
)
def test_what_cannot_be_read_as_text_is_refused_with_the_cause(save, files, settings, message):
    with pytest.raises(InputError, match=message):
        prepare(save(files), settings)


async def test_a_malformed_record_is_named_and_nothing_is_started(save):
    folder = save({"1.jsonl": jsonl(RECORDS), "2.jsonl": jsonl(RECORDS) * 20 + b'{"text": "cu'})
    with pytest.raises(InputError, match="2.jsonl, line 1201 is not valid JSON"):
        await client.train(folder)
    assert (await client.list_runs(), list(cache.folder().iterdir())) == ([], [])


def test_a_source_folder_leaves_out_binary_files_and_stray_data(save):
    texts = {
        "README.md": b"Read me\n",
        "a.py": TEXT,
        "b.js": b"b()\n",
        "c.txt": "é".encode("utf-16"),
    }
    others = {
        "logo.png": PNG,
        "__pycache__/a.pyc": b"\xcb\r\r\n\0\0\0\0\xe3",
        "old.tar.gz": gzip.compress(bytes(257) + b"ustar\0"),
        "package.json": b'{\n  "name": "a",\n  "description": "a b c"\n}\n',
        "tsconfig.json": b"{\n  // a comment\n}\n",
        "sizes.csv": b"x,y\n1,2\n",
    }
    corpus = prepare(save(texts | others)).data.train
    assert content(corpus) == b"".join(texts.values())
    assert corpus.notices[1:4] == (
        "left out 3 files of binary data: a.pyc, logo.png, old.tar.gz",
        "left out 1 file with no records: package.json",
        "left out 2 files of data with no field of text: sizes.csv, tsconfig.json",
    )


def test_a_datasets_folder_stands_for_its_shards(save):
    shards = {f"data/{name}": data for name, data in SAME_TEXT["parquet shards"].items()}
    others = {"README.md": TEXT * 9, "dataset_info.json": b'{"text": "a"}', "load.py": b"pass\n"}
    corpus = prepare(save(shards | others | {"data/_SUCCESS": b""})).data.train
    assert content(corpus) == TEXT
    assert corpus.notices[1:] == (
        "left out 1 file with no records: dataset_info.json",
        "left out 2 files beside the records: README.md, load.py",
    )


def test_a_file_too_large_to_copy_is_still_read_as_what_it_is(save, monkeypatch):
    monkeypatch.setattr(cache, "IN_PLACE_BYTES", 8)
    path = save(SAME_TEXT["jsonl"])
    assert content(prepare(path).data.train) == TEXT
    assert prepare(path, {"data.format": "bytes"}).data.train.in_place
    with pytest.raises(InputError, match="is an image"):
        prepare(save({"a.png": PNG}))


def test_the_cache_keeps_each_way_of_reading_a_file_apart(save):
    path = save({"a.jsonl": (raw := jsonl([{"text": "a", "title": "b"}]))})
    ways = [({"data.format": "bytes"}, raw), ({}, b"a\n"), ({"data.field": "title"}, b"b\n")]
    for settings, expected in ways * 2:
        assert content(prepare(path, settings).data.train) == expected


def test_a_released_run_goes_on_reading_raw_bytes_until_it_is_told_otherwise(save, home):
    released = Path(__file__).parents[3] / "fixtures/format-1/language"
    folder = RunFolder(shutil.copytree(released, home / "runs/old"))
    path = save(SAME_TEXT["jsonl"])
    values = keys.check({"data.train": path})
    raw = changes.plan(folder, "set", values, None, None).data.train
    assert content(raw) == path.read_bytes()
    assert raw.notices == (
        "a.jsonl is JSON, and is taken as raw bytes because data.format is bytes",
    )
    scored = LM.questions.evaluate(folder.spec(), [path], DecodingOptions({}), [], None)
    assert scored.text == raw
    assert forks.plan(folder, "latest", values, False, None).spec.data.train == raw
    document.update(folder.config, values)
    assert changes.plan(folder, "reload", {}, None, None).data.train == raw
    change = changes.plan(folder, "set", values | {"data.format": "auto"}, None, None)
    assert content(change.data.train) == TEXT


def test_evaluate_takes_a_field_of_its_own(save, corpus):
    spec, path = prepare(corpus), save({"a.jsonl": jsonl([{"q": "a b", "a": "c d"}])})
    options = DecodingOptions({"data.field": "a"})
    assert content(LM.questions.evaluate(spec, [path], options, [], None).text) == b"c d\n"
    with pytest.raises(InputError, match="plain text"):
        LM.questions.evaluate(spec, [corpus], options, [], None)


def test_embed_gets_one_line_for_each_record(save, corpus, tmp_path):
    path = save({"a.jsonl": jsonl([{"text": "a\r\nb\n"}, {"text": None}, {"text": "c"}])})
    question = LM.questions.embed(prepare(corpus), path, tmp_path / "out.npy", None)
    assert content(question.text) == b"a b\n\nc\n"


def test_a_report_shows_the_first_record_and_cites_lines_of_the_text(save):
    records = [{"body": "first\none"}, {"body": "a\0b"}, *({"body": p} for p in PARAGRAPHS)]
    report = report_on_data(prepare(save({"a.jsonl": jsonl(records), "a.png": PNG})), 1)
    assert report.figures["first_record"] == [["body", "first\\x0aone"]]
    assert any(each.startswith("the text of a.jsonl, line 4: NUL") for each in report.warnings)


def test_a_start_gives_the_same_warnings_from_a_smaller_sample(save, monkeypatch):
    monkeypatch.setattr(checks, "QUICK_SAMPLE", checks.QUICK_SAMPLE._replace(bytes=500))
    spec = prepare(save({"a.txt": b"caf\xe9\n" + TEXT}))
    LM.report_on_data(report := DataReport(quick=True), spec, 1)
    assert "a.txt, line 1: not valid UTF-8" in report.warnings
    assert report.figures["examined_share"] < 0.1


@pytest.mark.parametrize(
    ("path", "name"), [("set/x.jsonl.zst", "x"), ("set/*.zst", "set"), ("set/**/x-[0-9].*", "set")]
)
def test_a_run_is_named_after_its_file_or_its_patterns_folder(save, tmp_path, path, name):
    save({"x.jsonl.zst": b""})
    config = keys.build(LM.config_type, keys.check({"data.train": tmp_path / path}))
    assert LM.default_name(config) == name


def test_a_run_on_a_nameless_pipe_is_called_pipe():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w"):
        config = keys.build(LM.config_type, keys.check({"data.train": f"/dev/fd/{reader}"}))
        assert LM.default_name(config) == "pipe"
