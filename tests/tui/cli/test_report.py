import csv
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from gputui.engine import client
from gputui.engine.runs.inbox import Change
from support.command import gputui
from support.recorded_sweeps import recorded_sweep

ODD_NAMES = ["=1+2,$x^$", "_a|*b*<i>&amp;"]


@pytest.fixture
def pair(record):
    record("poems-base").three_rounds()
    fast = record("poems-fast").three_rounds()
    fast.set_heartbeat(best_loss=1.23456789, state="done")
    fast.folder.record_change(Change("set", {"optimizer.lr": 0.5}))


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def svg_texts(path):
    return {node.text for node in ElementTree.parse(path).findall(".//{*}text")}


async def test_a_table_has_the_results_and_only_the_settings_that_differ(pair, tmp_path):
    await client.report("poems-*", tmp_path / "r.csv")
    titles = ("run", "best_loss", "optimizer.lr", "state", "step")
    assert read_csv(tmp_path / "r.csv") == [
        dict(zip(titles, ("poems-base", "1.733", "0.003", "running", "300"), strict=True)),
        dict(zip(titles, ("poems-fast", "1.23456789", "0.5", "done", "300"), strict=True)),
    ]
    await client.report(["poems-fast", "poems-base"], tmp_path / "r.md")
    assert (tmp_path / "r.md").read_text().splitlines()[:3] == [
        "| run        | best loss | optimizer.lr | state   | step |",
        "| ---------- | --------: | -----------: | ------- | ---: |",
        "| poems-fast |    1.2346 |          0.5 | done    |  300 |",
    ]


async def test_names_stay_text_in_every_format(record, tmp_path):
    for name in ODD_NAMES:
        record(name).three_rounds()
    for suffix in ("csv", "md", "svg", "png"):
        await client.report(ODD_NAMES, tmp_path / f"r.{suffix}")
    assert [row["run"] for row in read_csv(tmp_path / "r.csv")] == ["'=1+2,$x^$", ODD_NAMES[1]]
    html = MarkdownIt().enable("table").render((tmp_path / "r.md").read_text())
    assert [row[0].text for row in ElementTree.fromstring(html).iter("tr")] == ["run", *ODD_NAMES]
    assert {*ODD_NAMES, "validation loss (nats/byte)"} <= svg_texts(tmp_path / "r.svg")
    with Image.open(tmp_path / "r.png") as picture:
        assert picture.format == "PNG"


async def test_a_sweep_stands_for_its_trials_and_is_charted_by_its_objective(record, tmp_path):
    with recorded_sweep(record, objective="accuracy") as recorded:
        recorded.add_nine()
        await client.report(["lr", "lr-03"], tmp_path / "r.csv")
        await client.report("lr", tmp_path / "r.svg")
    rows = read_csv(tmp_path / "r.csv")
    assert [row["run"] for row in rows] == [f"lr-0{number}" for number in range(1, 10)]
    assert float(rows[4]["best_accuracy"]) == 1 / float(rows[4]["best_loss"])
    assert {"accuracy", "lr-…", "05", "1 other run"} <= svg_texts(tmp_path / "r.svg")


async def test_the_chart_fits_the_ends_and_names_a_run_that_it_leaves_out(pair, record, tmp_path):
    diverged = record("poems-wild")
    diverged.decide(0, 5.545), diverged.decide(1, 900.0)
    comparison = await client.report("poems-*", tmp_path / "r.svg")
    assert comparison.end_range == pytest.approx((1.733, (1.902 + 1.733) / 2))
    assert "wild   optimizer.lr=0.003   (off the scale)" in svg_texts(tmp_path / "r.svg")


async def test_scripts_are_compared_by_the_validation_loss_that_they_log(record, tmp_path):
    record("one").script().two_ranks(), record("two").script()
    await client.report(["one", "two"], tmp_path / "r.csv")
    assert [row["best_val_loss"][:5] for row in read_csv(tmp_path / "r.csv")] == ["1.757", ""]


async def test_a_chart_that_fails_leaves_the_old_file_whole(pair, tmp_path, monkeypatch):
    def fill_the_disk(figure, file, **options):
        file.write(b"<svg")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fill_the_disk)
    (folder := tmp_path / "out").mkdir()
    (folder / "r.svg").write_text("old")
    with pytest.raises(client.InputError, match="cannot write .*r.svg: No space"):
        await client.report("poems-*", folder / "r.svg")
    assert [path.read_text() for path in folder.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["new", "-o", "r.pdf"], "end its name in .csv, .md, .svg or .png"),
        (["new", "-o", "r"], "end its name in .csv, .md, .svg or .png"),
        (["new", "-o", "no/r.csv"], "there is no folder no"),
        (["old*", "-o", "r.csv"], "no run matches 'old*'"),
        (["new", "-o", "r.png"], "nothing to chart"),
    ],
)
def test_what_cannot_be_reported_is_refused(record, refused, tmp_path, words, message):
    record("new")
    assert message in refused("report", *words, cwd=tmp_path).stderr
    assert not list(tmp_path.glob("r*.*"))


@pytest.mark.soak
def test_the_command_loads_matplotlib_only_for_a_chart(pair, tmp_path):
    done = gputui("report", "poems-*", "-o", "r.svg", cwd=tmp_path)
    assert done.stderr.endswith("wrote 2 runs to r.svg\n")
    assert "fast   optimizer.lr=0.5" in svg_texts(tmp_path / "r.svg")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gputui",
        "report",
        "poems-*",
        "-o",
        "r.md",
    ]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "matplotlib" not in imports.stderr


async def test_a_run_shows_no_value_for_a_key_of_another_task(pair, record, tmp_path):
    record("program").script()
    await client.report(["poems-*", "program"], tmp_path / "r.csv")
    rates = {row["run"]: row["optimizer.lr"] for row in read_csv(tmp_path / "r.csv")}
    assert rates.pop("program") == ""
    assert all(rates.values())
