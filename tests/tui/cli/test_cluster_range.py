"""A range of k, through the installed command and real workers."""

import json
import os
import signal

import numpy as np
import pytest

from gputui.engine import client
from support.blobs import blobs
from support.command import gputui, json_lines
from support.runs import arrays, reaches
from support.specs import identical

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def points(tmp_path):
    np.save(tmp_path / "p.npy", blobs(4, 40, 2)[0])
    return tmp_path / "p.npy"


def status_of(name):
    return json.loads(gputui("status", name, "--json").stdout)


def test_a_range_keeps_the_best_k_and_a_finished_run_takes_another_at_once(points, tmp_path):
    journal = json_lines(gputui("cluster", points, "-k", "2..6").stdout)
    assert [event["k"] for event in journal if event["event"] == "fit"] == [2, 3, 4, 5, 6]
    status = status_of("p")
    assert (status["k"], status["k_choice"]["clear_clusters"]) == (4, True)

    assert "kept k = 3 of 2..6, as picked" in gputui("set", "p", "kmeans.pick=3").stdout
    picked = status_of("p")
    assert (picked["state"], picked["k"], picked["step"]) == ("done", 3, status["step"])
    assert picked["inertia"] == status["k_choice"]["fits"][1]["inertia"]
    assert "as picked" in picked["reason"]
    for checkpoint in ("best", "latest"):
        target = tmp_path / f"{checkpoint}.npy"
        gputui("export", "p", "--centroids", target, "--from", checkpoint)
        assert len(np.load(target)) == 3
    assert "set kmeans.pick" in gputui("rollback", "p", expect=2).stderr


@pytest.mark.soak
async def test_a_pick_outlasts_an_earlier_change_that_waits_and_a_fork_has_its_own(points):
    run = await client.cluster(points, "2..6")
    await run.wait()
    fork = await run.fork("other", settings={"kmeans.pick": 6})
    await run.set({"kmeans.pick": 2, "kmeans.refine": False})
    await run.set({"kmeans.pick": 5})
    assert (await run.status()).k == 5
    await run.resume()
    assert [(await one.wait()).k for one in (run, fork)] == [5, 6]


@pytest.mark.soak
async def test_a_run_killed_in_the_middle_of_its_range_ends_bit_for_bit(tmp_path):
    np.save(tmp_path / "p.npy", np.random.default_rng(0).random((20_000, 2)))
    unbroken, killed = [await client.cluster(tmp_path / "p.npy", "2..25") for _ in range(2)]
    status = await reaches(killed, step=500)
    os.kill(status.pid, signal.SIGKILL)
    assert (await killed.wait()).state == "crashed"
    await killed.resume()
    assert (await killed.wait()).k_choice == (await unbroken.wait()).k_choice
    assert identical(arrays(killed), arrays(unbroken))


@pytest.mark.soak
def test_a_sweep_compares_the_k_that_each_trial_keeps(points):
    words = ["--over", "kmeans.refine=true,false", "--headless", "--", "cluster", points]
    gputui("sweep", "s", *words, "-k", "2..6")
    for trial in status_of("s")["trials"]:
        assert trial["best_loss"] == status_of(trial["name"])["best_loss"]
        assert status_of(trial["name"])["k"] == 4
