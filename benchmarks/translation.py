"""Measures how well translation models learn, and what length batching and batched decoding gain.

    python benchmarks/translation.py --eutrans DIR --tatoeba eng-spa.tsv

DIR holds training, dev and test, each as .es and .en. Run it with nothing else running. The whole
of it takes about half an hour.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.events import Step
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.translation.data import read_lines

PUBLISHED_BLEU = 67.87  # NMT-Keras's, with these settings and a beam of 12
PUBLISHED = {
    "model.name": "lstm",
    "model.width": 32,
    "model.embedding": 32,
    "model.tie": "none",
    "model.dropout": 0.0,
    "optimizer.name": "adam",
    "optimizer.lr": 1e-3,
    "schedule.name": "constant",
    "gate.policy": "off",
    "train.batch_size": 50,
    "train.pool": 4,
    "train.label_smoothing": 0.0,
    "train.epochs": 4,
}
HELD_OUT = 2000
PARTS = ("published", "defaults", "tatoeba", "batching")


async def train_for(minutes: float, settings: keys.Values, **files: Path) -> client.Run:
    """Train until the run ends, or until `minutes` have passed since the command."""
    start_time, last = time.time(), None
    run = await client.train(**files, settings=settings)
    async for event in run.follow():
        last = event if isinstance(event, Step) else last
        if time.time() - start_time > 60 * minutes:
            await run.stop()
            break
    seconds, status, model = (
        time.time() - start_time,
        await run.status(),
        (await run.config()).model,
    )
    arrays = RunFolder(run.folder).checkpoints.load("best", print)[1].arrays
    size = sum(array.size for name, array in arrays.items() if name.startswith("weights/"))
    print(
        f"  {model.name} of {size:,} parameters, {status.state} in epoch {status.epoch}, "
        f"{seconds:.0f} s after the command; {last.tokens / last.seconds:,.0f} tokens/s"
    )
    return run


async def score(run: client.Run, files: list[Path], beam: int, what: str = "test set") -> None:
    scores = (await run.evaluate(files, settings={"beam.width": beam})).scores
    print(
        f"  {what}, beam {beam}: BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f} "
        f"({scores['signatures']['bleu']})"
    )


async def eutrans(folder: Path, settings: keys.Values, beam: int) -> None:
    run = await train_for(
        5,
        settings,
        source=folder / "training.es",
        target=folder / "training.en",
        valid_source=folder / "dev.es",
        valid_target=folder / "dev.en",
    )
    await score(run, [folder / "test.es", folder / "test.en"], beam)


def split(pairs: Path, work: Path) -> list[str]:
    """Write the training and test files, which share no source. Returns the test's sources."""
    references = defaultdict(list)
    for line in read_lines(pairs)[0]:
        source, target = line.split("\t")[:2]
        references[source].append(target)
    test = random.Random(0).sample(sorted(references), HELD_OUT)
    for name, max_references in (("test-all", None), ("test-first", 1)):
        lines = (
            " ||| ".join([source, *references[source][:max_references]]) + "\n" for source in test
        )
        (work / name).write_text("".join(lines))
    held_out = set(test)
    lines = (
        f"{s} ||| {t}\n" for s, targets in references.items() if s not in held_out for t in targets
    )
    (work / "train").write_text("".join(lines))
    return test


async def batching(pairs: Path, settings: keys.Values) -> None:
    """Compare the throughput of batches sorted by length with that of shuffled batches."""
    throughputs = defaultdict(list)
    for pool in (1, 0) * 3:
        short = {"valid.fraction": 0.0, "train.batch_size": 64, "train.steps": 120}
        run = await client.train(bitext=pairs, settings=settings | short | {"train.pool": pool})
        first, *_, last = [e async for e in run.follow() if isinstance(e, Step) and e.step >= 10]
        throughputs[pool].append((last.tokens - first.tokens) / (last.seconds - first.seconds))
    shuffled, homogeneous = (sorted(throughputs[pool])[1] for pool in (1, 0))
    print(
        f"  real tokens/s, 64 sentences a batch: {homogeneous:,.0f} homogeneous, "
        f"{shuffled:,.0f} shuffled, {homogeneous / shuffled:.2f} times"
    )


def decoding(run: client.Run, sources: list[str]) -> None:
    """Compare the speed and the output of batched decoding with one sentence at a time."""
    from gputui.engine.tasks.translation.saved import SavedTranslator

    folder = RunFolder(run.folder)
    checkpoint, snapshot = folder.checkpoints.load("best", print)
    spec = checkpoint.manifest.spec
    model = SavedTranslator([(spec, snapshot.arrays)], folder.data, cpus(1))
    model.translate(sources[:8], spec.config.beam)  # traces

    def timed(**options: int) -> tuple[float, list[str]]:
        start_time = time.perf_counter()
        texts = [best[0].text for best in model.translate(sources, spec.config.beam, **options)]
        return len(sources) / (time.perf_counter() - start_time), texts

    rounds = [(timed(), timed(batch=1)) for _ in range(3)]
    (batched, first), (singly, second) = (sorted(way)[1] for way in zip(*rounds, strict=True))
    same = sum(a == b for a, b in zip(first, second, strict=True))
    print(
        f"  sentences/s at beam {spec.config.beam.width}: {batched:.0f} batched, "
        f"{singly:.1f} one by one, {batched / singly:.1f} times; "
        f"{same:,} of {len(sources):,} outputs are the same"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--eutrans", type=Path, metavar="DIR")
    parser.add_argument("--tatoeba", type=Path, metavar="FILE")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if not (arguments.eutrans or arguments.tatoeba):
        parser.error("give --eutrans, --tatoeba or both")
    settings, parts = keys.parse(arguments.set), arguments.only or PARTS
    with tempfile.TemporaryDirectory() as name:
        os.environ["GPUTUI_HOME"], work = name, Path(name)
        if arguments.eutrans and "published" in parts:
            print(f"EuTrans, as published by NMT-Keras at {PUBLISHED_BLEU} BLEU")
            await eutrans(arguments.eutrans, PUBLISHED | settings, 12)
        if arguments.eutrans and "defaults" in parts:
            print("EuTrans, defaults")
            await eutrans(arguments.eutrans, settings, 6)
        if arguments.tatoeba and "batching" in parts:
            print("Tatoeba, batches")
            await batching(arguments.tatoeba, settings)
        if arguments.tatoeba and "tatoeba" in parts:
            print("Tatoeba, defaults")
            sources = split(arguments.tatoeba, work)
            run = await train_for(20, settings, bitext=work / "train")
            await score(run, [work / "test-all"], 6, "every reference")
            await score(run, [work / "test-first"], 6, "first reference")
            decoding(run, sources)


if __name__ == "__main__":
    asyncio.run(main())
