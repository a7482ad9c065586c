"""Compares LoRA on SmolLM2-135M with PEFT's step, and with a whole run of TRL's SFTTrainer.

make frameworks    # or set FRAMEWORKS_PYTHON to a Python that has peft and trl
python benchmarks/fine_tuning/compare.py eng-spa.tsv
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gputui.engine import client, events

HERE = Path(__file__).parent
BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ADAPTER = {"lora.rank": 16, "lora.alpha": 32, "optimizer.lr": 2e-4}
STEPS = 8


def peer(*arguments: object) -> dict:
    python = os.environ.get("FRAMEWORKS_PYTHON", HERE.parents[1] / ".venv-frameworks/bin/python")
    command = [python, HERE / "peers.py", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


async def ours(data: Path, settings: dict) -> tuple[list[events.Event], int]:
    """Return the events of a run, and the most memory that its worker held."""
    devices = client.Request(cpu=True)
    run = await client.train(data, base=BASE, devices=devices, settings=ADAPTER | settings)
    seen, peak = [], 0
    async for event in run.follow():
        seen.append(event)
        with contextlib.suppress(OSError, TypeError):  # the worker may have ended
            status = Path(f"/proc/{(await run.status()).pid}/status").read_text()
            peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024
    assert seen[-1].state == "done", seen[-1].reason
    return seen, peak


def compare_step(pairs: list[list[str]], folder: Path) -> None:
    text = folder / "text.txt"
    text.write_text("".join(f"{english} {spanish}\n" for english, spanish in pairs[:2000]))
    theirs = peer("step", text, STEPS)
    settings = {"train.batch_size": 4, "train.seq_length": 256, "train.steps": STEPS}
    seen, memory = asyncio.run(ours(text, settings | {"valid.fraction": 0, "sample.length": 0}))
    first, *_, last = (event for event in seen if isinstance(event, events.Step))
    throughput = (last.tokens - first.tokens) / (last.time - first.time)
    print(f"PEFT:   {theirs['throughput']:.0f} tokens/s in {theirs['memory'] / 1e9:.2f} GB")
    print(f"gputui: {throughput:.0f} tokens/s in {memory / 1e9:.2f} GB")
    print(f"ratios: {throughput / theirs['throughput']:.2f} and {memory / theirs['memory']:.2f}")


def compare_chat(pairs: list[list[str]], folder: Path, examples: int) -> None:
    train, valid = folder / "train.jsonl", folder / "valid.jsonl"
    write_chats(valid, pairs[:100])
    write_chats(train, pairs[100 : 100 + examples])
    start = time.time()
    theirs = peer("chat", train, valid, folder / "trl")
    their_seconds = theirs["ended_at"] - start
    print(f"TRL: loss {theirs['loss']:.4f} at {their_seconds:.0f} s, start-up included")
    start = time.time()
    seen, _ = asyncio.run(ours(train, {"data.valid": valid}))
    rounds = [(e.time - start, e.valid_loss) for e in seen if isinstance(e, events.Decision)]
    print("gputui:", ", ".join(f"{loss:.4f} at {seconds:.0f} s" for seconds, loss in rounds))
    reached = [seconds for seconds, loss in rounds if loss <= theirs["loss"]]
    print(f"share of TRL's time: {reached[0] / their_seconds:.2f}" if reached else "not reached")


def write_chats(path: Path, pairs: list[list[str]]) -> None:
    with path.open("w") as file:
        for english, spanish in pairs:
            prompt = [{"role": "user", "content": f"Translate to Spanish: {english}"}]
            completion = [{"role": "assistant", "content": spanish}]
            print(json.dumps({"prompt": prompt, "completion": completion}), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="English and Spanish sentences, with a tab")
    parser.add_argument("--only", choices=["step", "chat"])
    parser.add_argument("--examples", type=int, default=300, help="chats to train on")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sentences")
    arguments = parser.parse_args()
    lines = arguments.pairs.read_text().splitlines()
    # One translation of each sentence, so that none of validation's is trained on.
    pairs = list(dict(line.split("\t")[:2] for line in lines).items())
    random.Random(arguments.seed).shuffle(pairs)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["GPUTUI_HOME"] = str(folder / "home")
        if arguments.only != "chat":
            compare_step(pairs, folder)
        if arguments.only != "step":
            compare_chat(pairs, folder, arguments.examples)


if __name__ == "__main__":
    main()
