"""Decides when a run that yields must leave its devices, and when it may come back."""

import threading
import time
from collections.abc import Callable, Mapping

from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Requirement, device_key
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError, ProgramFailed
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.launch import Displacement, WorkerArgs
from gputui.engine.worker.job_runner import JobRunner
from gputui.engine.worker.stop_flag import StopFlag

_START_POLL_SECONDS = 0.5


class YieldingRun:
    """Finds when a live worker must go back to the queue. Without `--yield` it never must."""

    def __init__(self, folder: RunFolder, args: WorkerArgs, devices: list[Device]) -> None:
        self._folder = folder
        self._args = args
        self._devices = devices
        self._unresumable_at: int | None = None
        self._leaving = threading.RLock()
        self.is_watching_start = False

    @property
    def applies(self) -> bool:
        record = self._args.claim.record
        return bool(record and record.yields)

    def displacement(
        self, recalled: Mapping[str, str], crowded: Mapping[Device, str]
    ) -> Displacement | None:
        """Return why the run must leave, given who wants its devices and who is on them."""
        reasons = {
            device_key(device): f"a run of {recalled[device_key(device)]} wants {_name(device)}"
            for device in self._devices
            if device_key(device) in recalled
        }
        reasons = {device_key(card): reason for card, reason in crowded.items()} | reasons
        if not (self.applies and reasons):
            return None
        return Displacement(" and ".join(reasons.values()), tuple(reasons), self._requirement())

    def can_shrink_for(self, displaced: Displacement) -> bool:
        """Whether the run is elastic, and would still have its fewest cards without those."""
        staying = [device for device in self._devices if device_key(device) not in displaced.wanted]
        return bool(displaced.requirement.maximum) and len(staying) >= displaced.requirement.count

    def check_resumable(self, runner: JobRunner, *, must_leave: bool) -> None:
        """Fail the run if its program trains with no way to resume, before it has done much.

        A program may look so for a moment as its training ends, so it must take another step.
        """
        if not (self.applies and (obstacle := runner.cannot_resume)):
            self._unresumable_at = None
        elif must_leave or self._unresumable_at not in (None, runner.step):
            runner.stop()
            if not runner.finished:
                raise ProgramFailed(f"--yield needs a script that can resume, but {obstacle}")
        else:
            self._unresumable_at = runner.step

    def watch_start(self, stop: StopFlag, leave: Callable[[Displacement], None]) -> None:
        """Call `leave` from a thread, if the devices are recalled before `end_watch`.

        Loading a framework and compiling the first step can take minutes, and need no saving.
        """

        def watch() -> None:
            while self.is_watching_start:
                with self._leaving:
                    recalled = claims.recalled(self._args.claim) if self.is_watching_start else {}
                    if (displaced := self.displacement(recalled, {})) and not stop.reason:
                        leave(displaced)
                time.sleep(_START_POLL_SECONDS)

        if self.applies:
            self.is_watching_start = True
            threading.Thread(target=watch, name="yielding", daemon=True).start()

    def end_watch(self) -> None:
        """Call before the worker does anything that a sudden restart would lose."""
        if self.is_watching_start:
            with self._leaving:
                self.is_watching_start = False

    def _requirement(self) -> Requirement:
        request = self._folder.request()
        try:
            cards = choice.visible_under(self._args.visible_devices)[0]
            return choice.resolve(request, self._devices, cards)
        except InputError:  # the driver does not answer just now
            memory = request.memory or None
            return Requirement(len(self._devices), self._devices, yields=True, memory=memory)


class RecentUse:
    """Remembers when others last used each device, so that a short gap is not taken for idle."""

    def __init__(self, requirement: Requirement, displaced: Displacement | None) -> None:
        self._on_cards = requirement.candidates[0].kind == "gpu"
        self._shares = bool(requirement.memory)
        self._last_used = dict.fromkeys(displaced.wanted if displaced else (), time.monotonic())

    def within(self, seconds: float) -> set[str]:
        """Look at the devices again, and return those that others have used that recently."""
        state, now = claims.snapshot(gpus=self._on_cards), time.monotonic()
        held = {key for holding in state.holdings for key in holding.cards}
        used = {key for key, card in state.cards.items() if card.in_use and key not in held}
        for holding in state.holdings:
            if not (holding.yields or (holding.memory and self._shares)):
                used.update(holding.cards)
        self._last_used |= dict.fromkeys(used, now)
        return {key for key, last in self._last_used.items() if now - last < seconds}


def _name(device: Device) -> str:
    return "the CPU" if device.kind == "cpu" else device.label
