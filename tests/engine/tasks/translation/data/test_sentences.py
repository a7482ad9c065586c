import csv
import io

import pytest

from gputui.engine.errors import InputError
from gputui.engine.tasks.translation.data import read_test_set

PLAIN = "Go.\tVe.\nRun!\t¡Corre!\n"
PAIRS = [("Go.", ["Ve."]), ("Run!", ["¡Corre!"])]


@pytest.fixture
def read(write):
    def read(*contents):
        paths = [write(f"file{number}", text) for number, text in enumerate(contents)]
        sources, references, notices = read_test_set(paths)
        return list(zip(sources, references, strict=True)), notices

    return read


@pytest.mark.parametrize(
    "text",
    [PLAIN, PLAIN.replace("\t", " ||| "), PLAIN.replace("\t", "|||"), PLAIN.replace("\n", "\t\n")],
)
def test_bars_and_tabs_give_the_same_pairs(read, text):
    assert read(text) == (PAIRS, [])


def test_further_bars_are_further_references(read):
    assert read("a ||| x ||| y\nb |||  ||| z\nc\td ||| w\n")[0] == [
        ("a", ["x", "y"]),
        ("b", ["z"]),
        ("c\td", ["w"]),
    ]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Go.\tVe.\tCC-BY 2.0\nRun!\t¡Corre!\tCC-BY 2.0\n", "1 is the source and column 2"),
        ("1\tGo.\t7\tVe.\n2\tRun!\t9\t¡Corre!\n", "2 is the source and column 4"),
    ],
)
def test_other_columns_are_ignored_with_a_notice(read, text, columns):
    pairs, [notice] = read(text)
    assert pairs == PAIRS
    assert columns in notice


def test_numbers_can_be_sentences(read):
    assert read("1\tone\n2\ttwo\n") == ([("1", ["one"]), ("2", ["two"])], [])


@pytest.mark.parametrize(
    "title",
    [
        "source\ttarget",
        "English\tSpanish",
        "EN\tES",
        "en-US\tes_MX",
        "src_text\ttgt_text",
        "Source (en)\tTarget (es)",
        '"text"\t"translation"',
        "My phrases\n\nenglish\tespañol",
    ],
)
def test_a_header_row_is_not_a_pair(read, title):
    pairs, notices = read(f"{title}\n{PLAIN}")
    assert pairs == PAIRS
    assert "title row" in notices[-1]


@pytest.mark.parametrize("row", ["Spanish\tEspañol", "no\tno", "source\tfuente"])
def test_a_word_and_its_translation_are_not_a_header(read, row):
    assert len(read(f"{row}\n{PLAIN}")[0]) == 3


def test_a_header_says_which_column_is_which(read):
    assert read("id\ttarget\tsource\na\tVe.\tGo.\nb\t¡Corre!\tRun!\n")[0] == PAIRS


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_quoting_is_undone(read, quoting):
    table = io.StringIO()
    rows = [['Say "no".', '"No."'], ["Two\nlines", "a\ttab"], ["Go.", "Ve."]]
    csv.writer(table, delimiter="\t", quoting=quoting).writerows(rows)
    pairs = [('Say "no".', ['"No."']), ("Two lines", ["a tab"]), ("Go.", ["Ve."])]
    assert read(table.getvalue()) == (pairs, [])


def test_quotes_around_just_the_cells_with_commas_are_a_spreadsheets(read):
    assert read('"Yes, sir."\t"Sí, señor."\nGo.\tVe.\n')[0][0] == ("Yes, sir.", ["Sí, señor."])


@pytest.mark.parametrize(
    "text",
    [
        '"Hi," he said.\t"Hola", dijo.\n"Why?"\t"¿Por qué?"\n',
        '"It starts here.\tEmpieza.\nIt ends here."\tAcaba.\n',
        '"Never closed\tNunca\nGo.\tVe.\n',
    ],
)
def test_a_sentences_own_quotation_marks_stay(read, text):
    rows = [line.split("\t") for line in text.splitlines()]
    assert read(text) == ([(source, [target]) for source, target in rows], [])


def test_quotes_that_could_be_either_stay_with_a_notice(read):
    pairs, [notice] = read('Go.\tVe.\n"Why?"\t"¿Por qué?"\n')
    assert pairs[1] == ('"Why?"', ['"¿Por qué?"'])
    assert "line 2: quotation marks" in notice


def test_a_test_set_keeps_its_empty_sentences(read):
    pairs = [("a", ["x"]), ("", [""]), ("c", [""])]
    assert read("a\tx\n\nc\t\n")[0] == read("a\n\nc\n", "x\n\n\n")[0] == pairs


def test_each_extra_file_holds_a_reference(read):
    assert read("a\nb\n", "x\ny\n", "z\n\n")[0] == [("a", ["x", "z"]), ("b", ["y"])]


def test_blank_lines_at_the_very_end_shift_nothing(read):
    assert read("a\nb\n", "x\ny\n\n\n")[0] == [("a", ["x"]), ("b", ["y"])]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (["a\nb\nc\n", "w\nx\ny\nz\n"], "has 3 lines and .* has 4"),
        (["a\n\nb\n", "x\ny\n"], "has 3 lines and .* has 2"),
        (["a,x\nb,y\n"], r"not a file of pairs: line 1 \(a,x\)"),
        (["a\tx\nb y\nc\tz\n"], "line 2: no"),
        ([""], "is empty"),
        ([], "name a file"),
    ],
)
def test_a_test_set_that_does_not_line_up_is_refused(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(*contents)
