"""k-means through the installed command and real workers."""

import json
import os
import signal

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.events import Started
from support import cards
from support.blobs import blobs, missed, squared_distances
from support.command import gputui, json_lines
from support.runs import arrays, events, reaches
from support.specs import identical

pytestmark = pytest.mark.usefixtures("home")


def test_a_spreadsheets_table_is_clustered_and_exported_in_its_own_units(tmp_path):
    points, centres = blobs(4, 30, 2)
    points, centres = points * [1000, 1], centres * [1000, 1]
    rows = [f"n{i};{x:.4f};{y:.4f}".replace(".", ",") for i, (x, y) in enumerate(points)]
    text = "\r\n".join(["Survey 2024", "name;=x;höhe", *rows])
    (tmp_path / "T.CSV").write_text(text, "utf-8-sig", newline="")
    words = ["cluster", "T.CSV", "-k", "4", "--standardise", "--towers", "2"]
    journal = json_lines(gputui(*words, cwd=tmp_path).stdout)
    assert any("name" in event["text"] for event in journal if event["event"] == "notice")
    status = json.loads(gputui("status", "T", "--json").stdout)
    assert (status["state"], status["n_points"], status["lr"]) == ("done", 120, None)
    assert status["inertia"] == pytest.approx(120 * status["best_loss"])

    gputui("export", "T", "--centroids", "c.csv", "--labels", "l.npy", cwd=tmp_path)
    gputui("export", "T", "--centroids", "c.npy", "--labels", "l.csv", cwd=tmp_path)
    centroids, labels = np.load(tmp_path / "c.npy"), np.load(tmp_path / "l.npy")
    assert (tmp_path / "c.csv").read_text().startswith("'=x,höhe\n")
    assert (np.loadtxt(tmp_path / "c.csv", delimiter=",", skiprows=1) == centroids).all()
    assert (np.loadtxt(tmp_path / "l.csv", skiprows=1) == labels).all()
    scale = points.std(axis=0)
    assert missed(centroids / scale, centres / scale) == 0
    assert (labels == squared_distances(points / scale, centroids / scale).argmin(axis=1)).all()

    gputui("predict", "T", "T.CSV", "-o", "p.jsonl", cwd=tmp_path)
    assigned = json_lines((tmp_path / "p.jsonl").read_text())
    assert [(row["name"], row["cluster"]) for row in assigned] == [
        (f"n{i}", label) for i, label in enumerate(labels)
    ]
    assert sum(row["distance"] ** 2 for row in assigned) == pytest.approx(status["inertia"])

    # The exported centroids are a start that needs no update.
    again = ["--name", "again", "--set", "kmeans.init=c.csv", "--set", "kmeans.refine=false"]
    first = json_lines(gputui(*words, *again, "--set", "kmeans.max_iter=0", cwd=tmp_path).stdout)
    assert first[-2]["inertia"] == pytest.approx(status["inertia"])
    assert "k-means run" in gputui("sample", "T", expect=2).stderr
    assert "no use for optimizer.lr" in gputui("set", "T", "optimizer.lr=1", expect=2).stderr
    refused = gputui("export", "T", "--labels", tmp_path / "T.CSV", expect=2)
    assert "the run's own input" in refused.stderr
    assert ".parquet or .npy" in gputui("export", "T", "--labels", "l.xls", expect=2).stderr


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("0\n0\n0\n10\n", "-k 3", "only 2 distinct points"),
        ("0\n1\ninf\n10\n", "-k 2", "3"),
        ("0\n1\n", "", "with -k"),
        ("0\n1\n", "-k 0", "kmeans.k must be"),
        ("0\n1\n", "-k 2 --towers 3", "3 towers cannot share 2 points"),
        ("0\n1\n", "-k 1 --set kmeans.init=p.txt", "has 2 centroids of 1 columns"),
        ("0\n1\n", "-k 1 --set kmeans.init=kmeans++", "hartigan, random or a file"),
        ("0\n1\n", "-k 1 --set kmeans.backend=cuda", "no GPU is visible"),
        ("0\n1\n", "-k 1 --set train.steps=3", "no use for train.steps"),
    ],
)
def test_bad_input_is_refused_and_makes_no_run(refused, tmp_path, home, text, words, message):
    (tmp_path / "p.txt").write_text(text)
    done = refused("cluster", "p.txt", *words.split(), cwd=tmp_path)
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not list(home.glob("runs/*"))


async def test_a_run_that_is_paused_stopped_and_killed_ends_as_an_unbroken_one(tmp_path):
    np.save(tmp_path / "p.npy", np.random.default_rng(0).random((100_000, 2), np.float32))
    settings = {"kmeans.tol": 0.0, "kmeans.max_iter": 60, "checkpoint.every": 7}
    start = {"k": 30, "devices": client.Request(towers=2), "settings": settings}
    run = await client.cluster(tmp_path / "p.npy", **start)
    await reaches(run, step=1)
    paused = await run.pause()
    assert (await run.stop()).step == paused.step
    await run.resume()
    await reaches(run, step=paused.step + 1)
    os.kill((await run.status()).pid, signal.SIGKILL)
    assert (await run.wait(timeout=120)).state == "crashed"
    await run.resume()

    unbroken = await client.cluster(tmp_path / "p.npy", **start)
    ends = [await one.wait(timeout=120) for one in (run, unbroken)]
    assert len({(end.state, end.step, end.inertia) for end in ends}) == 1
    assert len(events(run, Started)) == 3
    assert identical(arrays(run), arrays(unbroken))


async def test_a_card_that_cupy_cannot_use_fails_the_run_and_the_cpu_takes_it_up(
    tmp_path, monkeypatch
):
    cards.install(monkeypatch, 1)
    np.save(tmp_path / "p.npy", blobs(3, 10, 2)[0])
    run = await client.cluster(tmp_path / "p.npy", 3)
    status = await run.wait(timeout=120)
    assert (status.state, status.mode, status.step) == ("failed", "cuda", 0)
    await run.resume({"kmeans.backend": "cpu"})
    status = await run.wait(timeout=120)
    assert (status.state, status.devices) == ("done", ("CPU 0",))


@pytest.mark.soak
def test_the_demo_repairs_a_poor_start_and_undoes_rounds_too():
    decisions = [e for e in json_lines(gputui("demo", "kmeans").stdout) if e["event"] == "decision"]
    assert decisions[-1]["best_loss"] < 0.8 * decisions[0]["best_loss"]
    assert decisions[-1]["best_loss"] == pytest.approx(
        2 * 0.13**2, rel=0.01
    )  # the blobs' own spread
    assert not decisions[-1]["accepted"] or not decisions[-2]["accepted"]


def test_a_start_shows_what_it_read_and_its_labels_join_back(tmp_path):
    rows = [f"k{n},{10115 + 900 * n},{'' if n in (2, 29) else 'SL'[n % 2]}" for n in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["id,postcode,size", *rows]))
    words = ["cluster", "t.csv", "-k", "2", "--set", "data.missing=drop", "--detach"]
    started = gputui(*words, "--columns", "postcode,size", cwd=tmp_path)
    assert started.stdout == "t\n"
    assert "first record: postcode = 10115, size = S" in started.stderr
    assert "dropped 2 of 30 rows for missing cells: size (2)" in started.stderr
    assert "warning: postcode has over 99% of the variance" in started.stderr
    gputui("wait", "t")
    gputui("resume", "t", "--set", "kmeans.tol=0", "--headless")
    assert "postcode has over 99%" in gputui("watch", "t", "--headless").stdout

    gputui("export", "t", "--labels", "l.npy", cwd=tmp_path)
    gputui("export", "t", "--labels", "l.csv", "--ids", cwd=tmp_path)
    labels = np.load(tmp_path / "l.npy").tolist()
    assert [n for n, label in enumerate(labels) if label == -1] == [2, 29]
    assert (tmp_path / "l.csv").read_text().splitlines() == [
        "row,id,cluster",
        *(f"{n + 1},k{n},{'' if label == -1 else label}" for n, label in enumerate(labels)),
    ]
