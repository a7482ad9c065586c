"""Measures how the time and memory of reading an input grow when it is ten times as large.

    python benchmarks/reading.py [--scale 1] [CASE...]

Time is CPU time. Memory is the peak of what Python and NumPy allocate, in a second pass.
"""

import argparse
import gzip
import os
import random
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gputui.engine.config import document, keys
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.kmeans.points import PointMatrix
from gputui.engine.tasks.lm import corpus
from gputui.engine.tasks.translation.data import Bitext

Read = Callable[[], object]


def sentences(count: int, seed: int = 0) -> list[str]:
    rng, words = random.Random(seed), [f"w{i}" for i in range(1000)]
    return [" ".join(rng.choices(words, k=rng.randint(3, 20))) for _ in range(count)]


def numbers(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).random((rows, columns))


def gzipped_corpus(path: Path, lines: int) -> Read:
    path.write_bytes(gzip.compress("\n".join(sentences(1000)).encode()) * (lines // 1000))
    return lambda: corpus.prepare([path])


def shards(path: Path, count: int) -> Read:
    path.mkdir()
    for number, line in enumerate(sentences(count)):
        (path / f"{number}.txt").write_text(line)
    return lambda: corpus.prepare([path])


def pairs(path: Path, count: int) -> Read:
    both = zip(sentences(count), sentences(count, 1), strict=True)
    path.write_text("".join(f'"{source}"\t"{target}"\n' for source, target in both))
    return lambda: Bitext.prepare(keys.check({"data.bitext": path, "vocab.kind": "words"}))


def table(path: Path, rows: int, columns: int = 8, cell: str = "%.4f") -> Read:
    np.savetxt(path, numbers(min(rows, 1000), columns), cell, ";")
    path.write_bytes(path.read_bytes() * max(rows // 1000, 1))
    return lambda: PointMatrix.prepare(path, TableConfig())


def parquet(path: Path, columns: int) -> Read:
    pq.write_table(pa.table({f"c{i}": row for i, row in enumerate(numbers(columns, 500))}), path)
    return lambda: PointMatrix.prepare(path, TableConfig())


def frame_files(path: Path, count: int) -> Read:
    files = [f"{path}{number}.npz" for number in range(count)]
    for file in files:
        np.savez(file, x=numbers(100, 8), y=np.arange(100) % 5)
    return lambda: FrameSet.prepare(keys.check({"data.frames": files}))


def config(path: Path, count: int) -> Read:
    path.write_text("data.train = [\n" + "".join(f'"{i}.txt",\n' for i in range(count)) + "]")
    return lambda: document.read(path)


CASES: dict[str, tuple[Callable[[Path, int], Read], int]] = {
    "corpus-lines": (gzipped_corpus, 100_000),
    "corpus-files": (shards, 300),
    "pairs": (pairs, 3000),
    "table-rows": (table, 100_000),
    "table-columns": (lambda path, columns: table(path, 20, columns), 400),
    "irregular-rows": (lambda path, rows: table(path, rows, cell='="%.4f"'), 2000),
    "parquet-columns": (parquet, 400),
    "frames-files": (frame_files, 30),
    "config-paths": (config, 500),
}


def measure(make_input: Callable[[Path, int], Read], size: int) -> tuple[float, float]:
    """Return the seconds and the peak MiB of reading an input, each with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        read = make_input(Path(folder, "data"), size)
        os.environ["GPUTUI_HOME"] = f"{folder}/timed"
        start_time = time.process_time()
        read()
        seconds = time.process_time() - start_time
        os.environ["GPUTUI_HOME"] = f"{folder}/traced"
        tracemalloc.start()
        read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    print("| case | size | seconds | at ten times | MiB | at ten times |\n" + "|---" * 6 + "|")
    for name in arguments.cases:
        make_input, size = CASES[name][0], int(CASES[name][1] * arguments.scale)
        measure(make_input, size)  # loads what is imported on first use
        (seconds, peak), (seconds_10x, peak_10x) = (
            measure(make_input, size),
            measure(make_input, 10 * size),
        )
        print(
            f"| {name} | {size:,} | {seconds:.2f} | {seconds_10x:.2f} "
            f"| {peak:.1f} | {peak_10x:.1f} |"
        )


if __name__ == "__main__":
    main()
