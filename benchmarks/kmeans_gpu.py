"""Compares k-means on a card with the CPU, with the card's own limits, and with flash-kmeans.

    python benchmarks/kmeans_gpu.py [--device N] [--embeddings FILE.npy ...] [--wide-only]

Run it on an idle card with 4 GiB free. Each time is the best of several, after a warm-up that
compiles the kernels. It exits with an error if a label of wide points is not exact.
"""

import argparse
import importlib.util
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans import KMeans, cuda
from gputui.engine.kmeans.cuda.card import CudaCard
from gputui.engine.kmeans.cuda.labellers import Products
from gputui.engine.kmeans.cuda.shard import CudaShard
from gputui.engine.kmeans.cuda.verification import Trial
from gputui.engine.kmeans.shards import Matrix, Shard

ITERATIONS = 20
REPEATS = 5
SMALL = (1_000_000, 2, 20)
LONG = (100_000_000, 2, 20)
WIDE = (1_000_000, 128, 1024)
CHECKED_ROWS = 20_000
"""How many rows NumPy labels in float64. All rows are compared with the plain product's labels."""
PRODUCTS: dict[Products, str] = {
    "both": "as shipped",
    "coarse": "one float16 product",
    "fine": "three bfloat16 products",
}
PRECISIONS = {
    "float16": ("float16, on points rounded to it", ITERATIONS),
    "tf32": ("TF32, its default, which has 11 bits", ITERATIONS),
    "tf32x3": ("three TF32 products, about float32", ITERATIONS),
    "ieee": ("plain float32, for one iteration", 1),  # it can take seconds
}
"""Triton's ways to multiply, and how many iterations each is timed for."""
HALF_WIDTH = {"60", "70", "72", "75", "80"}  # capabilities with 64 float32 lanes, not 128


def best_seconds(work: Callable[[], object]) -> float:
    """Returns the best time after a warm-up. `work` must wait for the card before it returns."""
    work()
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def uniform(n: int, d: int, k: int) -> tuple[Matrix, Matrix]:
    print(f"\n{n:,} × {d} uniform, k = {k:,}, {ITERATIONS} iterations from the same start")
    points = np.random.default_rng(0).random((n, d), np.float32)
    return points, points[:k].copy()


def embeddings(path: Path, k: int) -> tuple[Matrix, Matrix]:
    points = np.ascontiguousarray(np.load(path), np.float32)
    if points.ndim != 2 or len(points) < k:
        sys.exit(f"{path} must hold a matrix of at least {k:,} rows, not {points.shape}")
    print(f"\n{path.name}, {len(points):,} × {points.shape[1]}, k = {k:,}, {ITERATIONS} iterations")
    return points, points[np.random.default_rng(0).choice(len(points), k, replace=False)]


def lloyd(shard: Shard, start: Matrix) -> Matrix:
    centroids = start.copy()
    for _ in range(ITERATIONS):
        totals = shard.totals(centroids)
        weights = totals.weights[:, None]
        np.divide(totals.sums, weights, out=centroids, where=weights > 0)
    return centroids


def open_resident_shard(points: Matrix, k: int, device: int) -> Shard:
    shard = cuda.open_shard(points, None, device, k)
    if shard.notice:
        sys.exit(f"the card cannot be measured: {shard.notice}")
    return shard


def limits(device: int) -> tuple[float, float]:
    """Returns peak bytes/s, and float32 FLOP/s without tensor cores, from the card's clocks."""
    import cupy

    card = cupy.cuda.Device(device)
    attributes = card.attributes
    bandwidth = 2 * 1e3 * attributes["MemoryClockRate"] * attributes["GlobalMemoryBusWidth"] / 8
    lanes = attributes["MultiProcessorCount"] * (
        64 if card.compute_capability in HALF_WIDTH else 128
    )
    flops = 2 * lanes * 1e3 * attributes["ClockRate"]
    name = cupy.cuda.runtime.getDeviceProperties(device)["name"].decode()
    print(f"{name}: {bandwidth / 1e9:,.0f} GB/s, {flops / 1e12:.1f} TFLOP/s in float32")
    return bandwidth, flops


def compare_with_cpu(device: int) -> None:
    points, start = uniform(*SMALL)
    settings = {"init": start, "max_iter": ITERATIONS, "tol": 0.0, "refine": False}
    cpu = KMeans(len(start), backend="cpu", **settings)
    gpu = KMeans(len(start), backend="cuda", devices=[device], **settings)
    on_cpu, on_gpu = best_seconds(lambda: cpu.fit(points)), best_seconds(lambda: gpu.fit(points))
    cores = len(os.sched_getaffinity(0))
    print(f"  CPU  {1e3 * on_cpu:8.1f} ms, inertia {cpu.inertia_:.8g}, on {cores} cores")
    print(f"  GPU  {1e3 * on_gpu:8.1f} ms, inertia {gpu.inertia_:.8g}, with the upload and labels")
    print(f"  the GPU is {on_cpu / on_gpu:.2f}× as fast")


def compare_with_bandwidth(device: int, bandwidth: float) -> None:
    points, start = uniform(*LONG)
    shard = open_resident_shard(points, len(start), device)
    seconds = best_seconds(lambda: lloyd(shard, start)) / ITERATIONS
    achieved = points.nbytes / seconds
    print(
        f"  {1e3 * seconds:.3f} ms an iteration, {achieved / 1e9:,.0f} GB/s: "
        f"{achieved / bandwidth:.0%} of memory bandwidth (the target on an H100 is 70%)"
    )


def compare_wide(points: Matrix, start: Matrix, device: int, flops: float) -> int:
    """Times each product on float32 and float16 points. Returns how many labels were wrong."""
    card, k = cuda.driver().card(device), len(start)
    shard = open_resident_shard(points, k, device)
    seconds, last = best_seconds(lambda: lloyd(shard, start)) / ITERATIONS, lloyd(shard, start)
    achieved = 2 * points.size * k / seconds
    print(
        f"  {1e3 * seconds:.3f} ms an iteration, {achieved / 1e12:.1f} TFLOP/s: "
        f"{achieved / flops:.0%} of the float32 rate without tensor cores, "
        f"inertia {shard.totals(last).errors.sum():.8g}"
    )
    wrong = 0
    for stored in (points, points.astype(np.float16)):
        exact = CudaShard(card, stored, None, k, None).nearest(last, 0, len(points))[0]
        checked = float64_labels(stored[:CHECKED_ROWS], last)
        wrong += int(np.count_nonzero(exact[:CHECKED_ROWS] != checked))
        for products in PRODUCTS if card.specs.bfloat16 else ():
            wrong += report_product(card, stored, start, products, exact, last)
    compare_with_flash_kmeans(shard, points, start, device, seconds)
    return wrong


def float64_labels(points: Matrix, centroids: Matrix) -> NDArray[np.intp]:
    origin = centroids.mean(axis=0, dtype=np.float64)
    x, c = points - origin, centroids - origin
    return np.asarray(((c * c).sum(axis=1) - 2 * x @ c.T).argmin(axis=1))


def report_product(
    card: CudaCard,
    points: Matrix,
    start: Matrix,
    products: Products,
    exact: NDArray[np.int32],
    last: Matrix,
) -> int:
    """Prints one product's times and doubts. Returns how many labels for `last` are not `exact`."""
    shard = CudaShard(card, points, None, len(start), products)
    seconds = best_seconds(lambda: lloyd(shard, start)) / ITERATIONS
    trial = Trial.run(card, points, last, products)
    wrong = int(np.count_nonzero(trial.labels != exact))
    kernels = kernel_seconds(card, lambda: shard.totals(last))
    print(
        f"  {points.dtype} points, {PRODUCTS[products]}: {1e3 * seconds:.3f} ms an iteration, "
        f"{wrong:,} labels wrong\n    {np.mean(trial.measured > 1):.2%} of points in doubt, "
        f"{trial.measured.mean():.3f} distances measured for each point\n    "
        + ", ".join(f"{name} {1e3 * part:.3f} ms" for name, part in kernels.items())
    )
    return wrong


def kernel_seconds(card: CudaCard, work: Callable[[], object]) -> dict[str, float]:
    """Returns each kernel's mean time, with its launch, when the host waits for every one."""
    seconds: dict[str, float] = defaultdict(float)
    launch = card.launch

    def timed(program: Any, kernel: str, *arguments: Any) -> None:
        card.record_event().synchronize()
        began = time.perf_counter()
        launch(program, kernel, *arguments)
        card.record_event().synchronize()
        seconds[kernel] += (time.perf_counter() - began) / REPEATS

    with mock.patch.object(card, "launch", timed):
        for _ in range(REPEATS):
            work()
    return seconds


def compare_with_flash_kmeans(
    shard: Shard, points: Matrix, start: Matrix, device: int, seconds: float
) -> None:
    if importlib.util.find_spec("flash_kmeans") is None:
        print("  flash-kmeans is not installed: pip install flash-kmeans==0.3.1")
        return
    for precision, (name, iterations) in PRECISIONS.items():
        # A process for each, since Triton would reuse the kernel that it compiled first.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            timed = process.submit(flash_kmeans, points, start, device, precision, iterations)
            theirs, centroids, labels = timed.result()
        wrong = np.count_nonzero(labels != shard.nearest(centroids, 0, len(points))[0])
        print(
            f"  flash-kmeans in {name}:\n    {1e3 * theirs:.3f} ms an iteration, inertia "
            f"{shard.totals(centroids).errors.sum():.8g}, {wrong:,} labels unlike float64's; "
            f"gputui is {theirs / seconds:.2f}× as fast"
        )
    print("  (the target on an H100 is 1× its default, with exact labels)")


def flash_kmeans(
    points: Matrix, start: Matrix, device: int, precision: str, iterations: int
) -> tuple[float, Matrix, NDArray[np.integer]]:
    """Returns flash-kmeans's seconds per iteration, last centroids, and labels for those."""
    if precision == "float16":
        points, start = points.astype(np.float16), start.astype(np.float16)
    else:
        os.environ["TRITON_F32_DEFAULT"] = precision
    import torch

    # Import from the module, because the package silently falls back on plain PyTorch.
    from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid

    torch.cuda.set_device(device)
    x, first = (torch.from_numpy(array).cuda()[None] for array in (points, start))

    def fit(centroids: Any, passes: int) -> Any:
        result = batch_kmeans_Euclid(x, len(start), passes, tol=0.0, init_centroids=centroids)
        torch.cuda.synchronize()
        return result

    seconds = best_seconds(lambda: fit(first, iterations)) / iterations
    _, last, _ = fit(first, iterations)
    labels, _, _ = fit(last, 1)
    return seconds, last[0].float().cpu().numpy(), labels[0].cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=int, default=0, help="the CUDA ordinal (default 0)")
    parser.add_argument("--embeddings", type=Path, nargs="+", default=[], help=".npy files to add")
    parser.add_argument("--wide-only", action="store_true", help="skip the points of 2 columns")
    arguments = parser.parse_args()
    device = arguments.device
    for path in arguments.embeddings:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if reason := cuda.unavailable():
        sys.exit(f"nothing was measured, because this needs a card: {reason}")
    if not 0 <= device < cuda.driver().count():
        parser.error(f"there is no CUDA device {device}")
    bandwidth, flops = limits(device)
    if not arguments.wide_only:
        compare_with_cpu(device)
        compare_with_bandwidth(device, bandwidth)
    wrong = compare_wide(*uniform(*WIDE), device, flops)
    for path in arguments.embeddings:
        wrong += compare_wide(*embeddings(path, WIDE[2]), device, flops)
    if wrong:
        sys.exit(f"{wrong:,} of gputui's labels were not exact")


if __name__ == "__main__":
    main()
