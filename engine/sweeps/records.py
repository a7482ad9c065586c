"""What a sweep stores: its plan, which never changes, and its state, which has every trial."""

import math
import socket
from typing import Any

import msgspec

from gputui.engine.config.sweep import SweepConfig
from gputui.engine.devices.choice import Request
from gputui.engine.runs.status import ENDED, State
from gputui.engine.sweeps.space import Settings, Space

FORMAT = 1
MAX_TRIALS = 1000
MAX_RESTARTS = 3
STOPPED_WITH_SWEEP = "stopped with its sweep"
REMOVED = "removed"
"""The state of a trial whose run has been deleted."""


class SweepPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The content of sweep.json: all that the user asked for, but for the number of trials."""

    format: int = FORMAT
    created: float
    task: str
    values: dict[str, Any]
    """The settings that all trials share."""
    space: dict[str, Space]
    placeholders: list[str]
    """The swept keys that are not config keys, and that stand as `{KEY}` in a command."""
    devices: Request
    folder: str
    """Where the user started the sweep."""
    config: SweepConfig
    objective: str
    maximise: bool
    rungs: list[float]
    """The shares of their length at which trials are compared."""
    seed: int
    template_settings: Settings = {}
    """The settings of the spec that was prepared when the sweep was made."""
    notices: list[str] = []


class Trial(msgspec.Struct, kw_only=True):
    """One trial: its settings, what its run last reported, and what the sweep has decided."""

    number: int = 0
    """Counted from 1. The run's folder has this too, so a renamed run is found again."""
    name: str
    settings: Settings
    state: str = "queued"
    """Its run's state, or `removed`."""
    reason: str = ""
    step: int = 0
    total_steps: int | None = None
    best_loss: float | None = None
    value: float | None = None
    """The best value of the objective so far."""
    reports: int = 0
    """How many times it has reported the objective."""
    rung_values: list[float | None] = []
    """Its `value` at each rung that it has reached. None is a value that was not finite."""
    passed: int = 0
    """The number of rungs that it has been promoted past."""
    in_full: bool = False
    """The user has promoted it, so it stops at no rung."""
    by_hand: bool = False
    """The user has stopped it, so the sweep leaves it alone."""
    resumable: bool = True
    has_run: bool = False
    """Whether its run was ever made."""
    has_checkpoints: bool = True
    """False once the sweep has deleted them."""
    retry: bool = False
    """It has ended, and is to be started again whatever the reason."""
    restarts: int = 0
    restart_step: int = 0
    """`restarts` counts the crashes in a row that went back to the checkpoint of this step."""
    seen: int = 0
    """The modification time of the heartbeat that all this was read from, in nanoseconds."""

    @property
    def live(self) -> bool:
        return self.has_run and self.state not in (*ENDED, REMOVED)

    @property
    def at_rung(self) -> bool:
        """Whether it has reached a rung that it has not been promoted past."""
        return len(self.rung_values) > self.passed and not self.in_full

    @property
    def pruned(self) -> bool:
        """Whether it is stopped at a rung. It may yet be promoted."""
        return self.state == "stopped" and self.at_rung and not (self.by_hand or self.retry)

    @property
    def has_failed(self) -> bool:
        """Whether it has failed, or has crashed too often to be restarted."""
        keeps_crashing = self.state == "crashed" and self.restarts >= MAX_RESTARTS
        return (self.state == "failed" or keeps_crashing) and not self.retry

    @property
    def is_dropped(self) -> bool:
        """Whether it takes no further part in the sweep."""
        return self.has_failed or self.by_hand or self.state == REMOVED

    @property
    def is_interrupted(self) -> bool:
        """Whether it ought to be running, and has no worker."""
        return not (self.live or self.is_dropped or self.pruned or self.state == "done")


class SweepState(msgspec.Struct, kw_only=True):
    """The content of state.json. Only the holder of the sweep's lock writes it."""

    state: State = "starting"
    reason: str = ""
    host: str = msgspec.field(default_factory=socket.gethostname)
    pid: int | None = None
    time: float = 0.0
    planned: int
    objective: str
    """The plan's, unless the trials proved to report only a training loss."""
    length: int = 0
    """For trials that state no length: how often the first to finish reported the objective."""
    trials: list[Trial] = []
    was_paused: bool = False
    """Whether it was paused when its driver ended."""


class SweepStatus(msgspec.Struct, frozen=True, kw_only=True):
    """A sweep's state and its trials, as `gputui status --json` prints them."""

    name: str
    state: State
    reason: str = ""
    created: float = 0.0
    folder: str = ""
    task: str = ""
    pid: int | None = None
    planned: int = 0
    """How many trials there will be. `trials` has those that have begun."""
    best: str | None = None
    """The name of the best trial's run."""
    objective: str = "loss"
    maximise: bool = False
    rungs: list[float] = []
    space: dict[str, Space] = {}
    edges: list[str] = []
    """A message for each key whose best value lies at the edge of its range."""
    trials: list[Trial] = []

    @property
    def live(self) -> bool:
        """Whether the sweep has a driver."""
        return self.state not in ENDED

    @property
    def best_trial(self) -> Trial | None:
        named = (t for t in self.trials if t.name == self.best and t.state != REMOVED)
        return next(named, None)

    @property
    def ranked(self) -> list[Trial]:
        """The trials, best first."""
        return sorted(self.trials, key=lambda trial: rank(trial.value, self.maximise))


def rank(value: float | None, maximise: bool) -> float:
    """Map a value of the objective to a number for which lower is better."""
    return math.inf if value is None else -value if maximise else value
