"""Writes the worker's heartbeat file from a thread, so that it stays fresh during a long step."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from gputui.engine.jobs import Phase, Progress, UserCall
from gputui.engine.runs import status

_INTERVAL_SECONDS = 0.5
_SLOW_CALL_SECONDS = 0.5
"""Quicker calls into the user's code are not shown, or the phase would flicker."""
_ETA_SAMPLES = 240
"""The ETA comes from the steps taken over this many heartbeats."""


class HeartbeatWriter:
    """Holds the worker's state, phase and progress, and writes them out twice a second."""

    def __init__(self, path: Path, owns_folder: Callable[[], bool]) -> None:
        """Nothing is written once `owns_folder` returns False."""
        self._path = path
        self._owns_folder = owns_folder
        self._heartbeat = msgspec.structs.replace(status.read(path), pid=os.getpid())
        self._progress: Progress | None = None
        self._user_call: Callable[[], UserCall | None] = lambda: None
        self._last_activity = time.time()
        self._step_times: deque[tuple[float, int]] = deque(maxlen=_ETA_SAMPLES)
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self.previous_step = self._heartbeat.step
        """The step in the previous worker's last heartbeat."""
        self.eta: float | None = None
        """The seconds to go, as last written."""

    @property
    def current(self) -> status.Heartbeat:
        """The heartbeat as it is now, apart from its time and its ETA."""
        fields = msgspec.structs.asdict(self._progress) if self._progress else {}
        call = self._user_call()
        if call and time.time() - call.began >= _SLOW_CALL_SECONDS:
            fields |= {"phase": call.phase, "phase_since": call.began, "phase_done": None}
        return msgspec.structs.replace(self._heartbeat, moved=self._last_activity, **fields)

    def show_when_slow(self, user_call: Callable[[], UserCall | None]) -> None:
        """Show the call that `user_call` returns in place of the phase, once it is slow."""
        self._user_call = user_call

    def start(self) -> None:
        self.write()
        threading.Thread(target=self._write_until_stopped, name="heartbeat", daemon=True).start()

    def stop(self) -> None:
        """Stop writing for good, after any write that is in progress."""
        with self._lock:
            self._stopped.set()

    def set_progress(self, progress: Progress) -> None:
        self._progress, self._last_activity = progress, time.time()

    def is_in(self, phase: Phase) -> bool:
        return phase.name == self._heartbeat.phase and phase.done == self._heartbeat.phase_done

    def set_phase(self, phase: Phase) -> None:
        self._last_activity = time.time()
        if self.is_in(phase):
            return
        with self._lock:
            same_phase = phase.name == self._heartbeat.phase
            since = self._heartbeat.phase_since if same_phase else self._last_activity
            self._heartbeat = msgspec.structs.replace(
                self._heartbeat, phase=phase.name, phase_since=since, phase_done=phase.done
            )

    def set_devices(self, labels: Sequence[str]) -> None:
        with self._lock:
            self._heartbeat = msgspec.structs.replace(self._heartbeat, devices=tuple(labels))

    def set_over_memory(self, text: str) -> None:
        if text != self._heartbeat.over_memory:  # false after most steps, which must not wait
            with self._lock:
                self._heartbeat = msgspec.structs.replace(self._heartbeat, over_memory=text)

    def set_state(self, state: status.State, reason: str = "") -> None:
        """Set the state, and write the heartbeat at once if that changes it."""
        if state == self._heartbeat.state:  # true after every step, which must not wait for a write
            return
        with self._lock:
            self._heartbeat = msgspec.structs.replace(self._heartbeat, state=state, reason=reason)
            self._step_times.clear()
            self.write()

    def write(self) -> None:
        # If this fails the run continues, and looks stalled, until a more important write fails.
        with self._lock, contextlib.suppress(OSError):
            if not self._stopped.is_set() and self._owns_folder():
                heartbeat = self.current
                self.eta = self._eta(heartbeat)
                status.write(self._path, msgspec.structs.replace(heartbeat, eta=self.eta))

    def _write_until_stopped(self) -> None:
        while not self._stopped.wait(_INTERVAL_SECONDS):
            self.write()

    def _eta(self, heartbeat: status.Heartbeat) -> float | None:
        """Estimate the seconds left from wall time, so that validation and checkpoints count."""
        if heartbeat.state != "running":
            return None
        if heartbeat.total_steps is None:
            budget, used = heartbeat.budget, heartbeat.budget_used or 0
            return budget and round(max(budget - used, 0), 1)
        now = time.monotonic()
        self._step_times.append((now, heartbeat.step))
        first_time, first_step = self._step_times[0]
        if heartbeat.step == first_step or now - first_time < 1:
            return None
        steps_left = max(heartbeat.total_steps - heartbeat.step, 0)
        return round(steps_left * (now - first_time) / (heartbeat.step - first_step), 1)
