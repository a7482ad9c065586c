"""Measures the dashboard's latency, CPU use and memory, as the real command in a pseudo-terminal.

Usage: python benchmarks/dashboard.py [start] [history] [live] [many]

Run it with nothing else running. It takes about four minutes, and needs two cores and 1.3 GB in a
temporary folder. The baseline is a bare Textual app with one line of text, or plain msgspec.
"""

import argparse
import asyncio
import contextlib
import itertools
import math
import os
import random
import re
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import psutil

from gputui.engine import client, events
from gputui.engine.config import keys
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import journal, status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import Texts
from gputui.sample_data import generated

GPUTUI = str(Path(sys.executable).with_name("gputui"))
BARE = """
from textual.app import App
from textual.widgets import Static

class Bare(App):
    presses = 0

    def compose(self):
        yield Static("pressed 0 times")

    def on_key(self):
        self.presses += 1
        self.query_one(Static).update(f"pressed {self.presses} times")

Bare().run()
"""
COLUMNS, ROWS = 160, 48
# An installed package has its bytecode. A checkout gets it at its first start, if it may.
UNSET = ("COLUMNS", "LINES", "NO_COLOR", "PYTHONDONTWRITEBYTECODE")
RUNS, MANY_RUNS, STEPS, TOWERS = 200, 2000, 1_000_000, 4
LEFT, UP, DOWN, ESCAPE = "\x1b[D", "\x1b[A", "\x1b[B", "\x1b"
ESCAPES = re.compile(rb"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a]*\a)")

Press = tuple[str, str]
"""A key, and a pattern that only the response to that key writes."""
ON_CHART = [
    *[(LEFT, "cursor  step")] * 4,
    # The caption is written only when it changes. Its factor drifts as a live run grows.
    *[(key, r"zoom [\d.]+×") for key in "++--"],
    *[("m", "╭─ valid loss"), ("M", "╭─ loss"), ("y", "log y"), ("y", r"─ +zoom [\d.]+×")],
]


class Terminal:
    """Runs a program in a pseudo-terminal, types into it and reads its output."""

    def __init__(self, *command: str, core: int | None = None) -> None:
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (ROWS, COLUMNS))
        inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
        self.start_time = time.perf_counter()
        self.process = psutil.Popen(
            command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=inherited | {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"},
            preexec_fn=None if core is None else lambda: os.sched_setaffinity(0, {core}),
        )
        os.close(slave)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def wait_for(self, pattern: str) -> float:
        """Read until `pattern` appears, and return when the last byte of that frame arrived."""
        received, matched, arrived, end = b"", False, 0.0, time.perf_counter() + 30
        while arrived < end and select.select([self._master], [], [], 0.002 if matched else 30)[0]:
            received += os.read(self._master, 2**16)
            arrived = time.perf_counter()
            text = ESCAPES.sub(b"", received[-(2**17) :]).decode(errors="ignore")
            matched = matched or bool(re.search(pattern, text))
        assert matched, f"never saw {pattern!r}"
        return arrived

    def drain(self, seconds: float) -> int:
        """Read output for `seconds`, and return the number of bytes."""
        count, end = 0, time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            if select.select([self._master], [], [], left)[0]:
                count += len(os.read(self._master, 2**16))
        return count

    def press(self, key: str, pattern: str) -> float:
        """Send a key, and return the seconds until `pattern` is drawn."""
        self.drain(random.uniform(0.08, 0.14))  # at any moment between two live frames
        sent = time.perf_counter()
        os.write(self._master, key.encode())
        return self.wait_for(pattern) - sent

    def p95(self, presses: Sequence[Press], count: int) -> float:
        delays = [self.press(*press) for press in itertools.islice(itertools.cycle(presses), count)]
        return percentile(delays)

    def load(self, seconds: float) -> tuple[float, float]:
        """Return the program's share of a CPU core, and its output in bytes a second."""
        self.drain(1)
        before = self.cpu_seconds
        count = self.drain(seconds)
        return (self.cpu_seconds - before) / seconds, count / seconds

    @property
    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    @property
    def peak_bytes(self) -> int:
        proc_status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(proc_status.partition("VmHWM:")[2].split()[0])


def percentile(delays: Sequence[float]) -> float:
    return sorted(delays)[math.ceil(0.95 * len(delays)) - 1]


def row(what: str, measured: str, target: str, met: bool | None, baseline: str = "") -> None:
    verdict = {True: "met", False: "**missed**", None: "within the noise"}[met]
    print(f"| {what} | {measured} | {target} | {verdict} | {baseline} |", flush=True)


def key_row(what: str, delay: float, bare: float | None = None) -> None:
    baseline = f"{delay / bare:.1f} × a bare app's {bare * 1e3:.0f} ms" if bare else ""
    row(f"{what}, 95th percentile", f"{delay * 1e3:.0f} ms", "50 ms", delay < 0.05, baseline)


def synthetic_events(count: int) -> Iterator[events.Event]:
    """Yield a four-GPU language model's events: four steps a second, and a sample every 16."""
    noise, lr, best = random.Random(0), 3e-3, 5.545
    labels = [f"GPU {number}" for number in range(TOWERS)]
    yield events.Started(format=1, step=0, devices=labels)
    for step in range(1, count + 1):
        trend = 1.2 + 4.3 / (1 + step / count * 300) ** 0.7
        losses = [round(trend + noise.random() / 10, 7) for _ in labels]
        loss, throughput = round(sum(losses) / TOWERS, 7), float(noise.randrange(100_000, 104_000))
        card = {"memory": 12_025_908_428, "memory_total": 85_520_809_984, "temperature": 61.0}
        yield events.Step(
            step=step,
            loss=loss,
            lr=lr * (1 - step / count / 2),
            rate=TOWERS * throughput,
            towers=[
                events.Tower(
                    device=label,
                    loss=tower_loss,
                    rate=throughput,
                    rows=(16 * i, 16 * i + 16),
                    busy=0.963,
                    **card,
                )
                for i, (label, tower_loss) in enumerate(zip(labels, losses, strict=True))
            ],
            worst_loss=loss + 2 * (step % 77_777 == 0),
            worst_step=step,
            worst_rows=events.BatchSlice(
                tower=1, rows=(16, 32), epoch=1, position=step, plan=2**31
            ),
            epoch=1,
            tokens=step * 102_400,
            seconds=step / 4,
        )
        if step % 16 == 0:
            yield events.Sample(step=step, text="the tower reads a row of bytes, " * 8)
        if step % 1000 == 0:
            accepted, best = step % 100_000 > 0, min(best, loss)
            reason = "new best" if accepted else "no gain: rolled back, rate halved"
            losses = {"train_loss": loss, "valid_loss": loss, "best_loss": best}
            yield events.Decision(
                step=step, round=step // 1000, accepted=accepted, lr=lr, reason=reason, **losses
            )
    yield events.Ended(state="done", reason=f"reached step {count}", step=count)


def record(name: str, steps: int, spec: RunSpec) -> RunFolder:
    """Write the folder of a finished run."""
    with RunFolder.create(name, spec, exact=True) as (folder, _):
        with folder.journal.open("wb") as file:
            for seq, event in enumerate(synthetic_events(steps), 1):
                event.seq, event.time = seq, 1.8e9 + seq / 4 + 0.001
                file.write(msgspec.json.encode(event) + b"\n")
        devices = tuple(f"GPU {number}" for number in range(TOWERS))
        progress = {"step": steps, "total_steps": steps, "best_loss": 1.2, "devices": devices}
        status.write(
            folder.heartbeat, status.Heartbeat(state="done", task="lm", model="mlstm", **progress)
        )
    return folder


def first_frames(what: str, command: Sequence[str], pattern: str) -> None:
    ours, bare = [], []
    for _ in range(5):
        with Terminal(sys.executable, "-c", BARE) as terminal:
            bare.append(terminal.wait_for("pressed 0") - terminal.start_time)
        with Terminal(*command) as terminal:
            ours.append(terminal.wait_for(pattern) - terminal.start_time)
    median, baseline = statistics.median(ours), statistics.median(bare)
    row(
        what,
        f"{median:.2f} s",
        "1 s",
        median < 1,
        f"{median / baseline:.1f} × a bare app's {baseline:.2f} s",
    )


def start() -> None:
    with Terminal(GPUTUI) as terminal:  # first, while no run's age is about to change
        terminal.wait_for(f"run-{RUNS - 1}")
        _, sent = terminal.load(4)
    first_frames(f"first frame, with {RUNS} runs listed", [GPUTUI], f"run-{RUNS - 1}")
    row("output while idle: the list", f"{sent:.0f} B/s", "0", not sent)


def many(spec: RunSpec) -> None:
    """Time the list with 2,000 runs, which differ in three settings."""
    for number in range(RUNS, MANY_RUNS):
        values = {"optimizer.lr": number / 1e6, "model.width": 64 << number % 4}
        config = keys.merge(keys.flatten(spec.config), values | {"seed": number % 3})
        record(f"run-{number}", 100, RunSpec(keys.build(LMConfig, config), spec.data))
    os.sync()
    last = MANY_RUNS - 1
    first_frames(f"first frame, with {MANY_RUNS:,} runs listed", [GPUTUI], f"run-{last}")
    orders = ["name", "state", "best loss", r"optimizer\.lr", r"model\.width", "seed"]
    presses = {
        "moving": [(DOWN, f"▸ run-{last - 1}"), (UP, f"▸ run-{last}")],
        "marking all": [("a", "2,000 marked"), ("a", "▸ run")],
        "sorting": [*(("o", f"by {by}") for by in [*orders, "step", "model"]), ("o", "╰─+╯")],
        "filtering": [("1", "match “1”"), ("9", "match “19”"), ("\x7f", "“1”"), ("\x7f", "╰─+╯")],
    }
    with Terminal(GPUTUI) as terminal:
        terminal.wait_for("width")
        for what, cycle in presses.items():
            if what == "filtering":
                terminal.press("/", "words of a name")
            key_row(f"a key among {MANY_RUNS:,} runs: {what}", terminal.p95(cycle, 36))


def history(spec: RunSpec) -> None:
    folder = record("long", STEPS, spec)
    os.sync()
    command, size = [GPUTUI, "watch", "long"], folder.journal.stat().st_size
    about = f"{STEPS:,} steps of {TOWERS} towers ({size / 1e9:.1f} GB)"
    first_frames(f"first frame, on {about}", command, r"╭─ loss")
    start_time, decoder = time.perf_counter(), msgspec.json.Decoder(events.Event)
    with folder.journal.open("rb") as file:
        for line in file:
            decoder.decode(line)
    plain, times = time.perf_counter() - start_time, []
    for last in (False, False, True):
        with Terminal(*command) as terminal:
            times.append(terminal.wait_for(r"\d00k +1M") - terminal.start_time)  # the chart's axis
            if last:
                terminal.press("c", r"latest  step 1,000,000")
                terminal.press("+", "zoom 2×")
                delay, peak = terminal.p95(ON_CHART, 60), terminal.peak_bytes
    drawn = statistics.median(times)
    baseline = f"{drawn / plain:.2f} × the {plain:.1f} s of only decoding it"
    row("that whole history drawn, from the command", f"{drawn:.1f} s", "5 s", drawn < 5, baseline)
    row("peak memory, its full-screen chart included", f"{peak / 1e6:.0f} MB", "200 MB", peak < 2e8)
    key_row("a key on that chart", delay)


@contextlib.contextmanager
def training(cores: set[int]) -> Iterator[client.Run]:
    """Start the demo with no practical step limit, and stop it afterwards."""
    subprocess.run(
        [GPUTUI, "demo", "--name", "live", "--cpu", "--detach", "--set", "train.steps=10000000"],
        check=True,
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    run = asyncio.run(client.open_run("live"))
    try:
        while (now := asyncio.run(run.status())).step < 120:
            assert now.live, now.reason
            time.sleep(0.5)
        yield run
    finally:
        asyncio.run(run.stop())


def slowdown(run: client.Run, terminal: Terminal, pairs: int, seconds: float) -> None:
    """Measure how much watching slows training, by stopping and continuing the viewer in turns."""
    steady = {"valid.every": 10**7, "checkpoint.every": 10**7, "sample.length": 0}
    asyncio.run(run.set(steady))
    losses = []
    for pair in range(pairs):
        throughput = {}
        for watched in (True, False) if pair % 2 else (False, True):
            terminal.process.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
            reader = journal.Reader(RunFolder(run.folder).journal, run.mark())
            terminal.drain(seconds)
            first, *_, last = (event for event in reader if isinstance(event, events.Step))
            throughput[watched] = (last.step - first.step) / (last.time - first.time)
        losses.append(1 - throughput[True] / throughput[False])
    terminal.process.send_signal(signal.SIGCONT)
    mean, error = statistics.mean(losses), statistics.stdev(losses) / math.sqrt(pairs)
    measured, met = f"{mean:.1%} ± {error:.1%}", None if abs(mean - 0.02) < error else mean < 0.02
    row("training slowed by watching (± standard error)", measured, "2%", met, "unwatched")


def live() -> None:
    free, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {free})  # this process stands in for the terminal
    with training(set(others) or {free}) as run:
        with Terminal(sys.executable, "-c", BARE, core=free) as terminal:
            terminal.wait_for("pressed 0")
            bare = percentile([terminal.press("a", f"pressed {n} ") for n in range(1, 41)])
        with Terminal(GPUTUI, core=free) as terminal:

            def report_load(what: str) -> None:
                share, sent = terminal.load(8)
                row(f"CPU while live: {what}", f"{share:.1%} of a core", "5%", share < 0.05)
                row(f"output while live: {what}", f"{sent / 1e3:.1f} kB/s", "20 kB/s", sent < 2e4)

            terminal.wait_for("live")
            report_load("the list")
            moves = [(DOWN, "▸ (long|run)"), (DOWN, "▸ run"), (UP, "▸ (long|run)"), (UP, "▸ live")]
            key_row("a key in the list", terminal.p95(moves, 40), bare)
            terminal.press("\r", "╭─ towers")
            report_load("the run's screen")
            # Down twice, since a round may have arrived under the selection.
            ledger = [(UP, "acts on it"), (DOWN * 2, r"\d accepted")]
            key_row("a key on the run's screen", terminal.p95(ledger, 40), bare)
            opens = [
                ("?", "╭─ Keys"),
                (ESCAPE, "╭─ loss"),
                ("c", "latest  step"),
                (ESCAPE, "╭─ log"),
            ]
            key_row("a key that opens or closes a screen", terminal.p95(opens, 20), bare)
            terminal.press("c", "latest  step")
            report_load("the chart")
            terminal.press("+", "zoom 2×")
            key_row("a key on the chart", terminal.p95(ON_CHART, 60), bare)
            asyncio.run(run.pause())
            _, on_chart = terminal.load(3)
            terminal.press(ESCAPE, "╭─ log")
            _, on_run = terminal.load(3)
            sent = max(on_chart, on_run)
            row("output while idle: a paused run, and its chart", f"{sent:.0f} B/s", "0", not sent)
            asyncio.run(run.resume())
            slowdown(run, terminal, pairs=14, seconds=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="start|history|live|many")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its run is stopped
    parts = parser.parse_args().parts or ["start", "history", "live", "many"]
    with tempfile.TemporaryDirectory() as work:
        os.environ["GPUTUI_HOME"] = os.environ["XDG_CONFIG_HOME"] = work
        corpus = Path(work, "corpus.txt")
        corpus.write_bytes(generated.language_reference())
        config = keys.build(LMConfig, {"data.train": (str(corpus),)})
        spec = RunSpec(config, Texts.prepare(config.data))
        for number in range(RUNS):
            record(f"run-{number}", 100, spec)
        print(f"| at {COLUMNS} × {ROWS} | measured | target | | against a peer |")
        print("|---|---|---|---|---|")
        if "start" in parts:
            start()
        if "history" in parts:
            history(spec)
        if "live" in parts:
            live()
        if "many" in parts:
            many(spec)


if __name__ == "__main__":
    main()
