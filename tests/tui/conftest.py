"""Fixtures that write run folders with the engine's own writers, and that drive the dashboard."""

import contextlib
import math
import time

import numpy as np
import pytest
from rich.cells import cell_len
from textual._context import visible_screen_stack

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.events import (
    AnswerPair,
    Answers,
    Clusters,
    Decision,
    Example,
    Logged,
    Sample,
    Scatter,
    Started,
    Step,
    Tower,
    Translations,
)
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import journal, status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import Texts
from gputui.tui.app import Dashboard
from support.layout import settled
from support.runs import ENDLESS
from support.waiting import SCREEN_DEADLINE, until


class Recording:
    """A run whose journal and heartbeat the test writes, holding the lock as a worker would."""

    def __init__(self, folder, devices):
        self.run = client.Run(folder)
        self.folder = folder
        self.journal = journal.Writer(folder.journal)
        self.devices = devices
        self.heartbeat = {
            "model": "mlstm",
            "mode": "mirrored",
            "devices": devices,
            "state": "running",
        }
        self.set_heartbeat()

    def set_heartbeat(self, **fields):
        self.heartbeat |= fields
        status.write(self.folder.heartbeat, status.Heartbeat(moved=time.time(), **self.heartbeat))

    def write(self, *events):
        for event in events:
            self.journal.append(event)

    def step(self, step, loss, **fields):
        towers = [
            Tower(device=device, loss=loss and loss + i / 100, rows=(8 * i, 8 * i + 8), **fields)
            for i, device in enumerate(self.devices)
        ]
        self.write(Step(step=step, loss=loss, worst_loss=loss, lr=3e-3, rate=None, towers=towers))

    def decide(self, round, valid, *, best=None, lr=3e-3, reason=""):
        """Write the decision on a round of 100 steps. It is rejected if there is a reason."""
        self.write(
            Decision(
                step=100 * round,
                round=round,
                accepted=not reason,
                train_loss=valid + 0.05 if round and valid else None,
                valid_loss=valid,
                best_loss=best or valid,
                lr=lr,
                reason=reason,
            )
        )

    def three_rounds(self, **fields):
        """Write three rounds of a language model, of which the last is rejected."""
        self.write(Started(format=1, step=0, devices=list(self.devices)))
        self.decide(0, 5.545)
        for step in range(5, 301, 5):
            self.step(step, 1.6 + 0.7 * math.exp(-step / 120) + 3 * math.exp(-step / 12), **fields)
        self.decide(1, 1.902)
        self.decide(2, 1.733)
        reason = "no gain: rolled back to round 2, rate halved"
        self.decide(3, 1.764, best=1.733, lr=1.5e-3, reason=reason)
        self.write(Sample(step=300, text="the tower reads\na row of bytes"))
        self.set_heartbeat(
            step=300, total_steps=1200, epoch=3, total_epochs=8, lr=1.5e-3, best_loss=1.733, eta=72
        )
        return self

    def decide_with_scores(self, round, valid, bleu, *, accepted=True, **more):
        """Write a round of 100 steps with BLEU. The gate uses the loss, unless `more` says not."""
        fields = {"valid_loss": valid, "best_loss": valid, "lr": 3e-3, "reason": "no gain"}
        fields["scores"] = {} if bleu is None else {"bleu": bleu, "chrf": bleu / 2 + 50}
        fields["train_loss"] = valid + 0.05 if round else None
        self.write(Decision(step=100 * round, round=round, accepted=accepted, **fields | more))

    def translate(self, *examples):
        self.write(Translations(step=300, examples=[Example(*texts) for texts in examples]))

    def three_translated_rounds(self, **more):
        self.set_heartbeat(task="translation", model="gru", step=300, total_steps=400, lr=3e-3)
        self.write(Started(format=1, step=0, devices=list(self.devices)))
        for step in range(5, 301, 5):
            fields = {"rate": 8200, "busy": 0.96, "tokens": 1780, "padded": 2000}
            self.step(step, 0.3 + 4 * math.exp(-step / 70), memory=800 * 2**20, **fields)
        for round, valid, bleu in [(0, 4.6, 0.0), (1, 1.3, 21.5), (2, 0.55, 67.87), (3, 0.4, 88.2)]:
            self.decide_with_scores(round, valid, bleu, **more)
        self.translate(
            ("the red cat sleeps", "el gato rojo duerme", "el gato rojo duerme"),
            ("we see two white houses", "vemos dos casas blancas", "vemos dos casas blancos"),
        )
        self.set_heartbeat(best_loss=0.4, best_scores={"bleu": 88.2})
        return self

    def answer(self, *texts):
        """Write answers, each as its prompt, the reference, the base's and the tuned model's."""
        fields = ("prompt", "reference", "base", "tuned")
        pairs = [AnswerPair(**dict(zip(fields, one, strict=True))) for one in texts]
        self.write(Answers(step=300, pairs=pairs))

    def three_tuned_rounds(self, *, forgets=True):
        """Write a fine-tuning whose loss on the named set `news` rises, if it `forgets`."""
        self.set_heartbeat(task="tokens", model="llama", step=300, total_steps=400, lr=3e-3)
        self.write(Started(format=1, step=0, devices=list(self.devices)))
        for step in range(5, 301, 5):
            loss = 0.9 + 2 * math.exp(-step / 70)
            towers = [Tower(device="CPU 0", loss=loss, rate=182, tokens=980, padded=1024)]
            bits = {"bits_per_byte": loss / 2.5}
            self.write(Step(step=step, loss=loss, lr=3e-3, rate=182, towers=towers, metrics=bits))
        for round, valid in enumerate([3.0, 1.5, 1.1, 1.0]):
            sets = {"news": {"loss": 2 + round / 10, "bits_per_byte": 0.8}} if forgets else {}
            scores = {"bits_per_byte": valid / 2.5}
            self.decide_with_scores(round, valid, None, scores=scores, sets=sets)
        self.answer(
            (
                "Translate: the red cat",
                "el gato rojo",
                "A red cat is a cat that is red.",
                "el gato",
            ),
            ("Translate: two houses", "dos casas", "Two houses stood. " * 30, "dos casas"),
            ("Translate: good night", "buenas noches", "Sleep well!", "buenas noches"),
        )
        self.set_heartbeat(best_loss=1.0, best_scores={"bits_per_byte": 0.4})
        return self

    def script(self, command="python train.py --lr 3e-3", **fields):
        """Make this a script run that has reported nothing."""
        self.set_heartbeat(
            task="script", model="train.py", mode="script", command=command, **fields
        )
        self.write(Started(format=1, step=0, devices=list(self.devices)))
        return self

    def print(self, output):
        with self.folder.output.open("a") as log:
            log.write(output)

    def two_ranks(self):
        """Write 300 steps of a PyTorch script that prints a validation loss, and cannot resume."""
        for step in range(5, 301, 5):
            loss = 1.6 + 0.7 * math.exp(-step / 120) + 3 * math.exp(-step / 12)
            fields = {"loss": loss, "rate": 4.25, "busy": 0.96, "memory": 800 * 2**20}
            towers = [Tower(device=f"CPU {rank}", **fields) for rank in (0, 1)]
            metrics = {"grad_norm": loss / 2}
            self.write(
                Step(step=step, loss=loss, lr=3e-3, rate=4.25, towers=towers, metrics=metrics)
            )
            if step % 50 == 0:
                self.write(Logged(step=step, metrics={"val_loss": loss + 0.1}))
                self.print(f"step {step}: val loss {loss + 0.1:.3f}\n")
        self.print(f" 25%|{'█' * 30:120}| 300/1200 [01:10<03:32, 4.25it/s]\n")
        controls = {"pause": "", "learning_rate": "", "rollback": "", "resume": "it saves nothing"}
        self.set_heartbeat(step=300, total_steps=1200, eta=212, lr=3e-3, phase="training")
        self.set_heartbeat(framework="PyTorch", controls=controls, lost_by_stop="all 300 steps")
        return self

    def lloyd(self, step, loss):
        """Write a pass of k-means, with the points shared evenly among the towers."""
        n = self.heartbeat["n_points"]
        share = n // len(self.devices)
        fields = {"loss": loss, "rate": 41.2e6, "busy": 0.96, "memory": 800 * 2**20}
        towers = [
            Tower(device=device, rows=(share * i, share * (i + 1)), **fields)
            for i, device in enumerate(self.devices)
        ]
        self.write(Step(step=step, loss=loss, inertia=loss * n, lr=None, rate=None, towers=towers))

    def breathe(self, round, loss, best, reason=""):
        """Write a round of 10 passes. It is rejected if its loss is not the best."""
        fields = {
            "valid_loss": loss,
            "best_loss": best,
            "inertia": loss * self.heartbeat["n_points"],
        }
        verdict = {"accepted": loss == best, "reason": reason, "breath": 5 if round else 0}
        self.write(Decision(step=20 + 10 * round, round=round, lr=None, **fields, **verdict))

    def three_breaths(self, k=20, scale=1.0):
        """Write k-means on a million points. The second round gains little, and the third loses."""
        self.set_heartbeat(task="kmeans", model="k-means", mode="cpu", k=k, n_points=10**6)
        self.write(Started(format=1, step=0, devices=list(self.devices)))
        for step in range(1, 21):
            self.lloyd(step, scale * (2.5 + math.exp(-step / 3)))
        self.breathe(0, 2.5 * scale, 2.5 * scale, "plain Lloyd")
        for round, loss, best in [(1, 2.0, 2.0), (2, 1.99992, 1.99992), (3, 2.01, 1.99992)]:
            for i, dip in enumerate([0.95, 0.9, 0.88, 0.87, 0.87, 1.1, 1.04, 1.01, 1, 1], 1):
                self.lloyd(10 + 10 * round + i, scale * loss * dip)
            self.breathe(round, scale * loss, scale * best, "better" if loss == best else "no gain")
        rng = np.random.default_rng(0)
        centroids, labels = rng.uniform(size=(k, 2)), rng.integers(k, size=1000)
        points = centroids[labels] + rng.normal(0, 0.12 / k**0.5, (1000, 2))
        self.write(
            Scatter(points=points.tolist(), axes=("width", "height")),
            Clusters(
                step=50,
                centroids=centroids[:1024].tolist(),
                sizes=[1000.0 + 100 * i for i in range(min(k, 1024))],
                labels=labels.tolist(),
            ),
        )
        best = 1.99992 * scale
        self.set_heartbeat(step=50, phase="round 4: adding 4", best_loss=best, inertia=best * 10**6)
        return self


@pytest.fixture(autouse=True)
def config_home(tmp_path, monkeypatch):
    """The user's config directory, not yet made; and a terminal that can show anything."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("NO_COLOR", "GPUTUI_THEME", "GPUTUI_ASCII", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("TERM", "xterm-256color")
    return tmp_path / "config" / "gputui"


@pytest.fixture
def quick_polls(monkeypatch):
    monkeypatch.setattr("gputui.tui.appearance._POLL_SECONDS", 0.1)
    monkeypatch.setattr("gputui.tui.monitor.POLL_SECONDS", 0.2)


@pytest.fixture
def record(home, corpus, monkeypatch):
    """Makes a `Recording`."""
    monkeypatch.setattr(status, "SILENT_SECONDS", math.inf)  # it beats only when told to
    with contextlib.ExitStack() as stack:

        def make(name="prose", devices=("CPU 0", "CPU 1"), trial=None):
            config = keys.build(LMConfig, ENDLESS | {"data.train": (str(corpus),)})
            spec = RunSpec(config, Texts.prepare(config.data, None))
            folder, _ = stack.enter_context(RunFolder.create(name, spec, exact=True, trial=trial))
            recording = Recording(folder, tuple(devices))
            stack.callback(recording.journal.close)
            return recording

        yield make


class Viewer:
    """The dashboard as its user has it: keys go in, and a screen of text comes out.

    Each wait ends on a settled screen, so what is read before the next `await` is whole.
    """

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    async def until(self, condition, what="the condition", deadline=SCREEN_DEADLINE):
        await until(lambda: settled(self.app) and condition(), what, deadline)

    async def _settle(self):
        await self.until(lambda: True, "the screen to settle")

    async def press(self, *keys):
        """Each key meets the screen that the last one left, however busy the machine is."""
        await self._settle()
        for key in keys:
            await self.pilot.press(key)
            await self._settle()

    async def resize(self, width, height):
        await self.pilot.resize_terminal(width, height)
        await self._settle()

    def _strips(self):
        # Without this, a dialog that is read before it is painted loses what lies behind it.
        visible_screen_stack.set(self.app._background_screens)
        return self.app.screen._compositor.render_strips()

    def text(self, part=None):
        """What is on the screen, or on the part of it that a widget type or selector covers."""
        strips = self._strips()
        assert all(cell_len(strip.text) <= self.app.size.width for strip in strips)
        if part is not None:
            found = self.app.screen.query(part)
            # A greeting may stand beside the toast that a test is waiting for.
            regions = [widget.region for widget in (found if part == "Toast" else found[:1])]
            strips = [
                strip.crop(x, x + width)
                for x, y, width, height in regions
                for strip in strips[y : y + height]
            ]
        return "\n".join(strip.text for strip in strips)

    def words(self, part=None):
        """The same without borders and spacing, so that columns and wrapping do not matter."""
        return " ".join(self.text(part).replace("│", " ").split())

    def text_styles(self):
        """The style of everything that is written on the screen."""
        strips = self._strips()
        return {part.style for strip in strips for part in strip if part.text.strip()}

    def cells(self):
        """Each character on the screen, with its colours and its weight."""
        return [
            (character, style.color, style.bgcolor, bool(style.bold))
            for strip in self._strips()
            for text, style, _ in strip
            for character in text
        ]

    async def sees(self, words, part=None, deadline=SCREEN_DEADLINE):
        try:
            await self.until(lambda: words in self.words(part), repr(words), deadline)
        except AssertionError as error:
            error.add_note(f"The screen shows:\n{self.text()}")
            raise

    async def sees_badges(self, *badges):
        """On the lines of a full-screen chart, and not on its axes."""

        def inside():
            return "".join(line[7:] for line in self.text("Plot").splitlines()[1:-3])

        await self.until(lambda: set(badges) <= set(inside()), f"{badges} on the lines")

    async def run_command(self, query, line):
        """From the palette, where `line` is to be the first that `query` finds."""
        await self.press("colon")
        await self.sees("a command or a theme")
        self.app.screen.query_one("CommandInput").value = query
        await self.until(lambda: self._first_command().startswith(line), f"{line!r} to come first")
        await self.press("enter")

    def _first_command(self):
        return self.words("CommandList").partition("╮")[2].strip()

    async def stops_seeing(self, words, part=None):
        await self.until(lambda: words not in self.words(part), f"{words!r} to leave the screen")


@pytest.fixture
def dashboard(monkeypatch):
    """Opens a `Viewer` on a run, or on the list of runs."""
    for name in ("_REPLY_SECONDS", "_REFUSAL_SECONDS"):  # a toast must outlast a busy machine
        monkeypatch.setattr(f"gputui.tui.text.{name}", 30)

    @contextlib.asynccontextmanager
    async def show(run=None, size=(80, 24)):
        async with Dashboard(run).run_test(size=size, notifications=True) as pilot:
            yield Viewer(pilot)

    return show
