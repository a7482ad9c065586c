"""Runs all that needs a card but no TensorFlow, and prints what passed.

`pack.py` puts this file into a folder with all that it needs, but for NumPy and `NEEDS`.

python prove.py [--cpu] [--only replay|kmeans|scripts] [--logs FOLDER]
"""

import argparse
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import report
from recording import Recording
from report import Figures, Verdict

HERE = Path(__file__).resolve().parent
NEEDS = {
    "replay": ["jax", "torch", "transformers"],
    "kmeans": ["cupy", "numba", "tensorboard"],
    "scripts": ["accelerate", "lightning", "tensorboard", "torch", "transformers"],
}
TESTS = {
    "kmeans": (
        "tests/engine/kmeans/cuda",
        [
            *("answers", "float16", "memory", "on_a_card", "open_shard", "probe"),
            *("runs_on_a_card", "tensor_cores"),
        ],
    ),
    "scripts": (
        "tests/engine/tasks/script",
        ["guard", "lightning", "pytorch", "pytorch_loops", "trainer"],
    ),
}
_CHECKS = (("replay", "float32"), ("replay", "bfloat16"), ("peer", "float32"))
_CLAIMS = {"kmeans": "the k-means kernels pass their tests", "scripts": "scripts pass their tests"}


class StepFailed(Exception):
    """A process failed, or ran out of time."""


class Runner:
    """Runs Python processes with a log for each, and ends any that is running at the deadline."""

    def __init__(self, *, on_card: bool, logs: Path, seconds: float) -> None:
        self.on_card, self.logs = on_card, logs
        self.deadline = time.monotonic() + seconds
        paths = [str(HERE / "libraries"), os.environ.get("PYTHONPATH")]
        self._environment = os.environ | {
            "FRAMEWORKS_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            # JAX would take three quarters of the card at once, and others share it.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        if not on_card:
            self._environment["CUDA_VISIBLE_DEVICES"] = ""

    def run(self, name: str, *arguments: str, cache: str = "") -> tuple[int, str]:
        """Returns the exit code and the output. `cache` is a folder for `torch.compile`."""
        if (remaining := self.deadline - time.monotonic()) <= 0:
            raise StepFailed("there was no time left")
        with (self.logs / f"{name}.log").open("w+") as log:
            process = subprocess.Popen(
                [sys.executable, "-u", *arguments],
                cwd=HERE,
                env=self._environment | ({"TORCHINDUCTOR_CACHE_DIR": cache} if cache else {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                process.wait(remaining)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)  # pytest then ends the workers of its runs
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                raise StepFailed(f"it ran out of time: see {name}.log") from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            return process.returncode, log.read()

    def figures(self, script: str, folder: Path, log: str = "", cache: str = "") -> Figures:
        name, device = f"{folder.name}-{script}{log}", "cuda" if self.on_card else "cpu"
        code, output = self.run(name, f"{script}.py", str(folder), device, cache=cache)
        printed = [line for line in output.splitlines() if line.startswith('{"losses"')]
        if code or not printed:
            raise StepFailed(f"it ended with code {code}: see {name}.log")
        return json.loads(printed[-1])


def run_tests(runner: Runner, part: str) -> Verdict:
    """Runs the tests that need a card, or on the CPU the quick ones of the same files."""
    (folder, names), results = TESTS[part], runner.logs / f"{part}.xml"
    results.unlink(missing_ok=True)
    arguments = [f"{folder}/test_{name}.py" for name in names]
    if runner.on_card:  # k-means stays in one process, since some of its tests fill the card
        arguments += ["-m", "gpu", "--numprocesses", "8" if part == "scripts" else "0"]
    arguments += ["-v", f"--junitxml={results}", "-p", "no:cacheprovider"]
    code, _ = runner.run(part, "-m", "pytest", *arguments)
    if not results.exists():
        raise StepFailed(f"pytest ended with code {code}: see {part}.log")
    suite = ElementTree.parse(results).getroot()[0].attrib
    failed, skipped = int(suite["failures"]) + int(suite["errors"]), int(suite["skipped"])
    passed = int(suite["tests"]) - failed - skipped
    detail = f"{passed} passed, {failed} failed, {skipped} skipped: see {part}.log"
    return Verdict(code == 0 and passed > 0, _CLAIMS[part], detail)


def time_kmeans(runner: Runner) -> Verdict:
    """Runs the benchmark of wide points, which fails if a label is not exact."""
    claim = "k-means labels a million wide points exactly with each product"
    try:
        code, output = runner.run("kmeans-times", "kmeans_gpu.py", "--wide-only")
    except StepFailed as error:
        return Verdict(False, claim, str(error))
    figures = [line.strip() for line in output.splitlines() if "as shipped" in line]
    return Verdict(code == 0, claim, "; ".join([*figures, "see kmeans-times.log"]))


def check(runner: Runner, script: str, folder: Path, claim: str) -> Verdict:
    recording = Recording.load(folder)
    exact = script == "replay" and folder.name.endswith("float32") and not runner.on_card
    tolerance = report.EXACT_TOLERANCE if exact else report.TOLERANCE
    return report.follows(claim, recording, runner.figures(script, folder), tolerance)


def compare(runner: Runner, folder: Path, cache: str, first_run: Figures) -> Iterator[Verdict]:
    """Times a size in JAX and in PyTorch, whose `first_run` has filled the `cache`."""
    recording, ours = Recording.load(folder), {}
    name = report.shape(recording)
    try:
        ours = runner.figures("replay", folder)
        yield report.trains(
            f"{name} trains on {ours['device']}", recording, ours, ours["peak_rate"]
        )
        if runner.on_card:
            yield report.fits_estimate(name, recording, ours)
    except StepFailed as error:
        yield Verdict(False, f"{name} trains", str(error))
    try:
        peer = runner.figures("peer", folder, cache=cache) | first_run
        yield report.trains(f"{name} trains in PyTorch", recording, peer, ours.get("peak_rate"))
        if runner.on_card and ours:
            yield report.as_fast(name, ours, peer)
    except StepFailed as error:
        yield Verdict(False, f"{name} trains in PyTorch", str(error))


def verdicts(runner: Runner, parts: list[str], cache: str) -> Iterator[Verdict]:
    """Runs side by side all that is not timed, and then each timing by itself."""
    untimed, sizes = {}, []
    for part in parts:
        needed = [name for name in NEEDS[part] if runner.on_card or name != "cupy"]
        if missing := [name for name in needed if not importlib.util.find_spec(name)]:
            yield Verdict(False, f"{part} can run", f"this Python lacks {', '.join(missing)}")
        elif part in TESTS:
            untimed[_CLAIMS[part]] = partial(run_tests, runner, part)
        else:
            sizes = sorted(HERE.glob("recordings/size-*"))[: None if runner.on_card else 1]
            for model, prefix in (("byte model", "check"), ("decoder", "check-decoder")):
                for script, kind in _CHECKS:
                    claim = f"the {model}'s {script} follows TensorFlow in {kind}"
                    folder = HERE / "recordings" / f"{prefix}-{kind}"
                    untimed[claim] = partial(check, runner, script, folder, claim)

    # A test that hangs must leave time for the timings.
    reserved = 0.45 * (runner.deadline - time.monotonic()) if sizes and runner.on_card else 0
    runner.deadline -= reserved
    with ThreadPoolExecutor(16 if runner.on_card else 2) as pool:
        started = {claim: pool.submit(run) for claim, run in untimed.items()}
        compiling = [pool.submit(runner.figures, "peer", f, "-compile", cache) for f in sizes]
        for claim, future in started.items():
            try:
                yield future.result()
            except StepFailed as error:
                yield Verdict(False, claim, str(error))
    runner.deadline += reserved
    for folder, first in zip(sizes, compiling, strict=True):
        cold = {} if first.exception() else {"compile_seconds": first.result()["compile_seconds"]}
        yield from compare(runner, folder, cache, cold)
    if runner.on_card and _CLAIMS["kmeans"] in untimed:
        yield time_kmeans(runner)


def has_card() -> bool:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listed.stdout.startswith(b"GPU") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cpu", action="store_true", help="try it all on the CPU, at small sizes")
    parser.add_argument("--only", action="append", choices=list(NEEDS), help="run only this part")
    parser.add_argument("--logs", type=Path, default=Path("proof-logs"), help="a folder for them")
    parser.add_argument("--seconds", type=float, default=570, help="the limit on the whole")
    arguments = parser.parse_args()
    if not arguments.cpu and not has_card():
        sys.exit("No card is visible, so nothing was proven. --cpu runs the same on the CPU.")
    if not (HERE / "recordings").exists():
        sys.exit("Make a folder with pack.py first, and run the prove.py in that folder.")
    packed_for, here = (HERE / "python-version").read_text(), "{}.{}".format(*sys.version_info)
    if packed_for != here:
        sys.exit(f"This folder is for Python {packed_for}. Pack it again with --python {here}.")

    arguments.logs.mkdir(parents=True, exist_ok=True)
    logs, started_at, passed = arguments.logs.resolve(), time.monotonic(), []
    runner = Runner(on_card=not arguments.cpu, logs=logs, seconds=arguments.seconds)
    with tempfile.TemporaryDirectory() as cache:
        for verdict in verdicts(runner, arguments.only or list(NEEDS), cache):
            passed.append(verdict.passed)
            word = "passed" if verdict.passed else "FAILED"
            print(f"{word}  {verdict.claim}\n        {verdict.detail}", flush=True)
    where = "the CPU, which proves nothing of a card" if arguments.cpu else "a card"
    seconds = time.monotonic() - started_at
    print(f"{sum(passed)} of {len(passed)} passed in {seconds:.0f} s on {where}. Logs: {logs}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
