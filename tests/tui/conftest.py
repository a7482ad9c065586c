"""Run folders written by the engine's own writers, and a way to look at the dashboard."""

import contextlib
import math
import time

import pytest
from rich.cells import cell_len

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.data.texts import Texts
from gputui.engine.events import Decision, Sample, Started, Step, Tower
from gputui.engine.jobs import Setup
from gputui.engine.runs import journal, status
from gputui.engine.runs.folder import RunFolder
from gputui.tui.app import Dashboard
from support.runs import ENDLESS
from support.waiting import until


class Recording:
    """A run whose journal and heartbeat the test writes, holding the lock as a worker would."""

    def __init__(self, folder, devices):
        self.run = client.Run(folder)
        self.folder = folder
        self.journal = journal.Writer(folder.journal)
        self.devices = devices
        self.beat = {"model": "mlstm", "mode": "mirrored", "devices": devices, "state": "running"}
        self.say()

    def say(self, **fields):
        self.beat |= fields
        status.write(self.folder.heartbeat, status.Heartbeat(moved=time.time(), **self.beat))

    def write(self, *events):
        for event in events:
            self.journal.append(event)

    def step(self, step, loss, **figures):
        towers = [
            Tower(device=device, loss=loss and loss + i / 100, rows=(8 * i, 8 * i + 8), **figures)
            for i, device in enumerate(self.devices)
        ]
        self.write(Step(step=step, loss=loss, worst_loss=loss, lr=3e-3, rate=None, towers=towers))

    def decide(self, round, valid, *, best=None, lr=3e-3, reason=""):
        """A round of 100 steps. It is rejected if there is a reason."""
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

    def three_rounds(self, **figures):
        """The last of them is rejected."""
        self.write(Started(format=1, step=0, devices=list(self.devices)))
        self.decide(0, 5.545)
        for step in range(5, 301, 5):
            self.step(step, 1.6 + 0.7 * math.exp(-step / 120) + 3 * math.exp(-step / 12), **figures)
        self.decide(1, 1.902)
        self.decide(2, 1.733)
        reason = "no gain: rolled back to round 2, rate halved"
        self.decide(3, 1.764, best=1.733, lr=1.5e-3, reason=reason)
        self.write(Sample(step=300, text="the tower reads\na row of bytes"))
        self.say(
            step=300, total_steps=1200, epoch=3, total_epochs=8, lr=1.5e-3, best_loss=1.733, eta=72
        )
        return self


@pytest.fixture
def record(home, corpus):
    """Makes a `Recording`."""
    with contextlib.ExitStack() as stack:

        def make(name="prose", devices=("CPU 0", "CPU 1")):
            config = keys.build(ENDLESS | {"data.train": (str(corpus),)})
            setup = Setup(config, Texts.prepare(config.data, None))
            folder, _ = stack.enter_context(RunFolder.create(name, setup, exact=True))
            recording = Recording(folder, tuple(devices))
            stack.callback(recording.journal.close)
            return recording

        yield make


class Viewer:
    """The dashboard as its user has it: keys go in, and a screen of text comes out."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.press = pilot.press

    def text(self, part=None):
        """What is on the screen, or on the part of it that a widget type or selector covers."""
        strips = self.app.screen._compositor.render_strips()
        assert all(cell_len(strip.text) <= self.app.size.width for strip in strips)
        if part is not None:
            found = self.app.screen.query(part)
            x, y, width, height = found.first().region if found else (0, 0, 0, 0)
            strips = [strip.crop(x, x + width) for strip in strips[y : y + height]]
        return "\n".join(strip.text for strip in strips)

    def words(self, part=None):
        """The same without borders and spacing, so that columns and wrapping do not matter."""
        return " ".join(self.text(part).replace("│", " ").split())

    async def sees(self, words, part=None):
        await until(lambda: words in self.words(part), f"{words!r} on the screen")

    async def loses(self, words, part=None):
        await until(lambda: words not in self.words(part), f"{words!r} to leave the screen")


@pytest.fixture
def dashboard():
    """Opens a `Viewer` on a run, or on the list of runs."""

    @contextlib.asynccontextmanager
    async def show(run=None, size=(80, 24)):
        async with Dashboard(run).run_test(size=size, notifications=True) as pilot:
            yield Viewer(pilot)

    return show
