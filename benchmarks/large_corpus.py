"""Measures how a large corpus affects a run's start-up time and memory.

    python benchmarks/large_corpus.py path/to/tinyshakespeare/input.txt

Run it with nothing else running. It works in a temporary folder, with room for `--large-gb`.
"""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path

import psutil

from gputui.engine import client
from gputui.engine.events import Step


async def measure_start(corpus: Path, devices: client.Request, config: Path) -> tuple[float, int]:
    """Return the seconds from the command to the first step, and the private bytes at step 200."""
    start_time = time.monotonic()
    # The same model on the same amount of validation text: only the corpus differs.
    run = await client.train(
        corpus, valid=config.with_name("valid"), devices=devices, config=config
    )
    seconds = 0.0
    async for event in run.follow():
        if isinstance(event, Step):
            seconds = seconds or time.monotonic() - start_time
            if event.step >= 200:
                break
    memory = psutil.Process((await run.status()).pid).memory_info()
    await run.stop()
    return seconds, memory.rss - memory.shared


async def compare_starts(
    corpus: Path, devices: client.Request, gigabytes: float, work: Path
) -> None:
    text, config = corpus.read_bytes(), work / "config.toml"
    (work / "valid").write_bytes(text[-20_000:])
    config.write_text(
        "model = { name = 'mlstm', width = 128, dropout = 0 }\n"
        "train = { batch_size = 32, seq_length = 16, steps = 100_000 }\n"
    )
    (work / "shards").mkdir()
    for number in range(10):
        with (work / f"shards/{number}.txt").open("wb") as shard:
            while shard.tell() < gigabytes * 1e8:
                shard.write(text)
    os.sync()
    cold, _ = await measure_start(work / "shards", devices, config)
    small, large = [], []
    for _ in range(3):
        small.append(await measure_start(corpus, devices, config))
        large.append(await measure_start(work / "shards", devices, config))
    (small_time, small_memory), (large_time, large_memory) = sorted(small)[1], sorted(large)[1]
    print(
        f"first step on {gigabytes:g} GB in 10 shards: {cold:.1f} s uncached, {large_time:.1f} s "
        f"cached, {large_time / small_time:.2f} times the {small_time:.1f} s of the small corpus; "
        f"{(large_memory - small_memory) / 1e6:+.0f} MB of private memory"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--towers", type=int)
    parser.add_argument("--large-gb", type=float, default=5)
    arguments = parser.parse_args()
    devices = client.Request(towers=arguments.towers)
    with tempfile.TemporaryDirectory() as work:
        os.environ["GPUTUI_HOME"] = work
        await compare_starts(arguments.corpus, devices, arguments.large_gb, Path(work))


if __name__ == "__main__":
    asyncio.run(main())
