"""Whole runs, with a real worker and real NVML."""

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.devices import choice, nvml
from gputui.engine.events import Notice, Step
from gputui.engine.kmeans import KMeans
from gputui.engine.tasks.kmeans.data import CENTROIDS
from support.runs import arrays, events, reaches

pytestmark = pytest.mark.gpu


async def test_a_run_that_is_stopped_and_resumed_ends_with_the_same_bits(real_card, home, tmp_path):
    points = np.random.default_rng(0).random((1_000_000, 8), np.float32)
    np.save(tmp_path / "points.npy", points)
    card = choice.visible()[0]
    named = client.Request(gpus=[card.uuid])  # this process has made it busy
    settings = {"seed": 3, "kmeans.tol": 0.0, "kmeans.breath": 1, "kmeans.max_iter": 150}

    run = await client.cluster(tmp_path / "points.npy", 500, devices=named, settings=settings)
    await reaches(run, step=1)
    await run.stop()
    stopped = await run.wait(timeout=120)
    await run.resume(devices=named)
    done = await run.wait(timeout=600)
    unbroken = await client.cluster(tmp_path / "points.npy", 500, devices=named, settings=settings)
    await unbroken.wait(timeout=600)

    assert (stopped.state, done.state, done.devices) == ("stopped", "done", (card.label,))
    assert arrays(run)[CENTROIDS].tobytes() == arrays(unbroken)[CENTROIDS].tobytes()
    (tower,) = events(run, Step)[-1].towers
    assert points.nbytes < tower.memory < tower.memory_total == card.memory
    await run.export_labels(tmp_path / "labels.npy")
    await run.predict(tmp_path / "points.npy", tmp_path / "assigned.npy", gpu=card.uuid)
    assert (np.load(tmp_path / "assigned.npy") == np.load(tmp_path / "labels.npy")).all()
    fitted = KMeans(500, init=arrays(run)[CENTROIDS], max_iter=0, refine=False, backend="cuda")
    assert (fitted.fit_predict(points) == np.load(tmp_path / "labels.npy")).all()


async def test_a_run_streams_points_that_exceed_its_memory_and_stays_within_it(
    real_card, home, tmp_path
):
    np.save(tmp_path / "points.npy", np.random.default_rng(0).random((5_000_000, 64), np.float32))
    card, settings = choice.visible()[0], {"kmeans.preset": "quick", "kmeans.max_iter": 20}
    before = nvml.read(card).memory
    request = client.Request(gpus=[card.uuid], memory=2**31)
    run = await client.cluster(tmp_path / "points.npy", 20, devices=request, settings=settings)
    status = await run.wait(timeout=300)

    assert (status.state, status.over_memory) == ("done", "")
    assert any("within --memory 2.0 GiB" in notice.text for notice in events(run, Notice))
    assert max(step.towers[0].memory or 0 for step in events(run, Step)) - before <= 2**31
