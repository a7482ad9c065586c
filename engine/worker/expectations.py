"""Tells the queue how long a run expects to take, and a queued run when it can expect to start."""

import contextlib
import time

from msgspec.structs import replace

from gputui.engine.config import keys
from gputui.engine.devices import claims, forecast
from gputui.engine.devices.choice import Requirement
from gputui.engine.devices.claims import DeviceClaim
from gputui.engine.errors import GputuiError
from gputui.engine.events import Started, Step
from gputui.engine.jobs import Progress
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from gputui.engine.text import format_duration

_DRIFT_SECONDS, _DRIFT_SHARE = 5.0, 0.05
"""An expected end is published again once it has moved by this much, and this part of the rest."""
_REFRESH_SECONDS, _MAX_REFRESH_SECONDS = 2.0, 120.0
_REST_FACTOR = 500
"""A forecast is kept for this many times as long as it took, so a long queue costs little."""


def publish_end(claim: DeviceClaim, seconds_left: float | None) -> None:
    """Publish when the run expects to end, unless the queue has about that time already."""
    known = claim.record.ends if claim.record else None
    if seconds_left is None:
        claims.publish_end(claim, None)
        return
    ends = time.time() + seconds_left
    if known is None or abs(ends - known) > max(_DRIFT_SECONDS, _DRIFT_SHARE * seconds_left):
        claims.publish_end(claim, ends)


def expected_seconds(folder: RunFolder, towers: int) -> float | None:
    """Return how long the run would take from its checkpoint, by its time budget or its pace."""
    values, saved = keys.flatten(folder.spec().config), folder.checkpoints.latest()
    progress = saved.manifest.progress if saved else Progress()
    if minutes := values.get("train.minutes"):
        return max(float(minutes) * 60 - (progress.budget_used or 0), 1)
    total = values.get("train.steps")
    if total is None and values.get("train.epochs") in (None, progress.total_epochs):
        total = progress.total_steps
    pace = _seconds_a_step(folder, towers) if saved else None
    return max((int(total) - progress.step) * pace, 1) if total and pace else None


def _seconds_a_step(folder: RunFolder, towers: int) -> float | None:
    """Return the pace of the run's last worker, if that had so many towers."""
    steps: list[Step] = []
    for event in reversed(journal.tail(folder.journal)):
        if isinstance(event, Started) and steps:
            break
        if isinstance(event, Step) and event.seconds is not None:
            steps.append(event)
    if not steps or len(steps[0].towers) != towers:
        return None
    last, first = steps[0], steps[-1]
    seconds = (last.seconds or 0) - (first.seconds or 0)
    return seconds / (last.step - first.step) if seconds > 0 and last.step > first.step else None


class StartForecast:
    """Keeps a queued run's expected start fresh, and its expected length on its ticket."""

    def __init__(self, folder: RunFolder, claim: DeviceClaim, requirement: Requirement) -> None:
        self._folder = folder
        self._claim = claim
        self._requirement = requirement
        self._start: forecast.Start | None = None
        self._next_refresh = 0.0
        self._length_is_published = False

    def settings_changed(self) -> None:
        self._length_is_published = False

    def heartbeat_fields(self, position: int) -> dict[str, object]:
        """Return the `phase` and the expected start of a run that is at this place in the queue."""
        if not self._length_is_published:
            self._publish_length()
        if time.monotonic() >= self._next_refresh:
            self._refresh()
        phase = f"waiting for {self._requirement}, number {position} in the queue"
        if not (start := self._start):
            return {"phase": phase, "starts_at": None, "or_sooner": False}
        left = start.time - time.time()
        when = f"{'within' if start.or_sooner else 'in'} about {format_duration(left)}"
        return {
            "phase": f"{phase}, starts {when if left >= 1 else 'soon'}",
            "starts_at": round(max(start.time, time.time()), 1),
            "or_sooner": start.or_sooner,
        }

    def _publish_length(self) -> None:
        self._length_is_published = True
        with contextlib.suppress(OSError, GputuiError):  # the start will report a damaged run
            seconds = expected_seconds(self._folder, self._requirement.count)
            if self._claim.record and self._claim.record.seconds != seconds:
                ticket = replace(self._claim.record, seconds=seconds)
                self._claim.announce(ticket, self._requirement)

    def _refresh(self) -> None:
        began = time.process_time()
        state = claims.snapshot(gpus=self._requirement.candidates[0].kind == "gpu")
        self._start = forecast.expected_start(
            self._claim.entry_id, state.cards, state.holdings, state.tickets, state.now
        )
        rest = min(_REST_FACTOR * (time.process_time() - began), _MAX_REFRESH_SECONDS)
        self._next_refresh = time.monotonic() + max(rest, _REFRESH_SECONDS)
