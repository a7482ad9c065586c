"""Compares k-means on a card with the CPU, with the card's own limits, and with flash-kmeans.

    python benchmarks/kmeans_gpu.py [--device N]

Run it on an idle card with 4 GiB free. Each time is the best of several, after a warm-up that
compiles the kernels. All points are float32.
"""

import argparse
import importlib.util
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans import KMeans, cuda
from gputui.engine.kmeans.shards import Matrix, Shard

ITERATIONS = 20
REPEATS = 5
SMALL = (1_000_000, 2, 20)
LONG = (100_000_000, 2, 20)
WIDE = (1_000_000, 128, 1024)
PRECISIONS = {
    "tf32": ("TF32, its default, which has 11 bits", ITERATIONS),
    "tf32x3": ("three TF32 products, about float32", ITERATIONS),
    "ieee": ("plain float32, for one iteration", 1),  # it can take seconds
}
"""Triton's ways to multiply float32, and how many iterations each is timed for."""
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
        sys.exit(f"the card is too full to measure: {shard.notice}")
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


def compare_with_peak_flops(device: int, flops: float) -> None:
    points, start = uniform(*WIDE)
    shard = open_resident_shard(points, len(start), device)
    seconds = best_seconds(lambda: lloyd(shard, start)) / ITERATIONS
    achieved = 2 * points.size * len(start) / seconds
    inertia = shard.totals(lloyd(shard, start)).errors.sum()
    print(
        f"  {1e3 * seconds:.3f} ms an iteration, {achieved / 1e12:.1f} TFLOP/s: "
        f"{achieved / flops:.0%} of the float32 rate without tensor cores, inertia {inertia:.8g}"
    )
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
    print("  (the target on an H100 is 1× at float32's accuracy)")


def flash_kmeans(
    points: Matrix, start: Matrix, device: int, precision: str, iterations: int
) -> tuple[float, Matrix, NDArray[np.integer]]:
    """Returns flash-kmeans's seconds per iteration, last centroids, and labels for those."""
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
    return seconds, last[0].cpu().numpy(), labels[0].cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=int, default=0, help="the CUDA ordinal (default 0)")
    device = parser.parse_args().device
    if reason := cuda.unavailable():
        sys.exit(f"nothing was measured, because this needs a card: {reason}")
    if not 0 <= device < cuda.driver().count():
        parser.error(f"there is no CUDA device {device}")
    bandwidth, flops = limits(device)
    compare_with_cpu(device)
    compare_with_bandwidth(device, bandwidth)
    compare_with_peak_flops(device, flops)


if __name__ == "__main__":
    main()
