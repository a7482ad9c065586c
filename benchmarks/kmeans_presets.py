"""Compares k-means' presets with SuperKMeans, FAISS and scikit-learn on real embeddings.

    python benchmarks/kmeans_presets.py minilm.npy mbert.npy xlmr.npy [--slow] [--scaling]

`make_embeddings.py` makes those files. Run it with nothing else running. The peers come with the
`bench` extra. gputui's time includes labelling every point, and SuperKMeans's and FAISS's do not.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from kmeans import ITERATIONS

from gputui.engine.kmeans import KMeans

Fit = Callable[[np.ndarray, int, int], np.ndarray]
"""Takes points, k and a seed, and returns the centroids."""


def gputui(**arguments: object) -> Fit:
    return lambda x, k, seed: KMeans(k, random_state=seed, **arguments).fit(x).cluster_centers_


def superkmeans(**arguments: object) -> Fit:
    from superkmeans import SuperKMeans

    return lambda x, k, seed: SuperKMeans(k, x.shape[1], seed=seed, **arguments).train(x)


def fit_faiss(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    import faiss

    model = faiss.Kmeans(
        points.shape[1], k, niter=ITERATIONS, max_points_per_centroid=len(points), seed=seed
    )
    model.train(points)
    return model.centroids


def fit_sklearn(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    from sklearn import cluster

    model = cluster.KMeans(k, init="random", n_init=1, max_iter=ITERATIONS, random_state=seed)
    return model.fit(points).cluster_centers_


def mean_square(points: np.ndarray, centroids: np.ndarray) -> float:
    """Returns the objective, computed in the same way for every library."""
    halves, total = np.square(centroids).sum(axis=1) / 2, 0.0
    for piece in np.array_split(points, len(points) // 2000 + 1):
        nearest = centroids[(halves - piece @ centroids.T).argmin(axis=1)]
        total += float(np.square(piece - nearest).sum(dtype=np.float64))
    return total / len(points)


def compare(points: np.ndarray, k: int, *, slow: bool) -> None:
    on_all_points = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False}
    contenders: list[tuple[str, Fit, int]] = [
        ("SuperKMeans, its defaults", superkmeans(), 5),
        ("gputui quick", gputui(preset="quick"), 5),
        ("gputui standard", gputui(preset="standard"), 3),
        ("SuperKMeans, 20 iterations", superkmeans(iters=ITERATIONS, **on_all_points), 3),
    ]
    if slow:
        contenders += [
            ("FAISS, 20 iterations", fit_faiss, 1),
            ("scikit-learn, 20 iterations", fit_sklearn, 1),
            ("gputui thorough", gputui(preset="thorough"), 1),
            ("gputui thorough from k-means++", gputui(preset="thorough", init="k-means++"), 1),
        ]
    print(f"  {'':<32}{'seconds':>8}{'objective':>11}{'seeds':>7}{'against the first':>22}")
    first = None
    for name, fit, seeds in contenders:
        fit(points[: 40 * 64], 64, 0)  # loads libraries and compiled kernels
        results = []
        for seed in range(seeds):
            time.sleep(0.3)  # the last one's BLAS and OpenMP threads spin for a while
            start = time.perf_counter()
            centroids = fit(points, k, seed)
            results.append((time.perf_counter() - start, mean_square(points, centroids)))
        seconds, objective = map(median, zip(*results, strict=True))
        first = first or (seconds, objective)
        ratios = f"{seconds / first[0]:.2f}×, {objective / first[1] - 1:+.1%}"
        print(f"  {name:<32}{seconds:8.2f}{objective:11.4f}{seeds:7}{ratios:>22}", flush=True)


def measure_scaling(points: np.ndarray, k: int) -> None:
    """Makes ten times the points, by mixing a tenth of a random other row into each."""
    random = np.random.default_rng(0)
    more = np.tile(points, (10, 1))
    for copy in np.split(more, 10):
        copy += 0.1 * (random.permutation(points) - copy)
    for preset in ("quick", "standard"):
        fit, times = gputui(preset=preset), []
        for data in (points, more):
            start = time.perf_counter()
            fit(data, k, 0)
            times.append(time.perf_counter() - start)
            tracemalloc.start()  # kernels allocate nothing, so it misses only BLAS's own buffers
            fit(data, k, 0)
            share = tracemalloc.get_traced_memory()[1] / data.nbytes
            tracemalloc.stop()
            print(
                f"  {preset}, {len(data):,} points: {times[-1]:.2f} s "
                f"({times[-1] / times[0]:.1f}×), and extra memory of {share:.2f} of the data",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="+", help=".npy files of float32 embeddings")
    parser.add_argument("-k", type=int, default=1024)
    parser.add_argument("--slow", action="store_true", help="add the fits that take minutes")
    parser.add_argument("--scaling", action="store_true", help="also fit ten times the points")
    options = parser.parse_args()
    for file in options.files:
        points = np.load(file)
        print(f"{file.name}: {points.shape[0]:,} × {points.shape[1]}, k = {options.k}; medians")
        gputui(preset="standard")(points[:20_000], options.k, 0)  # compiles what a large k needs
        compare(points, options.k, slow=options.slow)
        if options.scaling:
            measure_scaling(points, options.k)


if __name__ == "__main__":
    main()
