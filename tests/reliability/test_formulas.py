"""No exported table carries a formula, whatever a file's columns or a journal's names are."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gputui.engine.events import Decision, Logged, Step
from gputui.engine.runs import export_arrow, export_metrics, journal
from gputui.engine.runs.export_tables import Column, write_matrix, write_table

TEXT = st.text("=+-@＝ \t\r\n;,\"'\0\ufeffa1", max_size=6)
NO_NUMBER = TEXT.map("{}a".format)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formulas")


def formulas(path):
    """The cells that begin as one, however a spreadsheet splits the lines."""
    text = path.read_bytes().decode()
    return [
        cell
        for separator in ",;\t"
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        for cell in row
        if cell.lstrip(" \t\r\n\0\ufeff").startswith(tuple("=+-@＝"))
    ]


@given(st.lists(TEXT, min_size=1, max_size=3))
@example(["price;=cmd|'/c calc'!A1", '\t"=1'])
def test_names_of_columns(folder, names):
    write_matrix(folder / "c.csv", names, np.ones((1, len(names))))
    assert formulas(folder / "c.csv") == []


@given(st.lists(TEXT, min_size=2, max_size=2), st.sampled_from(["t.csv", "t.tsv"]))
@example(["a,=1", "b\r=1"], "t.tsv")
def test_cells_of_text(folder, cells, name):
    write_table(folder / name, [Column("a", "string")] * 2, [[cells, cells[::-1]]])
    assert formulas(folder / name) == []


@given(st.lists(NO_NUMBER, min_size=2, max_size=2), st.sampled_from(["p.csv", "p.tsv"]))
@example(["=1+1", "-1+a1"], "p.csv")
@example(["-1-1", "2"], "p.csv")
def test_names_and_cells_that_predict_copies_from_its_input(folder, cells, name):
    export_arrow.write_table(folder / name, cells, [[pa.array([*cells, None])] * 2], copied=2)
    assert formulas(folder / name) == []


def test_numbers_that_predict_copies_stay_as_they_were_written(folder):
    cells = ["-1", "+2.50", "-1e-3", "-1,5", "-", "007", "a-b"]
    export_arrow.write_table(folder / "p.tsv", ["x"], [[pa.array(cells)]], copied=1)
    assert (folder / "p.tsv").read_text().split() == ["x", *cells]


@given(TEXT)
@example("=1+1")
def test_names_of_metrics_and_sets_and_reasons(folder, text):
    figures = {"accepted": True, "valid_loss": 1, "best_loss": 1, "lr": 0.1, "reason": text}
    named = {text: 1.0}
    (folder / "j").unlink(missing_ok=True)
    writer = journal.Writer(folder / "j")
    writer.append(Step(step=1, loss=1, lr=0.1, rate=1, towers=[], metrics=named))
    writer.append(Logged(step=1, metrics=named))
    writer.append(Decision(step=1, metric=text, scores=named, sets={text: named}, **figures))
    writer.close()
    export_metrics.write_metrics(folder / "j", folder / "m.csv")
    assert formulas(folder / "m.csv") == []


def test_plain_names_and_negative_numbers_stay_as_they_are(folder):
    write_matrix(folder / "c.csv", ["a-b", "höhe (m)"], np.array([[-1.5, -2.0]]))
    assert (folder / "c.csv").read_bytes().decode() == "a-b,höhe (m)\n-1.5,-2.0\n"
