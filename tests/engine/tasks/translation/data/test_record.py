import gzip
import shutil
import subprocess
import sys

import msgspec
import pytest

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.translation.data import UNK, Bitext, text_files


def counting(stop, start=0):
    return "".join(f"s{n % 40} t{n // 40} ||| x{n % 40} y{n // 40}\n" for n in range(start, stop))


def notices(bitext):
    return [text for part in bitext.stored for text in part.notices]


def changed(config, values):
    return keys.revise(config, values, fork=True)


@pytest.fixture
def aligned(prepare, write):
    def aligned(source, target, **values):
        files = {"data__source": write("src", source), "data__target": write("tgt", target)}
        return prepare(**files, valid__fraction=0, **values)

    return aligned


@pytest.mark.parametrize("mark", ["\u2028", "\x85", "\x0c"])
def test_only_a_newline_ends_a_line(aligned, trained_on, mark):
    prepared = aligned(f"a{mark}b\nc\nd\n", f"x\ny\nz{mark}w\n")
    assert trained_on(*prepared) == [("a b", "x"), ("c", "y"), ("d", "z w")]


@pytest.mark.parametrize("target", ["x\r\ny\r\n", "x\ry\r"])
def test_no_carriage_return_is_left_on_a_target(aligned, trained_on, target):
    assert trained_on(*aligned("a\rb\nc\n", target)) == [("a b", "x"), ("c", "y")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_makes_no_second_word(aligned, folder, encoding):
    bitext, _ = aligned("hi\nhi\n".encode(encoding), "x\ny\n")
    assert bitext.vocabularies(folder)[0].tokens[4:] == ("hi",)


def test_files_of_different_lengths_are_refused_with_both_counts(aligned):
    with pytest.raises(InputError, match="src has 3 lines and .*tgt has 4"):
        aligned("a\nb\nc\n", "w\nx\ny\nz\n")


def test_an_empty_line_is_dropped_on_both_sides(aligned, trained_on):
    bitext, config = aligned("a\n\nc\n", "x\ny\nz\n")
    assert trained_on(bitext, config) == [("a", "x"), ("c", "z")]
    assert notices(bitext) == ["src, line 2: dropped 1 pair with an empty side"]
    assert (bitext.pairs, bitext.source_tokens, bitext.target_size) == (2, 2, 6)


@pytest.mark.parametrize("kind", ["auto", "sentencepiece"])
def test_a_huge_line_is_named_and_leaves_the_vocabulary_alone(aligned, kind):
    huge = " ".join(map(str, range(50_000)))
    bitext, _ = aligned("a\nb\nc\n", f"x\n{huge}\nz\n", vocab__kind=kind)
    assert notices(bitext) == ["src, line 2: dropped 1 pair longer than data.max_length=200 tokens"]
    assert bitext.target_size < 15


def test_length_is_counted_in_tokens_up_to_the_limit_itself(aligned):
    assert aligned("a b\na b c\n", "x\ny\n", data__max_length=2)[0].pairs == 1
    settings = {"vocab__kind": "sentencepiece", "vocab__size": 9, "data__max_length": 3}
    assert aligned("ab\nabc\n", "x\nx\n", **settings)[0].pairs == 1


def test_dropped_lines_are_named_by_file_and_then_counted(prepare, write):
    files = [write("one", "a\tx\nlone\n"), write("two", "b\ty\n" + "c\t\n" * 8)]
    assert notices(prepare(data__bitext=files, valid__fraction=0)[0]) == [
        "one, line 2: dropped 1 line with no ||| or tab between source and target",
        "two, lines 2, 3, 4, 5, 6 and 3 more: dropped 8 pairs with an empty side",
    ]


def test_as_many_sources_as_targets_are_joined(prepare, write, trained_on):
    sources = [write("a", "a"), write("b.gz", gzip.compress(b"b\n"))]
    targets = [write("x", "x"), write("y", "y\n")]
    prepared = prepare(data__source=sources, data__target=targets, valid__fraction=0)
    assert trained_on(*prepared) == [("a", "x"), ("b", "y")]


def test_training_takes_the_first_reference_and_sets_keep_all(prepare, write, folder, trained_on):
    source, *references = write("a", "a\nb\n"), write("x", "x\ny\n"), write("z", "z\n\n")
    bitext, config = prepare(
        data__bitext=write("train", "c ||| x ||| z\n"),
        data__valid_source=source,
        data__valid_target=references,
        data__sets__files=[source, *references],
        data__sets__pairs=write("pairs", "a ||| x ||| z\nb ||| y\n"),
    )
    assert trained_on(bitext, config) == [("c", "x")]
    assert bitext.fraction == 0
    sets = [bitext.validation(folder), *bitext.named_sets(folder).values()]
    assert [(s.sources, s.references) for s in sets] == [(["a", "b"], [["x", "z"], ["y"]])] * 3
    assert bitext.vocabularies(folder)[0].encode(["a"]) == [[UNK]]


def test_validation_files_that_repeat_training_are_pointed_out(prepare, write):
    bitext, _ = prepare(
        data__bitext=write("a", counting(9)), data__valid=write("b", counting(12, 7))
    )
    assert "also hold 2 of the 5 sources" in notices(bitext)[0]


@pytest.mark.parametrize(("pairs", "expected"), [(2, 1), (200, 20), (20_000, 1000)])
def test_a_tenth_is_held_out_up_to_a_thousand(prepare, write, folder, pairs, expected):
    bitext, _ = prepare(data__bitext=write("a", counting(pairs)))
    assert (bitext.pairs, len(bitext.validation(folder))) == (pairs - expected, expected)
    assert bitext.fraction == min(0.1, 1000 / pairs)


def test_no_source_is_on_both_sides_of_the_split(prepare, write, folder, trained_on):
    text = "".join(f"go {n}\tve {n}\ngo  {n}\tvete {n}\nGo {n}\tVe {n}\n" for n in range(60))
    bitext, config = prepare(data__bitext=write("a", text), valid__fraction=0.3)
    held_out = bitext.validation(folder)
    trained = {source.lower() for source, _ in trained_on(bitext, config)}
    assert len(held_out) == 36
    assert not trained & {source.lower() for source in held_out.sources}
    for source, references in zip(held_out.sources, held_out.references, strict=True):
        number = source.split()[1]
        assert source[0] == "G" or references == [f"ve {number}", f"vete {number}"]
        assert number not in bitext.vocabularies(folder)[0].tokens


def test_the_seed_decides_the_split(prepare, write):
    path = write("a", counting(100))
    assert len({prepare(data__bitext=path, seed=n)[0].validation_key for n in (0, 1, 0)}) == 2


@pytest.mark.parametrize("seed", range(4))
def test_a_side_is_not_left_with_only_pairs_that_prove_too_long(prepare, write, folder, seed):
    text = "a\ta\nb\tb\n" + "".join(f"{'ab' * n}\ta\n" for n in range(3, 6))
    settings = {"vocab__kind": "sentencepiece", "vocab__size": 7, "data__max_length": 3}
    bitext, _ = prepare(data__bitext=write("a", text), seed=seed, **settings)
    assert (bitext.pairs, len(bitext.validation(folder))) == (1, 1)


def test_a_single_source_cannot_be_split(prepare, write, folder):
    path = write("a", "a\tx\nA\ty\n")
    bitext, _ = prepare(data__bitext=path)
    assert (bitext.fraction, bitext.pairs, bitext.validation(folder)) == (0, 2, None)
    with pytest.raises(InputError, match="no pair can be held out"):
        prepare(data__bitext=path, valid__fraction=0.5)


@pytest.mark.parametrize(
    ("values", "kind", "joint"),
    [
        ({}, "words", False),
        ({"vocab__joint": True}, "words", True),
        ({"model__tie": "all"}, "words", True),
        ({"vocab__kind": "sentencepiece"}, "sentencepiece", True),
        ({"vocab__kind": "sentencepiece", "vocab__joint": False}, "sentencepiece", False),
        ({"train__subword_sampling": 0.1}, "sentencepiece", True),
    ],
)
def test_what_the_keys_leave_open_is_decided(prepare, write, folder, values, kind, joint):
    bitext, _ = prepare(data__bitext=write("a", counting(50)), **values)
    source, target = bitext.vocabularies(folder)
    assert (bitext.kind, source.kind, bitext.joint) == (kind, kind, joint)
    assert (source.tokens == target.tokens) == joint
    assert (len(source), len(target)) == (bitext.source_size, bitext.target_size)


def test_a_second_run_on_the_same_files_reads_nothing(prepare, write, monkeypatch):
    path = write("a", counting(50))
    bitext, config = prepare(data__bitext=path)
    monkeypatch.delattr(text_files, "read_content")
    assert prepare(data__bitext=path, train__batch_size=7)[0] == bitext == bitext.reread(config)


def test_a_run_needs_only_its_record_and_folder(prepare, write, folder, trained_on):
    path = write("a", counting(50))
    bitext, config = prepare(data__bitext=path)
    before = trained_on(bitext, config)
    for part in bitext.stored:
        cache.locate(part, folder)
    shutil.rmtree(cache.folder())
    loaded = msgspec.json.decode(msgspec.json.encode(bitext), type=Bitext)
    assert trained_on(loaded, config) == before
    assert loaded.reread(config) == bitext
    shutil.rmtree(cache.folder())
    path.write_text(counting(90))
    for part in bitext.stored:
        cache.restore(part, folder)
    assert loaded.reread(config).vocab == bitext.vocab


def test_rereading_a_file_saved_anew_changes_nothing(prepare, write):
    bitext, config = prepare(data__bitext=write("a", counting(50)))
    write("a", counting(50).replace("\n", "\r\n").encode("utf-16"))
    assert bitext.reread(config) == bitext


def test_rereading_keeps_the_vocabulary_and_each_pairs_side(prepare, write, folder):
    old, config = prepare(data__bitext=write("a", counting(200)))
    write("a", counting(400, 200) + counting(200))
    new = old.reread(config)
    held_out = new.validation(folder).sources
    assert {s for s in held_out if int(s[-1]) < 5} == set(old.validation(folder).sources)
    assert new.pairs + len(held_out) == 400
    assert new.vocab == old.vocab
    assert new.training_key(config) != old.training_key(config)
    assert "source tokens in training are not in the vocabulary" in notices(new)[0]
    rebuilt = old.rebuilt(config)
    assert rebuilt.source_size == old.source_size + 5
    assert rebuilt.validation(folder).sources == held_out
    assert rebuilt.validation_key != new.validation_key


def test_each_key_follows_its_own_data(prepare, write):
    old, config = prepare(data__bitext=write("a", counting(50)), data__valid=write("b", "a\tx\n"))
    write("b", "a\ty\n")
    new, key = old.reread(config), old.training_key(config)
    assert new.validation_key != old.validation_key
    assert new.training_key(changed(config, {"train.token_dropout": 0.1})) == key
    for name in ("batch_size", "batch_tokens", "pool"):
        assert new.training_key(changed(config, {f"train.{name}": 5})) != key


def test_what_came_through_a_pipe_is_kept(prepare, write, pipe, trained_on):
    values = {"data__source": pipe("a\nb\n"), "data__target": write("t", "x\ny\n")}
    bitext, config = prepare(**values, valid__fraction=0)
    assert bitext.reread(config) == bitext
    write("t", "y\nz\n")
    assert trained_on(bitext.rebuilt(config), config) == [("a", "y"), ("b", "z")]


@pytest.mark.parametrize("tokens", [0, 20])
def test_updates_are_the_length_of_the_first_plan(prepare, write, folder, tokens):
    bitext, config = prepare(data__bitext=write("a", counting(99)), train__batch_tokens=tokens)
    assert bitext.updates(config) == len(bitext.training(folder).plan(config, 0))


def test_progress_rises_to_the_size_of_the_files(prepare, write):
    path, seen = write("a", counting(50)), []
    prepare(lambda *report: seen.append(report), data__bitext=path)
    assert seen == sorted(seen)
    assert seen[0] < seen[-1] == (path.stat().st_size,) * 2


@pytest.mark.parametrize(
    ("files", "values", "message"),
    [
        ({}, {}, "no pairs given"),
        ({"source": ["a"]}, {}, "data.source needs data.target"),
        ({"bitext": ["a\tx"], "valid_target": ["x"]}, {}, "needs data.valid_source"),
        ({"bitext": ["a\tx"], "source": ["a"], "target": ["x"]}, {}, "not both"),
        ({"source": ["a", "b"], "target": ["x"]}, {}, "2 source files cannot be matched with 1"),
        ({"bitext": [""]}, {}, "no pairs are left to train on: .* is empty"),
        ({"bitext": ["a b\tx"]}, {"data__max_length": 1}, "to train on: .*max_length=1"),
        ({"bitext": ["a\tx"], "valid": ["a\t"]}, {}, "to validate on: .*empty side"),
        ({"bitext": ["a\tx"]}, {"vocab__size": 4}, "leaves no room"),
        ({"bitext": ["a\tx"]}, {"vocab__min_count": 2}, "no word occurs"),
        ({}, {"data__bitext": "gone"}, "gone does not exist"),
    ],
)
def test_unusable_data_is_refused_with_its_cause(prepare, write, files, values, message):
    paths = {
        f"data__{key}": [write(f"{key}{number}", text) for number, text in enumerate(texts)]
        for key, texts in files.items()
    }
    with pytest.raises(InputError, match=message):
        prepare(**paths, **values)


def test_settings_that_do_not_go_with_the_data_are_refused(aligned):
    bitext, config = aligned("a\n", "x\n", train__batch_size=2)
    bitext.check(config, 2)
    with pytest.raises(InputError, match="3 towers cannot share a batch of 2"):
        bitext.check(config, 3)
    with pytest.raises(InputError, match="needs vocab.kind=sentencepiece"):
        bitext.check(changed(config, {"train.subword_sampling": 0.1}), 1)


def test_importing_loads_nothing_heavy():
    code = "import sys, gputui.engine.tasks.translation.data; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {"tensorflow", "sentencepiece"} & set(loaded)
