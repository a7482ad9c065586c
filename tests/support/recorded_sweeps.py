"""A sweep whose state the test writes, holding the lock as its driver would."""

import contextlib
import math
import os

from gputui.engine import client
from gputui.engine.config.sweep import SweepConfig
from gputui.engine.runs.folder import TrialOf
from gputui.engine.sweeps.folder import SweepFolder
from gputui.engine.sweeps.records import SweepPlan, SweepState, Trial
from gputui.engine.sweeps.space import Space

WIDTHS = [64, 128, 256]
SPACE = {
    "optimizer.lr": Space(low=1e-4, high=0.1, log=True),
    "model.width": Space(choices=WIDTHS, words=list(map(str, WIDTHS))),
}
ROUNDS = 9


class RecordedSweep:
    """Its trials' losses are lowest at a rate of 3e-3, and with the widest model."""

    def __init__(self, folder, state, record):
        self.sweep, self.state = client.Sweep(folder), state
        self._folder, self._record = folder, record

    def add(self, lr, width, rounds=ROUNDS, state="done", *, with_run=True):
        number = len(self.state.trials) + 1
        name = f"{self._folder.name}-{number:02}"
        floor = 1.5 + math.log10(lr / 3e-3) ** 2 / 5 + 12 / width
        losses = [5.5, *(floor + 1 / round for round in range(1, rounds + 1))]
        if with_run:
            recording = self._record(name, trial=TrialOf(self._folder.name, 1.0, number))
            for round, loss in enumerate(losses):
                recording.decide_with_scores(round, loss, None, scores={"accuracy": 1 / loss})
            recording.set_heartbeat(state=state, step=100 * rounds, best_loss=losses[-1])
        trial = Trial(number=number, name=name, settings=dict(zip(SPACE, (lr, width), strict=True)))
        trial.state, trial.step, trial.has_run = state, 100 * rounds, True
        trial.best_loss = trial.value = losses[-1]
        self.state.trials.append(trial)

    def add_nine(self):
        """Add trials as successive halving leaves them, with one that is still running."""
        lrs = [1.2e-4, 4e-4, 9e-4, 2.1e-3, 3.3e-3, 7e-3, 0.018, 0.04, 0.09]
        for index, (lr, rounds) in enumerate(zip(lrs, [1, 1, 3, 9, 9, 5, 3, 1, 1], strict=True)):
            state = {9: "done", 5: "running"}.get(rounds, "stopped")
            self.add(lr, WIDTHS[(index + 1) % 3], rounds, state)
        return self.save()

    def save(self):
        self._folder.write(self.state, durable=False)
        return self


@contextlib.contextmanager
def recorded_sweep(record, name="lr", objective="loss"):
    """Yield a `RecordedSweep` with no trials yet. `record` is the fixture that makes runs."""
    plan = SweepPlan(
        created=1.0,
        task="lm",
        values={},
        space=SPACE,
        placeholders=[],
        devices=client.Request(),
        folder="/",
        config=SweepConfig(),
        objective=objective,
        maximise=objective != "loss",
        rungs=[1 / 9, 1 / 3],
        seed=0,
    )
    state = SweepState(state="running", pid=os.getpid(), planned=12, objective=objective)
    with SweepFolder.create(name, plan, state, record("plain").folder.first_spec()) as (folder, _):
        yield RecordedSweep(folder, state, record)
