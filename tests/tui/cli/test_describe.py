"""`gputui describe`, on released run folders and through real workers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gputui.engine import client
from support.command import gputui
from support.runs import reaches

pytestmark = pytest.mark.usefixtures("home")

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize("format", ["format-1", "format-2"])
async def test_a_released_run_is_described_as_its_labels_are_exported(tmp_path, format):
    folder = shutil.copytree(FIXTURES / format / "kmeans", tmp_path / "old")
    run = await client.open_run(folder)
    await run.export_labels(tmp_path / "labels.npy")
    labels = np.load(tmp_path / "labels.npy")
    report = json.loads(gputui("describe", folder, "--json").stdout)
    assert {x["cluster"]: x["size"] for x in report["clusters"]} == dict(
        enumerate(np.bincount(labels))
    )
    assert report["spread"] ** 2 == pytest.approx((await run.status()).best_loss)
    for cluster in report["clusters"]:
        rows = [row["row"] - 1 for row in cluster["nearest"] + cluster["farthest"]]
        assert labels[rows].tolist() == [cluster["cluster"]] * 6


async def test_text_is_set_after_the_run_and_printed_safely(tmp_path):
    np.save(tmp_path / "e.npy", np.repeat(np.eye(40)[:32], 3, axis=0))
    (tmp_path / "t.txt").write_text("".join(f"on topic{i // 3} \x1b[31m\n" for i in range(96)))
    (tmp_path / "short.txt").write_text("one\n")
    run = await client.cluster(tmp_path / "e.npy", 32, settings={"kmeans.refine": False})
    await reaches(run, "done")
    with pytest.raises(client.InputError, match="has 1 line, and the run has 96 points"):
        await run.set({"describe.text": str(tmp_path / "short.txt")})
    assert "resumed" not in str(await run.set({"describe.text": str(tmp_path / "t.txt")}))
    printed = gputui("describe", "e").stdout
    assert printed.count("3 points (3.1%), spread 0\n  words      topic") == 30
    assert "\x1b" not in printed and r"\x1b[31m" in printed
    assert printed.endswith(
        "30 largest of 32 clusters. --all, --largest N and --cluster N show others.\n"
    )


def test_a_run_of_another_task_is_refused(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1/language", tmp_path / "words")
    assert "needs a k-means run, and words is a" in gputui("describe", folder, expect=2).stderr


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"rows": 101}, "from 0 to 100"),
        ({"largest": 0}, "at least 1"),
        ({"clusters": [1], "largest": 2}, "not both"),
    ],
)
async def test_bad_arguments_are_refused(tmp_path, arguments, reason):
    run = await client.open_run(shutil.copytree(FIXTURES / "format-2/kmeans", tmp_path / "old"))
    with pytest.raises(client.InputError, match=reason):
        await run.describe(**arguments)
