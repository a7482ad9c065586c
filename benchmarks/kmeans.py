"""Compares k-means with scikit-learn and FAISS: speed, memory, inertia and true clusters found.

    python benchmarks/kmeans.py [--sets FOLDER] [--gpu]

Run it with nothing else running. The peers come with the `bench` extra. FOLDER holds pairs of
NAME.data.gz (points, separated by spaces) and NAME.centroids.csv (the true centroids).
"""

import argparse
import sys
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gputui.engine.kmeans import KMeans

ITERATIONS = 20
INERTIA_TOLERANCE = 1e-5
SEEDS, SEEDS_IF_LARGE, LARGE = 30, 5, 100_000


@dataclass(frozen=True)
class Workload:
    """A synthetic data set, with the speed-up over the faster peer that is the target on it."""

    n: int
    d: int
    k: int
    kind: str
    target: float

    def __str__(self) -> str:
        return f"{self.n:,} × {self.d} {self.kind}, k = {self.k}"

    def generate(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns float32 points [n, d], and k of them as the initial centroids."""
        random = np.random.default_rng(0)
        if self.kind == "uniform":
            points = random.random((self.n, self.d), np.float32)
        else:
            # Centres lie about four standard deviations apart whatever d is, so blobs overlap.
            centres = random.normal(0, 4 / np.sqrt(2 * self.d), (self.k, self.d))
            points = random.standard_normal((self.n, self.d), np.float32)
            points += centres.astype(np.float32)[random.integers(self.k, size=self.n)]
        return points, points[random.choice(self.n, self.k, replace=False)]


WORKLOADS = [
    Workload(1_000_000, 2, 20, "uniform", target=4),
    Workload(200_000, 32, 64, "blobs", target=2),
    Workload(100_000, 128, 256, "blobs", target=2),
]

Fit = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, int]]
"""Takes points and initial centroids, and returns the final centroids and the iterations run."""


def fit_gputui(points: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, int]:
    model = KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, refine=False, backend="cpu")
    return model.fit(points).cluster_centers_, model.n_iter_


def fit_sklearn(points: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, int]:
    from sklearn import cluster

    model = cluster.KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, algorithm="lloyd")
    return model.fit(points).cluster_centers_, model.n_iter_


def fit_faiss(points: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, int]:
    import faiss

    # Left to itself, FAISS trains on a sample of 256 points for each centroid.
    k, d = start.shape
    model = faiss.Kmeans(d, k, niter=ITERATIONS, max_points_per_centroid=len(points))
    model.train(points, init_centroids=start)
    return model.centroids, len(model.obj)


FITS: dict[str, Fit] = {"gputui": fit_gputui, "scikit-learn": fit_sklearn, "FAISS": fit_faiss}


def squared_distances(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    points, centroids = points.astype(np.float64), centroids.astype(np.float64)
    return (points**2).sum(1)[:, None] - 2 * points @ centroids.T + (centroids**2).sum(1)


def inertia(points: np.ndarray, centroids: np.ndarray) -> float:
    """Sums in float64 for every library. scikit-learn sums its own in the points' type."""
    pieces = np.array_split(points, len(points) // 10_000 + 1)
    return sum(float(squared_distances(piece, centroids).min(1).sum()) for piece in pieces)


def target_status(met: bool) -> str:
    return "met" if met else "MISSED"


def compare_speed(workload: Workload, points: np.ndarray, start: np.ndarray, repeats: int) -> None:
    for name, fit in FITS.items():  # this also loads libraries and compiled kernels
        if (iterations := fit(points, start)[1]) != ITERATIONS:
            sys.exit(f"{name} ran {iterations} iterations, not {ITERATIONS}")
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in FITS}
    for _ in range(repeats):
        for name, fit in FITS.items():
            time.sleep(0.3)  # the last one's BLAS and OpenMP threads spin for a while
            wall, cpu = time.perf_counter(), time.process_time()
            fit(points, start)
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    best = {name: min(runs) for name, runs in times.items()}
    for name, (wall, cpu) in best.items():
        print(f"  {name:<14}{wall:7.3f} s  ({cpu:.3f} s of CPU)")
    ratio = min(best["scikit-learn"], best["FAISS"])[0] / best["gputui"][0]
    status = target_status(ratio >= workload.target)
    print(f"  {ratio:.1f}× the faster peer; target {workload.target}×: {status}")


def measure_memory(points: np.ndarray, start: np.ndarray) -> None:
    """Prints peak memory. Kernels allocate nothing, so only BLAS's fixed buffers are missed."""
    tracemalloc.start()
    fit_gputui(points, start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"  extra memory at the peak, labels included, {peak / 1e6:.1f} MB or "
        f"{peak / points.nbytes:.2f} of the data; target 1: {target_status(peak <= points.nbytes)}"
    )


def compare_inertia(points: np.ndarray, start: np.ndarray) -> None:
    """Compares in both types, since in float32 scikit-learn's rounding can change its path."""
    for dtype in ("float32", "float64"):
        inputs = points.astype(dtype), start.astype(dtype)
        ours, theirs = (inertia(points, fit(*inputs)[0]) for fit in (fit_gputui, fit_sklearn))
        gap = abs(ours - theirs) / theirs
        print(
            f"  {dtype} inertia {ours:.8g}, scikit-learn {theirs:.8g}, apart by {gap:.1e}; "
            f"target {INERTIA_TOLERANCE:.0e}: {target_status(gap <= INERTIA_TOLERANCE)}"
        )


def centroid_index(fitted: np.ndarray, true: np.ndarray) -> int:
    """Counts the centroids of one set that are nearest to none of the other. 0 is a full match."""
    distances = squared_distances(fitted, true)
    return max(len(true) - len(set(distances.argmin(axis))) for axis in (0, 1))


def find_clusters(folder: Path) -> None:
    from sklearn import cluster

    truth_files = sorted(folder.glob("*.centroids.csv"))
    if not truth_files:
        sys.exit(f"no *.centroids.csv in {folder}")
    print("Seeds that find every true cluster, with defaults, and the mean time of a fit")
    print(f"  {'set':<12}{'points':>8}{'k':>5}{'gputui':>18}{'scikit-learn':>18}")
    for truth_file in truth_files:
        name = truth_file.name.removesuffix(".centroids.csv")
        points, true = np.loadtxt(folder / f"{name}.data.gz"), np.loadtxt(truth_file, delimiter=",")
        seeds = SEEDS_IF_LARGE if len(points) >= LARGE else SEEDS
        line = f"  {name:<12}{len(points):>8,}{len(true):>5}"
        for estimator in (KMeans, cluster.KMeans):
            estimator(len(true), random_state=0).fit(points)  # keeps compiling out of the time
            began = time.perf_counter()
            models = [estimator(len(true), random_state=seed).fit(points) for seed in range(seeds)]
            seconds = (time.perf_counter() - began) / seeds
            successes = sum(centroid_index(model.cluster_centers_, true) == 0 for model in models)
            line += f"{f'{successes}/{seeds}':>10}{seconds:6.2f} s"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5, help="timed runs; 0 skips the shapes")
    parser.add_argument("--sets", type=Path, metavar="FOLDER", help="also cluster these sets")
    parser.add_argument("--gpu", action="store_true", help="run the GPU benchmark instead")
    options, rest = parser.parse_known_args()
    if options.gpu:
        import kmeans_gpu

        sys.argv[1:] = rest  # it reads options of its own
        kmeans_gpu.main()
        return
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    for workload in WORKLOADS if options.repeats > 0 else []:
        print(f"{workload}: {ITERATIONS} iterations, best of {options.repeats}", flush=True)
        points, start = workload.generate()
        compare_speed(workload, points, start, options.repeats)
        measure_memory(points, start)
        compare_inertia(points, start)
    if options.sets:
        import kmeans_choice

        find_clusters(options.sets)
        kmeans_choice.choose_k(options.sets)


if __name__ == "__main__":
    main()
