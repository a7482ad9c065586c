"""Measures what the guard saves after a loss spike, and how often it acts in healthy runs.

Usage: python benchmarks/guard.py TEXT [--python PYTHON] [--seed N] [--spike-at STEP]

It trains a 2 x 64 character GPT on TEXT for 500 steps on the CPU: clean, with three steps at 300
times the rate, and with those steps under the guard. Then it trains ten small healthy models under
the guard. PYTHON must have PyTorch. It takes about five minutes, and nothing in it is timed.
"""

import argparse
import asyncio
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from gputui.engine import client
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.history import History

SCRIPTS = Path(__file__).resolve().parents[1] / "tests" / "support" / "user_scripts"
GPT = "--steps 500 --layers 2 --width 64 --context 32 --batch 8 --eval-every 500"
HEALTHY = (
    "gan rate_restarts tiny_batches new_data_set loss_near_zero "
    "one_cycle batch_norm outliers curriculum policy_gradient"
)


async def train(command: list[str], folder: Path, policy: str) -> tuple[str, Counter[str]]:
    """Run a command, and return its output and the number of each kind of milestone."""
    settings = {"script.folder": str(folder), "guard.policy": policy}
    run = await client.run_command(command, devices=client.Request(cpu=True), settings=settings)
    while (status := await run.status()).state != "done":
        if status.state in ("paused", "failed", "crashed"):
            if status.state == "paused":
                await run.stop(force=True)
            sys.exit(f"{' '.join(command)} has {status.state}: {status.reason}")
        await asyncio.sleep(0.5)
    history = History()
    for event in journal.Reader(RunFolder(run.folder).journal):
        history.add(event)
    output = "\n".join([line async for line in run.logs()])
    return output, Counter(milestone.kind for milestone in history.milestones.entries)


async def measure_spike(args: argparse.Namespace, folder: Path, ranks: int) -> None:
    torchrun = f"-m torch.distributed.run --standalone --nproc-per-node={ranks}"
    command = [args.python, *(torchrun.split() if ranks > 1 else ()), str(SCRIPTS / "char_gpt.py")]
    command += [*GPT.split(), "--text", str(args.text.resolve()), "--seed", str(args.seed)]
    spike, losses = ["--spike-at", str(args.spike_at)], []
    for words, policy in (([], "off"), (spike, "off"), (spike, "rollback")):
        output, counts = await train(command + words, folder, policy)
        losses.append(float(re.findall(r"val loss (\S+)", output)[-1]))
    clean, unguarded, guarded = losses
    weights = {(folder / f"weights.{rank}.bin").read_bytes() for rank in range(ranks)}
    print(
        f"{ranks:5} {clean:7.4f} {unguarded:10.4f} {guarded:8.4f} {guarded / clean - 1:+11.2%} "
        f"{counts['guard']:10}  {'equal' if len(weights) == 1 else 'DIFFERENT'}",
        flush=True,
    )


async def measure(args: argparse.Namespace, folder: Path) -> None:
    print("ranks   clean  unguarded  guarded  over clean  rollbacks  ranks' weights")
    for ranks in (1, 2):
        await measure_spike(args, folder, ranks)
    print("\nhealthy run       rollbacks  warnings")
    for kind in HEALTHY.split():
        command = [args.python, str(SCRIPTS / "small_models.py"), kind, "--seed", str(args.seed)]
        _, counts = await train(command, folder, "rollback")
        print(f"{kind:17} {counts['guard']:9} {counts['warning']:9}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", type=Path, help="a text file in UTF-8")
    default_python = SCRIPTS.parents[2] / ".venv-frameworks" / "bin" / "python"
    parser.add_argument(
        "--python", default=os.environ.get("FRAMEWORKS_PYTHON", str(default_python))
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--spike-at", type=int, default=250)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUTUI_HOME"] = os.path.join(folder, "home")
        asyncio.run(measure(args, Path(folder)))


if __name__ == "__main__":
    main()
