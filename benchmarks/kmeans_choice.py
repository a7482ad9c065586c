"""Reports the k that a range picks on sets whose clusters are known, and on points with none.

`python benchmarks/kmeans.py --sets FOLDER` runs this. It starts real runs in a temporary home.
"""

import asyncio
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gputui.engine import client
from gputui.engine.tasks.kmeans.choice import best_fit

SEEDS, LARGE = 5, 100_000

Case = tuple[str, np.ndarray, int]
"""A name, the points, and the true k, which is 1 for points with no clusters."""


def cases(folder: Path) -> Iterator[Case]:
    from sklearn import datasets, preprocessing

    for truth_file in sorted(folder.glob("*.centroids.csv")):
        name = truth_file.name.removesuffix(".centroids.csv")
        true = np.loadtxt(truth_file, delimiter=",")
        yield name, np.loadtxt(folder / f"{name}.data.gz"), len(true)
    yield "iris", datasets.load_iris().data, 3
    yield "wine, standardised", preprocessing.scale(datasets.load_wine().data), 3
    random = np.random.default_rng(0)
    for d in (10, 50, 384):
        # The centres lie about 10 standard deviations apart whatever d is.
        centres = random.normal(0, 10 / np.sqrt(2 * d), (8, d))
        points = centres[random.integers(8, size=3000)] + random.normal(size=(3000, d))
        yield f"blobs, d = {d}", points.astype(np.float32), 8
    for d in (2, 50):
        yield f"uniform, d = {d}", random.random((3000, d), np.float32), 1
        yield f"one Gaussian, d = {d}", random.standard_normal((3000, d), np.float32), 1


def tally(values: list[int]) -> str:
    """Writes `15` if all the seeds agree, or else such as `15×4 16×1`."""
    counts = Counter(values).most_common()
    return " ".join(f"{k}×{count}" for k, count in counts) if counts[1:] else str(values[0])


async def report(case: Case, home: Path) -> None:
    name, points, true_k = case
    np.save(home / "points.npy", points)
    k_range = f"2..{max(true_k + 10, 30)}" if true_k > 3 else "2..12"
    seeds, choices, began = 1 if len(points) >= LARGE else SEEDS, [], time.perf_counter()
    for seed in range(seeds):
        run = await client.cluster(
            home / "points.npy", k_range, devices=client.Request(cpu=True), settings={"seed": seed}
        )
        status = await run.wait()
        if status.state != "done":
            raise SystemExit(f"{name} {status.state}: {status.reason}")
        choices.append(status.k_choice)
        await run.remove()
    seconds = (time.perf_counter() - began) / seeds
    picks = [
        [choice.best for choice in choices],
        *([best_fit(c.fits, by)[1].k for c in choices] for by in ("calinski_harabasz", "bic")),
        [max(choice.fits, key=lambda fit: fit.silhouette).k for choice in choices],
    ]
    clear = f"{sum(choice.clear_clusters for choice in choices)}/{seeds}"
    columns = "".join(f"{tally(ks):>16}" for ks in picks)
    print(f"  {name:<22}{k_range:>7}{true_k:>5}{columns}{clear:>7}{seconds:7.1f} s", flush=True)


def choose_k(folder: Path) -> None:
    print("The k that a range keeps, each score's own best, and the seeds with clear clusters")
    columns = "".join(f"{title:>16}" for title in ("kept", "CH", "BIC", "silhouette"))
    print(f"  {'set':<22}{'range':>7}{'true':>5}{columns}{'clear':>7}{'a run':>9}")
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPUTUI_HOME"] = home
        for case in cases(folder):
            asyncio.run(report(case, Path(home)))
