"""Holds a sweep's trial at each rung, until the sweep's driver has it go on or stop."""

import time
from pathlib import Path

from gputui.engine import files
from gputui.engine.jobs import Progress
from gputui.engine.runs.launch import Rungs

_PATIENCE_SECONDS = 60.0


class RungHold:
    """Knows when the run is at a rung, and when it has waited there for long enough."""

    def __init__(self, rungs: Rungs | None) -> None:
        self._shares = list(rungs.shares) if rungs else []
        self._driver_lock = Path(rungs.driver_lock) if rungs else None
        self._held_since: float | None = None

    def begins(self, progress: Progress) -> bool:
        """Call between rounds. Returns True, once for each rung, if the run is to wait now."""
        ahead = [share for share in self._shares if not progress.has_reached(share)]
        if ahead == self._shares:
            return False
        self._shares, self._held_since = ahead, time.monotonic()
        return True

    def end(self) -> None:
        self._held_since = None

    @property
    def is_held(self) -> bool:
        return self._held_since is not None

    @property
    def is_unanswered(self) -> bool:
        """Whether the run waits for a driver that is dead or stuck, and so should stop."""
        if self._held_since is None or self._driver_lock is None:
            return False
        is_late = time.monotonic() - self._held_since > _PATIENCE_SECONDS
        return is_late or not files.is_locked(self._driver_lock)
