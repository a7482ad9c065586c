"""The worker's heartbeat. A thread writes it, so it goes on through a long step."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from gputui.engine.jobs import Phase, Progress
from gputui.engine.runs import status

_BEAT_SECONDS = 0.5
_PACE_BEATS = 240


class HeartbeatWriter:
    def __init__(self, path: Path, ours: Callable[[], bool]) -> None:
        """Nothing is written once the folder is no longer `ours`."""
        self._path = path
        self._ours = ours
        self._beat = msgspec.structs.replace(status.read(path), pid=os.getpid())
        self._progress: Progress | None = None
        self._moved = time.time()
        self._pace: deque[tuple[float, int]] = deque(maxlen=_PACE_BEATS)
        self._guard = threading.RLock()
        self._over = threading.Event()
        self.step_before = self._beat.step
        """How far the last worker was seen to get."""

    def start(self) -> None:
        self.write()
        threading.Thread(target=self._beat_on, name="pulse", daemon=True).start()

    def stop(self) -> None:
        with self._guard:
            self._over.set()

    def progress(self, progress: Progress) -> None:
        self._progress, self._moved = progress, time.time()

    def is_in(self, phase: Phase) -> bool:
        return phase.name == self._beat.phase and phase.done == self._beat.phase_done

    def phase(self, phase: Phase) -> None:
        self._moved = time.time()
        if self.is_in(phase):
            return
        with self._guard:
            since = self._beat.phase_since if phase.name == self._beat.phase else self._moved
            self._beat = msgspec.structs.replace(
                self._beat, phase=phase.name, phase_since=since, phase_done=phase.done
            )

    def devices(self, labels: Sequence[str]) -> None:
        with self._guard:
            self._beat = msgspec.structs.replace(self._beat, devices=tuple(labels))

    def state(self, state: status.State, reason: str = "") -> None:
        if state == self._beat.state:  # as after every step, which must not wait for a write
            return
        with self._guard:
            self._beat = msgspec.structs.replace(self._beat, state=state, reason=reason)
            self._pace.clear()
            self.write()

    def write(self) -> None:
        # On a full disk the run goes on, and looks stalled, until something that matters fails.
        with self._guard, contextlib.suppress(OSError):
            if not self._over.is_set() and self._ours():
                figures = msgspec.structs.asdict(self._progress) if self._progress else {}
                beat = msgspec.structs.replace(self._beat, moved=self._moved, **figures)
                status.write(self._path, msgspec.structs.replace(beat, eta=self._eta(beat)))

    def _beat_on(self) -> None:
        while not self._over.wait(_BEAT_SECONDS):
            self.write()

    def _eta(self, beat: status.Heartbeat) -> float | None:
        """From wall time, so that validation and checkpoints count."""
        if beat.state != "running" or beat.total_steps is None:
            return None
        now = time.monotonic()
        self._pace.append((now, beat.step))
        then, step = self._pace[0]
        if beat.step == step or now - then < 1:
            return None
        return round(max(beat.total_steps - beat.step, 0) * (now - then) / (beat.step - step), 1)
