"""Descriptions of real prepared data, compared with pandas. The tests choose the centroids."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.errors import InputError
from gputui.engine.io.tables import matrix
from gputui.engine.tasks.kmeans.data import CENTROIDS
from gputui.engine.tasks.kmeans.describe import cells
from gputui.engine.tasks.kmeans.describe.question import DescribeClusters
from gputui.engine.tasks.kmeans.describe.report import describe
from gputui.engine.tasks.questions import LoadedCheckpoint

TOPICS = ("cats purr", "ships sail", "stars burn")


@pytest.fixture
def described(home, tmp_path, monkeypatch):
    """Prepares a file, and returns a function that describes it with the first k points."""
    monkeypatch.setattr(matrix, "BLOCK_BYTES", 1024)  # so that every table is many blocks

    def prepare(path, settings=None, k=3):
        devices = cpus(1)
        values = keys.check({"data.train": [path], "kmeans.k": k, **(settings or {})})
        spec = tasks.get("kmeans").prepare(values, devices, lambda *_: None)
        folder = SimpleNamespace(data=tmp_path / "run-data", spec=lambda: spec)
        centroids = np.array(spec.data.points.open(folder.data)[:k])

        def ask(text="", centroids=centroids, clusters=(), largest=None, plot=False):
            notices = []
            checkpoint = LoadedCheckpoint(folder, spec, {CENTROIDS: centroids}, devices, 0)
            question = DescribeClusters(list(clusters), largest, 3, str(text), plot)
            report = describe(question, checkpoint, notices)
            by_number = {each.cluster: each for each in report.clusters}
            return SimpleNamespace(report=report, clusters=by_number, notices=" ".join(notices))

        return ask

    return prepare


def customers(rows=120):
    """Row i is in group i % 3, and the groups are far apart in both age and income."""
    random, group = np.random.default_rng(0), np.arange(rows) % 3
    return pd.DataFrame(
        {
            "id": [f"c{i:03}" for i in range(rows)],
            "age": (np.array([20, 45, 70])[group] + random.normal(size=rows)).round(2),
            "income": (np.array([9e4, 2e4, 5e4])[group] + 500 * random.normal(size=rows)).round(),
            "plan": np.where(random.random(rows) < np.array([0.9, 0.5, 0])[group], "gold", "free"),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(400 * group + random.integers(9, size=rows), "D"),
            "note": [f"the {TOPICS[g]} on day {i}" for i, g in enumerate(group)],
        }
    )


def column(cluster, name):
    return next(each for each in cluster.columns if each.name == name)


def embeddings(rows=60, width=40):
    return np.eye(width)[np.arange(rows) % 3] + np.random.default_rng(0).random((rows, width)) / 50


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "german.csv"])
def test_every_figure_agrees_with_pandas(described, tmp_path, suffix):
    table, path = customers(), tmp_path / f"t.{suffix}"
    {
        "csv": lambda: table.to_csv(path, index=False),
        "german.csv": lambda: table.to_csv(path, index=False, sep=";", decimal=","),
        "parquet": lambda: table.to_parquet(path),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True, date_format="iso"),
    }[suffix]()
    found = described(path, {"points.standardise": True})()
    numbers = table[["age", "income"]]
    scaled = (numbers - numbers.mean()) / numbers.std(ddof=0)
    assert not found.notices
    for number, rows in table.groupby(table.index % 3):
        cluster = found.clusters[number]
        distances = ((scaled.loc[rows.index] - scaled.loc[number]) ** 2).sum(axis=1) ** 0.5
        assert (cluster.size, cluster.share) == (40, pytest.approx(1 / 3))
        assert cluster.spread == pytest.approx((distances**2).mean() ** 0.5)
        for name in numbers:
            summary = column(cluster, name)
            assert (summary.mean, summary.overall, summary.effect) == pytest.approx(
                (rows[name].mean(), table[name].mean(), scaled.loc[rows.index, name].mean())
            )
        assert column(cluster, "joined").mean == str(rows.joined.mean().date())
        (plans,) = cluster.categories
        assert {x.value: x.count for x in plans.commonest} == rows.plan.value_counts().to_dict()
        assert plans.commonest[0].overall == (table.plan == plans.commonest[0].value).mean()
        assert sorted(cluster.words) == sorted(TOPICS[number].split())
        for examples, expected in (
            (cluster.nearest, distances.nsmallest(3)),
            (cluster.farthest, distances.nlargest(3)),
        ):
            assert [(x.row, x.ids, x.text) for x in examples] == [
                (i + 1, {"id": table.id[i]}, table.note[i]) for i in expected.index
            ]
            assert [x.distance for x in examples] == pytest.approx(expected.tolist(), abs=1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("standardise", [False, True])
def test_clustered_categories_are_counted_from_the_run_alone(
    described, tmp_path, metric, standardise
):
    table = pd.DataFrame({"x": [1, 9, 1, 9, 1, 9], "shop": list("aaabab"), "land": ["fr"] * 6})
    table.to_csv(path := tmp_path / "t.csv", index=False)
    settings = {"points.standardise": standardise, "kmeans.metric": metric}
    ask = described(path, settings | {"points.columns": "x,shop,land"}, k=1)
    path.unlink()
    counts = {
        each.name: [(x.value, x.count) for x in each.commonest]
        for each in ask().clusters[0].categories
        if each.clustered
    }
    assert counts == {"shop": [("a", 4), ("b", 2)], "land": [("fr", 6)]}


def test_a_cosine_run_has_its_own_units_only_while_its_file_is_there(described, tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n3,4\n4,-3\n30,40\n8,-6\n")
    ask = described(path, {"kmeans.metric": "cosine"}, k=2)
    assert (ask().report.units, column(ask().clusters[0], "a").mean) == ("own", 16.5)
    path.unlink()
    assert ask().report.units == "unit length" and "scaled to length 1" in ask().notices
    assert column(ask().clusters[0], "a").mean == pytest.approx(0.6)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table[::-1],
        lambda table: table[:-1],
        lambda table: pd.concat([table, table[:1]]),
        lambda table: table.assign(age=table.age + (table.index == 119) / 100),
        lambda table: table.assign(id=table.id[::-1].to_numpy()),
        lambda table: table.drop(columns="age"),
        None,
    ],
)
def test_a_file_that_has_changed_or_gone_is_reported_and_not_used(described, tmp_path, change):
    table, path = customers(), tmp_path / "t.csv"
    table.to_csv(path, index=False)
    ask = described(path)
    change(table).to_csv(path, index=False) if change else path.unlink()
    found = ask()
    assert "t.csv" in found.notices and "other columns and text are left out" in found.notices
    cluster = found.clusters[1]
    assert (cluster.words, cluster.categories) == ([], [])
    assert {each.name for each in cluster.columns} == {"age", "income"}
    assert (cluster.nearest[0].row, cluster.nearest[0].ids) == (2, {"id": "c001"})
    assert not cluster.nearest[0].text


def test_rows_keep_their_places_among_shards_and_dropped_rows(described, tmp_path):
    table = customers()
    table.loc[[4, 5, 6, 70, 119], "age"] = np.nan
    (tmp_path / "parts").mkdir()
    table[:50].to_csv(tmp_path / "parts/a.csv", index=False)
    table[50:].to_csv(tmp_path / "parts/b.csv", index=False)
    (tmp_path / "rows.txt").write_text("\n".join("row " + table.id))
    (tmp_path / "points.txt").write_text("\n".join("row " + table.dropna().id))
    ask = described(tmp_path / "parts", {"data.missing": "drop"})
    (tmp_path / "either.txt").write_text("a line\n" * 115 + "\n" * 5)
    with pytest.raises(InputError, match="unclear whether it has lines for the rows"):
        ask(tmp_path / "either.txt")
    for text, expected in (
        ("", table.note),
        *((tmp_path / n, "row " + table.id) for n in ("rows.txt", "points.txt")),
    ):
        found = ask(text)
        assert found.report.points == 115 and not found.notices
        examples = [x for each in found.report.clusters for x in each.nearest + each.farthest]
        assert {x.file for x in examples} == {"a.csv", "b.csv"}
        for example in examples:
            at = example.row - 1 + 50 * (example.file == "b.csv")
            assert (example.ids, example.text) == ({"id": table.id[at]}, expected[at])


def test_piped_points_get_their_other_columns_from_a_copy(described, tmp_path):
    customers().to_csv(copy := tmp_path / "t.csv", index=False)
    read, write = os.pipe()
    os.write(write, copy.read_bytes())
    os.close(write)
    ask = described(Path(f"/dev/fd/{read}"))
    os.close(read)
    assert "came from a pipe" in ask().notices and not ask().clusters[0].words
    cluster = ask(copy).clusters[2]
    assert sorted(cluster.words) == ["burn", "stars"]
    assert cluster.categories[0].commonest[0].count == 40
    assert sorted(each.name for each in cluster.columns) == ["age", "income", "joined"]


def test_an_embedding_is_described_by_the_text_and_classes_beside_it(described, tmp_path):
    records = [
        {"text": f"The {TOPICS[i % 3]} {i}", "label": i % 3, "vector": vector}
        for i, vector in enumerate(embeddings(width=12).tolist())
    ]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    cluster = described(path)().clusters[1]
    assert (cluster.columns, sorted(cluster.words)) == ([], ["sail", "ships"])
    assert [(x.value, x.share) for x in cluster.categories[0].commonest] == [("1", 1.0)]
    assert (cluster.nearest[0].text, cluster.nearest[0].ids) == ("The ships sail 1", {})


def test_an_array_takes_its_text_from_a_file_with_as_many_lines(described, tmp_path):
    np.save(path := tmp_path / "e.npy", embeddings().astype(np.float32))
    lines = [f"{TOPICS[i % 3]}, “{i}”" for i in range(59)]
    text = tmp_path / "lines.txt"
    text.write_text("\r\n".join([*lines[:3], "", *lines[4:], "the end"]), "utf-16")
    ask = described(path, {"describe.text": str(text)})
    assert ask().clusters[1].nearest[0].text == "ships sail, “1”" and not ask().notices
    text.write_text("\n".join([*lines, "the end", "", " ", ""]))
    assert not ask().notices
    text.write_text("\n".join(lines))
    assert "describe.text is not used" in ask().notices and "40 numbered columns" in ask().notices
    assert not ask().clusters[1].columns
    for refused in (lambda: ask(text), lambda: described(path, {"describe.text": str(text)})):
        with pytest.raises(InputError, match="has 59 lines, and the run has 60 points"):
            refused()


def test_word_vectors_are_described_by_their_nearest_tokens(described, tmp_path):
    vectors = {"cat": 0.0, "ship": 9.0, "tiger": 0.7, "boat": 9.1, "kitten": 0.1}
    lines = (f"{token} {x} 0.5 0.5\n" for token, x in vectors.items())
    (path := tmp_path / "glove.txt").write_text("".join(lines))
    found = described(path, k=2)()
    assert [each.words for each in found.report.clusters] == [
        ["cat", "kitten", "tiger"],
        ["ship", "boat"],
    ]
    assert not found.notices


def test_unix_times_are_dates_and_unclear_columns_are_named(described, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "_MAX_CATEGORIES", 1)
    rows = [f"{1_600_000_000 + 10**8 * (i % 2)},0{i + 1}/02/2024,{'ab'[i % 2]}" for i in range(6)]
    (path := tmp_path / "t.csv").write_text("\n".join(["created_at,seen,kind", *rows]))
    found = described(path, k=2)()
    (created,) = found.clusters[0].columns
    assert (created.mean, created.overall) == ("2020-09-13", "2022-04-15")
    assert "dates written as 2024-12-31: seen" in found.notices
    assert "different values: kind" in found.notices


def test_an_empty_cluster_comes_last_and_clusters_can_be_chosen(described, tmp_path):
    (path := tmp_path / "t.csv").write_text("x\n0\n10\n11\n")
    ask, centroids = described(path), np.array([[99.0], [0], [10]])
    report = ask(centroids=centroids, plot=True).report
    assert [(x.cluster, x.size, x.spread) for x in report.clusters] == [
        (2, 2, pytest.approx(0.5**0.5)),
        (1, 1, 0),
        (0, 0, None),
    ]
    assert {n: x.points for n, x in report.plot.clusters.items()} == {
        2: [(10, 0), (11, 0)],
        1: [(0, 0)],
        0: [],
    }
    assert list(ask(centroids=centroids, largest=1).clusters) == [2]
    assert list(ask(centroids=centroids, clusters=[1, 2, 1]).clusters) == [1, 2]
    with pytest.raises(InputError, match="no cluster 3: they are numbered from 0 to 2"):
        ask(clusters=[3])


@pytest.mark.parametrize("form", ["2024/3/{}", "{}.03.2024", "{} March 2024", '"Mar {}, 2024"'])
def test_dates_are_read_in_any_form_that_is_clear(described, tmp_path, form):
    rows = [f"{x},{form.format(day)}" for x, day in ((0, 1), (9, 20), (0, 3), (9, 24))]
    (path := tmp_path / "t.csv").write_text("\n".join(["x,day", *rows]))
    day = column(described(path, k=2)().clusters[0], "day")
    assert (day.mean, day.overall, day.clustered) == ("2024-03-02", "2024-03-12", False)


@pytest.mark.parametrize(
    "dates, mean",
    [
        (("1/3/2024", "13/3/2024"), "2024-03-07"),
        (("3/1/2024 10:30", "3/13/2024 10:30"), "2024-03-07"),
        (("1/3/2024", "2/3/2024"), None),
        (("13/3/2024", "3/13/2024"), None),
    ],
)
def test_dates_with_the_year_last_are_read_if_their_column_shows_the_order(
    described, tmp_path, dates, mean
):
    rows = [f"0,{dates[0]}", "9,1/1/2020", f"1,{dates[1]}"]
    (path := tmp_path / "t.csv").write_text("\n".join(["x,seen", *rows]))
    found = described(path, k=2)()
    assert {each.name: each.mean for each in found.clusters[0].columns}.get("seen") == mean
    assert ("not described" in found.notices) == (mean is None)


def test_a_column_of_numbers_with_units_is_named_as_not_described(described, tmp_path):
    (path := tmp_path / "t.csv").write_text("x,pay\n" + "".join(f"{i},${i}0\n" for i in range(30)))
    assert "not described, since their numbers have units: pay" in described(path)().notices
