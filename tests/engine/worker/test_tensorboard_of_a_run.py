"""What real workers leave for TensorBoard."""

from pathlib import Path

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.events import Decision, Step
from gputui.engine.tasks.kmeans.data import CENTROIDS
from support import tensorboard_files
from support.blobs import blobs
from support.runs import TINY, arrays, events

pytestmark = pytest.mark.usefixtures("home")


async def finished(run):
    status = await run.wait(timeout=120)
    assert status.state == "done", status.reason
    return Path(run.folder) / "tensorboard"


async def test_a_language_model_leaves_its_figures_weights_graph_and_embeddings(corpus):
    settings = TINY | {"train.steps": 20, "valid.every": 10, "sample.length": 8}
    run = await client.train(corpus, devices=client.Request(towers=2), settings=settings)
    folder = await finished(run)

    scalars, found, saved = (
        tensorboard_files.scalars(folder),
        tensorboard_files.read(folder),
        arrays(run),
    )
    steps, decisions = events(run, Step), events(run, Decision)
    assert dict(scalars["tower1/loss"]) == pytest.approx({s.step: s.towers[1].loss for s in steps})
    assert dict(scalars["valid/loss"]) == pytest.approx({d.step: d.valid_loss for d in decisions})
    assert found.Tensors("sample")
    assert any("MatMul" in node.op for node in found.Graph().node)
    assert set(found.Tags()["histograms"]) == {key for key in saved if key.startswith("weights/")}

    ((name, (vectors, labels)),) = tensorboard_files.embeddings(folder).items()
    assert [event.step for event in found.Histograms(f"weights/{name}")] == [0, 10, 20]
    np.testing.assert_allclose(vectors, saved[f"weights/{name}"], rtol=1e-6)
    assert (len(labels), labels[ord("a")], labels[ord(" ")]) == (len(vectors), "a", "␣")


async def test_k_means_leaves_its_inertia_and_centroids(tmp_path):
    np.save(tmp_path / "points.npy", blobs(4, 30, 2)[0])
    run = await client.cluster(tmp_path / "points.npy", settings={"kmeans.k": 4})
    folder = await finished(run)

    least = min(inertia for _, inertia in tensorboard_files.scalars(folder)["round/inertia"])
    assert least == pytest.approx((await run.status()).inertia)
    vectors, _ = tensorboard_files.embeddings(folder)["centroids"]
    np.testing.assert_allclose(vectors, arrays(run)[CENTROIDS], rtol=1e-6)
