"""Measures how long another user waits for a card that an elastic or a yielding run is using.

    sudo python benchmarks/handover.py

The cards are simulated, and the small language model computes on the CPU. The other user is a real
one, which needs root. The peer is the same start on a card that is idle already.
"""

import argparse
import asyncio
import contextlib
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.events import Notice, Step

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import cpu_backed, users
from support.box import Box
from support.runs import events, kill_workers, prose
from support.waiting import until

SETTINGS = cpu_backed.FLOAT32 | {
    "model.name": "lstm",
    "model.width": 128,
    "train.batch_size": 16,
    "train.seq_length": 64,
    "train.steps": 10**9,
    "gate.patience": 0,
    "sample.length": 0,
    "elastic.idle_seconds": 0,
    "elastic.idle_moves": 0,
}
CASES = {
    "an idle card": (1, None),
    "an elastic run": (2, client.Request(towers=1, max_towers=2)),
    "a yielding run": (1, client.Request(yields=True)),
}
"""The number of cards in each case, and the request of the run that has them all."""


async def take_card(folder: Path, name: str) -> tuple[float, float]:
    """Start a script as the other user. Returns the seconds until its claim, and its first line."""
    mark, start = folder / f"{name}.began", time.time()
    script = ["sh", "-c", f"touch {mark}; exec sleep 600"]
    command = asyncio.create_task(
        asyncio.to_thread(
            users.gputui, users.BOB, folder, "run", "--name", name, "--detach", "--", *script
        )
    )

    def has_card() -> bool:
        if command.done():
            command.result()
        return any(holding.user != os.geteuid() for holding in claims.snapshot().holdings)

    await until(has_card, "the other user's claim")
    claimed = time.time() - start
    await until(mark.exists, "the other user's script")
    await command
    return claimed, mark.stat().st_mtime - start


async def trains_on(run: client.Run, towers: int) -> None:
    """Wait until the run has taken some more steps, on this many towers."""
    step = (await run.status()).step

    async def has_gone_on() -> bool:
        status = await run.status()
        if not status.live:
            raise SystemExit(f"the run is {status.state}: {status.reason}")
        is_there = status.state == "running" and len(status.devices) == towers
        return is_there and status.step >= step + 10

    await until(has_gone_on, f"steps on {towers} towers")


async def until_next_step(run: client.Run) -> float:
    """Return the seconds from now until a run that is not training reports a step."""
    start = time.time()
    steps = await until(lambda: [step for step in events(run, Step) if step.time > start])
    return float(steps[0].time - start)


def move_costs(run: client.Run, to: int) -> list[float]:
    pattern = re.compile(rf"moved from .* to {to} at a cost of ([\d.]+) s")
    return [float(found[1]) for n in events(run, Notice) if (found := pattern.match(n.text))]


async def measure(
    folder: Path, cards: int, request: client.Request | None, repeats: int
) -> dict[str, list[float]]:
    corpus = folder / "text.txt"
    corpus.write_bytes(prose(200_000))
    run = request and await client.train(corpus, devices=request, settings=SETTINGS)
    seconds: dict[str, list[float]] = {"has the card": [], "script runs": []}
    for repeat in range(repeats):
        if run:
            await trains_on(run, cards)
        claimed, began = await take_card(folder, f"theirs-{repeat}")
        seconds["has the card"].append(claimed)
        seconds["script runs"].append(began)
        if run and cards > 1:
            await trains_on(run, cards - 1)
        await asyncio.to_thread(users.gputui, users.BOB, folder, "stop", f"theirs-{repeat}")
        if run and cards == 1:
            seconds.setdefault("trains again", []).append(await until_next_step(run))
    if run and cards > 1:
        await trains_on(run, cards)
        seconds |= {"shrinking": move_costs(run, cards - 1), "growing": move_costs(run, cards)}
    return seconds


@contextlib.contextmanager
def new_host(cards: int) -> Iterator[Path]:
    """Simulate these cards, with an empty queue and home. Yields a folder that is open to all."""
    with users.public_folder() as folder, pytest.MonkeyPatch.context() as patch:
        places = {"GPUTUI_HOME": f"{folder}/home", "GPUTUI_QUEUE_FOLDER": f"{folder}/queue"}
        for variable, value in (cpu_backed.VARIABLES | places).items():
            patch.setenv(variable, value)
        Box.install(patch, folder, cards)
        try:
            yield folder
        finally:
            kill_workers(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, peer = parser.parse_args().repeats, {}
    if not users.are_available():
        raise SystemExit("only root can act as another user")
    for case, (cards, request) in CASES.items():
        with new_host(cards) as folder:
            seconds = asyncio.run(measure(folder, cards, request, repeats))
        print(case)
        for what, values in seconds.items():
            median = statistics.median(values)
            ratio = f", {median / peer[what]:.1f} times an idle card's" if what in peer else ""
            print(
                f"  {what}: median {median:.1f} s, at most {max(values):.1f} s{ratio}", flush=True
            )
        peer = peer or {what: statistics.median(values) for what, values in seconds.items()}


if __name__ == "__main__":
    main()
