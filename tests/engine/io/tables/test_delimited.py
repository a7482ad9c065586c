import bz2
import csv
import gzip
import io
import lzma
import os
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gputui.engine.errors import InputError
from gputui.engine.io import cache, sources
from gputui.engine.io.records.delimited import CsvFile
from gputui.engine.io.source_file import Source
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.tasks.kmeans.points import PointMatrix
from support.tables import read_matrix

CLEAN = "x,y,town\n1.5,-2,Zürich\n1234.25,4,Le Mans\n5,0.5,Bern\n"
VALUES = [[1.5, -2], [1234.25, 4], [5, 0.5]]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "Données 1.CSV"

    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="module")
def read(save, tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))

    def read(content, **options):
        with mock.patch.dict(os.environ, GPUTUI_HOME=home):
            matrix, names = read_matrix(save(content), TableConfig(**options))
            assert not list(cache.folder().glob("*"))
        return matrix.tolist(), names

    return read


@pytest.fixture
def notices(save, home):
    return lambda content: PointMatrix.prepare(save(content), TableConfig()).file.notices


AS_SAVED = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "blank rows": CLEAN.replace("\n", "\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": CLEAN.replace("\n", ",\n").replace("town,", "town"),
    "trailing separators under ids": "id,x,y\n1,1.5,-2,\n2,1234.25,4,\n3,5,0.5,\n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "title": "Survey of 2024\n" + CLEAN,
    "padded titles": "Survey,,\nYear,2024,\n,,\n" + CLEAN,
    "title with a comma": "Survey, spring\n" + CLEAN,
    "comments": "# made by 3 tools\n" * 1200 + CLEAN + "#7,8,Basel\n",
    "fenced": f"```csv\n{CLEAN}```\n",
    "declared": "sep=:\n" + CLEAN.replace(",", ":"),
    "tabs": CLEAN.replace(",", "\t").replace("Le Mans", "Route 66"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": "x y town\n1,5 -2 a\n1234,25 4 b\n5 0,5 c\n",
    "quoted decimal commas": 'x,y\n"1,5",-2\n"1.234,25",4\n5,"0,5"\n',
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands spaces": "x;y\n1,5;\u22122\n1\u202f234,25;4\n5;0,5\n",
    "thousands apostrophes": CLEAN.replace("1234", "1'234"),
    "fortran and full width": CLEAN.replace("1.5", "0.15D+01").replace("0.5", "０．５"),
    "quoted": '"x","y","town"\n"1.5","-2","a, ""b"""\n"1234.25","4","c\nd"\n"5","0.5",e 5" f\n',
    "aligned": '      x \t y  town\n    1.5   -2  a \n1234.25    4  "b c"\n\t5.   .5  d\n',
    "savetxt": "# x y\n1.5e+00 -2e+00\n1.23425e+03 4e+00\n5e+00 5e-01\n",
    "pandas index": ",x,y\n7,1.5,-2\n3,1234.25,4\n4,5,0.5\n",
    "R row names": '"","x","y"\n"1962.25",1.5,-2\n"1962.5",1234.25,4\n"1963",5,0.5\n',
    "R write.csv": '"","x","y"\n"1",1.5,-2\n"2",1234.25,4\n"3",5,0.5\n',
    "R write.table": '"x" "y"\n"1" 1.5 -2\n"2" 1234.25 4\n"3" 5 0.5\n',
    "labels like comments": "colour,x,y\n#f00,1.5,-2\n#0f0,1234.25,4\n# a remark\n#00f,5,0.5\n",
    "short rows": "x,y,note\n1.5,-2\n1234.25,4,odd\n5,0.5\n",
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    **{codec.__name__: codec.compress(CLEAN.encode("utf-16")) for codec in (bz2, lzma)},
}


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(read, way):
    assert read(AS_SAVED[way]) == (VALUES, ("x", "y"))


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("0\n0\n0\n10\n", [[0], [0], [0], [10]]),
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("1,2\n3,-4\n", [[1, 2], [3, -4]]),
        ("1.500,2.250\n", [[1.5, 2.25]]),
        ("a,1,2\nb,3,5\n", [[1, 2], [3, 5]]),
        ("Results of run 7\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        ('"1,5"\n"2,25"\n', [[1.5], [2.25]]),
        ("".join(f"7,{n}\n" for n in range(100, 200)), [[7, n] for n in range(100, 200)]),
    ],
)
def test_a_table_without_a_header_keeps_its_first_row(read, content, values):
    assert read(content) == (values, None)


@pytest.mark.parametrize(
    ("content", "key", "resolved"),
    [
        ("1,5\n2,25\n", "separator", {"comma": [[1, 5], [2, 25]]}),
        ("price\n1,5\n2,25\n", "decimal", {"comma": [[1.5], [2.25]]}),
        ("1,234.5\n2,345.5\n", "separator", {"tab": [[1234.5], [2345.5]]}),
        ("a;b\n1.234;5\n", "decimal", {"point": [[1.234, 5]], "comma": [[1234, 5]]}),
        ("a\tb\n1,234\t5\n", "decimal", {"point": [[1234, 5]], "comma": [[1.234, 5]]}),
        ("0,1\n0.5,2\n", "header", {"yes": [[0.5, 2]], "no": [[0, 1], [0.5, 2]]}),
        ("land,2021,2022\nPeru,7,9\n", "header", {"yes": [[7, 9]], "no": [[2021, 2022], [7, 9]]}),
        ("a,b\ncm,kg\n1,2\n", "header", {"yes": [[1, 2]]}),
        ("id,2020\n1,2.5\n3,4.5\n", "header", {"yes": [[2.5], [4.5]]}),
        ("a,b\n1,5,2,7\n", "header", {"no": [[1, 5, 2, 7]]}),
        (",1.5,2.5\na,7,8\nb,9,3\n", "header", {"yes": [[7, 8], [9, 3]]}),
        ('"",1.5,""\n2.5,3,""\n4.5,6,""\n', "header", {"yes": [[3], [6]]}),
        ("0\n1.5\n2.5\n", "header", {"yes": [[1.5], [2.5]], "no": [[0], [1.5], [2.5]]}),
        ("a,b\n1,5,8\n2,6,9\n", "index", {"yes": [[5, 8], [6, 9]], "no": [[1, 5, 8], [2, 6, 9]]}),
        ("a,b\n7,5,p\n3,6,q\n", "index", {"yes": [[5], [6]], "no": [[7, 5], [3, 6]]}),
        ('t,a\n"p,1\nq",2\nr,3\n', "quotes", {"yes": [[2], [3]], "no": [[1], [2], [3]]}),
    ],
)
def test_an_ambiguity_is_refused_with_the_key_that_resolves_it(read, content, key, resolved):
    with pytest.raises(InputError, match=rf"line \d.*points\.{key}"):
        read(content)
    assert {value: read(content, **{key: value})[0] for value in resolved} == resolved


@pytest.mark.parametrize("rows_before", [0, 1, 1500])
@pytest.mark.parametrize("cell", ["", "n/a", "oops", "nan", "-inf", "1e200", "1.2.3", "#DIV/0!"])
def test_a_bad_cell_is_refused_by_line_and_column(read, cell, rows_before):
    content = "x,y\n" + "1.5,2\n" * rows_before + f"{cell},3\n4,5\n6,7\n"
    with pytest.raises(InputError, match=f"line {rows_before + 2}, column 'x': "):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "has no rows below its header"),
        ("x,y\n5 kg,3 m\n", "remove any units"),
        ("0\n1\nnan\n10\n", "line 3, column 1: the value is missing"),
        ('x\n""\n1\n', "line 2, column 'x': the value is missing"),
        ("[1, 2, 3]\n[4, 5, 6]\n", "line 1: remove the brackets"),
        ("NA\n1\n2\n", "line 1, column 1"),
        ("x\noops\n1\n2\n", "line 2: 'oops' may be the header"),
        ("x,y\noops,\n1.5,2\n", "line 2, column 'x'"),
        ("1 2\n3 4\n5\n", "line 3 has 1 cell where the table has 2"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
        ("x;y\n1.5;2.5\n3;4,5\n", "line 3, column 'y': .* decimal point"),
        ("x\ty\n" + "1\t2\n" * 1500 + "1,234\t2\n", "line 1502, .*points.decimal"),
        ("x,y\n" + "1,\n" * 1500 + "1,2\n", r"line 2, column 'y': .* y \(1,500\)"),
        ('x,t\n1,a\n2,"b\n3,c\n4,"d\n', "line 3: a quote is not closed"),
        ('x,t\n1,a\n2,"b\n', "line 3: a quote is not closed"),
        ('x,t\n1,"a\n2,b\n', "line 2: a quote is not closed"),
        ("x,y\n1,2\n\0\0", "zero byte in line 3"),
        ("1\n" + "2 " * 2**20, "line 2 is longer than the limit of 1.0 MiB"),
        ("#\n" * 20_000 + "1\n", "no rows in its first 20,000 lines"),
        ("7," * 2**17 + "7", "131,073 columns.*transpose"),
        ("7 " * 4097, "4,097 columns of numbers, and at most 4,096"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged or cut short"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_whatever_is_left_out_is_named(notices):
    content = "Survey\n,x,town,spare\n,,,\n0,1,Bern,\n,,,\n#9,9,Chur,\n1,2,Zug,\n,,,\n"
    assert [notice.partition(": ")[2] for notice in notices(content)] == [
        "skipped as a title: line 1 ('Survey')",
        "skipped as blank or a comment: line 3 and 3 more",
        "left out as an index: column 1",
        "left out as text: town ('Bern')",
        "left out as empty: spare",
    ]


def test_a_first_row_that_is_taken_for_a_comment_gets_a_notice(notices):
    assert "a comment: line 2" in notices("x,y\n#5,1\n6,2\n7,4\n")[0]
    assert "a comment: line 1" in notices("#5,1.5\n6,2.5\n7,4.5\n")[0]
    assert notices("# from a survey\n# x,y\n6,2.5\n7,4.5\n") == ()


def test_a_blank_line_gets_a_notice_only_where_it_could_be_a_row(notices):
    assert notices("x,y\n1,2\n\n3,4\n") == ()
    assert "blank or a comment: line 3" in notices("x\n1\n\n3\n")[0]


def test_columns_are_chosen_by_name_number_or_range(read):
    content = "a,B,c,d\n1,2,3,oops\n5,6,7,8\n"
    assert read(content, columns=("c", "1")) == ([[3, 1], [7, 5]], ("c", "a"))
    assert read(content, columns=("b",))[0] == [[2], [6]]
    assert read(content, columns=("2-3",))[1] == ("B", "c")
    with pytest.raises(InputError, match="no column '5'.*a, B, c, d"):
        read(content, columns=("5",))
    with pytest.raises(InputError, match="column 'a' more than once"):
        read(content, columns=("a", "1"))
    with pytest.raises(InputError, match="line 2, column 'd': 'oops' is not a number"):
        read(content, columns=("d",))


def test_names_cannot_carry_terminal_controls(read):
    assert read(b"\x1b[2J,caf\xe9\n1,2\n")[1] == ("\\x1b[2J", "café")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_rows_and_line_numbers_do_not_depend_on_where_chunks_end(read, monkeypatch, encoding):
    rows = "".join(f'{n}.5,"é\r\n{n}a"\r\n' if n % 3 else f"{n}.5,b\r\n" for n in range(40))
    for size in range(64, 76):
        monkeypatch.setattr(sources, "_CHUNK", size)
        assert read(f"x,t\r\n{rows}".encode(encoding))[0] == [[n + 0.5] for n in range(40)]
        with pytest.raises(InputError, match="line 68, column 'x'"):
            read(f"x,t\r\n{rows}bad,b".encode(encoding))


@pytest.mark.parametrize("way", ["clean", "crlf", "decimal commas", "aligned", "R write.csv"])
def test_a_regular_table_is_not_read_cell_by_cell(read, monkeypatch, way):
    monkeypatch.delattr(CsvFile, "_parse_row_by_row")
    assert read(AS_SAVED[way])[0] == VALUES


def test_a_quotation_within_a_quoted_cell_is_not_read_cell_by_cell(read, monkeypatch):
    monkeypatch.delattr(CsvFile, "_parse_row_by_row")
    assert read('x,note,y\n1,"he said, ""no"", twice",2\n3,ok,4\n')[0] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("spaces", [" ", "   "])
@pytest.mark.parametrize("cell, text", [('"a b"', "a b"), ('""', ""), ('"""a"" b"', '"a" b')])
def test_a_quoted_cell_after_spaces_loses_its_quotation_marks(save, spaces, cell, text):
    path = save(f"x,note\n1,{spaces}{cell}\n2,c\n")
    (batch,) = CsvFile.of_table(Source(path, path), TableConfig()).batches([0, 1])
    assert batch.columns[1].to_pylist() == [text, "c"]


@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=st.floats(-1e99, 1e99)),
    st.sampled_from(",;\t| "),
    st.sampled_from(["point", "comma"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "# a comment, which Arrow cannot take\n"]),
)
def test_written_numbers_come_back_exactly(read, matrix, separator, decimal, quoting, end):
    names, text = tuple("abcd"[: matrix.shape[1]]), io.StringIO()
    mark = "," if decimal == "comma" else "."
    rows = [[repr(value).replace(".", mark) for value in row] for row in matrix.tolist()]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([names, *rows])
    assert read(text.getvalue() + end, decimal=decimal) == (matrix.tolist(), names)


def test_mangled_text_is_read_or_refused_in_one_line(read):
    rng, outcomes = random.Random(0), set()
    seeds = [text.encode() if isinstance(text, str) else text for text in AS_SAVED.values()]
    seeds = [seed for seed in seeds if len(seed) < 200]
    pieces = [bytes([code]) for code in b',;\t |"\n\r#.-e019x\xff\x1b'] + [b"", b"sep=", b"nan"]
    for _ in range(500):
        content = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 6)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 1, 9, 40])] = rng.choice(pieces)
        try:
            values, _ = read(bytes(content), header=rng.choice(["auto", "auto", "yes", "no"]))
            assert np.isfinite(values).all()
            outcomes.add("read")
        except InputError as refusal:
            assert not {"\n", "\x1b"} & set(str(refusal))
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
