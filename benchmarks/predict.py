"""Measures how fast `gputui predict` goes through a table, and in how much memory.

    python benchmarks/predict.py [--rows 1000000 10000000] [--output csv]

The table has an id, eight columns of numbers and two of categories, with missing cells. It works
in a temporary folder, with room for 2 GB at 10,000,000 rows.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv as arrow_csv

GPUTUI = [sys.executable, "-m", "gputui"]
BLOCK = 100_000


def block(start: int, rows: int) -> pa.Table:
    rng = np.random.default_rng(start)
    numbers = rng.normal(size=(8, rows)).round(4)
    columns = {"id": pa.array(np.arange(start, start + rows))}
    for i, each in enumerate(numbers):
        columns[f"x{i}"] = pa.array(each, mask=rng.random(rows) < 0.05)
    for name, size in (("plan", 4), ("region", 20)):
        columns[name] = pa.array([f"{name} {i}" for i in range(size)]).take(
            rng.integers(size, size=rows)
        )
    return pa.table(columns | {"label": np.where(numbers[0] * numbers[1] > 0.5, "yes", "no")})


def write_table(path: Path, rows: int) -> None:
    options = arrow_csv.WriteOptions(quoting_style="none")
    with arrow_csv.CSVWriter(path, block(0, 1).schema, write_options=options) as writer:
        for start in range(0, rows, BLOCK):
            writer.write_table(block(start, min(BLOCK, rows - start)))


def measure(*words: str) -> tuple[float, float, int]:
    """Runs a command. Returns its seconds, its CPU seconds, and its processes' peak memory."""
    start, process, peak = time.perf_counter(), psutil.Popen([*GPUTUI, *words]), 0
    cpu: dict[int, float] = {}
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        time.sleep(0.1)
    if process.returncode:
        sys.exit("predict failed")
    return time.perf_counter() - start, sum(cpu.values()), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--output", choices=["csv", "parquet", "npy"], default="csv")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUTUI_HOME"] = folder
        table, output = Path(folder, "table.csv"), Path(folder, f"answers.{options.output}")
        write_table(table, 5000)
        start = ["train", "--data", table, "--name", "run", "--cpu", "--headless"]
        subprocess.run(
            [*GPUTUI, *start, "--set", "train.steps=50"], check=True, capture_output=True
        )
        for rows in options.rows:
            write_table(table, rows)
            seconds, cpu, peak = measure("predict", "run", str(table), "-o", str(output))
            print(
                f"{rows:,} rows: {seconds:.1f} s ({cpu:.1f} s of CPU), {rows / seconds:,.0f} rows "
                f"a second, peak memory {peak / 1e6:,.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
