"""Restarts the worker for a change that cannot be applied live, and undoes a move that fails."""

import time
from collections.abc import Callable, Sequence
from typing import NoReturn

import msgspec

from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request, Requirement, labels
from gputui.engine.devices.device import Device
from gputui.engine.devices.elastic import Move, Setbacks
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.responder import CommandResponder


class Restarter:
    """Replaces this process with a new worker, on the same devices or on others.

    After a move, the new devices are on trial until the run has taken a step on them. If it fails
    before that, it falls back to the devices that it came from.
    """

    def __init__(
        self,
        folder: RunFolder,
        args: launch.WorkerArgs,
        devices: list[Device],
        *,
        events: EventWriter,
        responder: CommandResponder,
        before_restart: Callable[[], None],
    ) -> None:
        self._folder = folder
        self._args = args
        self._devices = devices
        self._events = events
        self._responder = responder
        self._before_restart = before_restart
        self._fallback = args.fallback

    def is_move(self, change: Change) -> bool:
        """Whether the change puts the run on other devices."""
        return bool(change.devices) and change.devices != self._devices

    def restart_for(self, change: Change, *, paused: bool) -> NoReturn:
        """Start the worker that will find `change` in the inbox and apply it."""
        self._events.notice(f"restarting the worker for {change.summary}")
        devices = change.devices or self._devices
        fallback = self._fallback and msgspec.structs.replace(self._fallback, move=None)
        if self.is_move(change):
            self._args.claim.add(devices)  # the old devices stay claimed until these are tried
            old_devices = fallback.devices if fallback else self._devices
            old_request = (fallback and fallback.request) or self._folder.request()
            fallback = launch.FallbackDevices(old_devices, paused, old_request)
            paused = paused and change.verb != "resume"
        self.adopt(change.request, devices)
        self._restart(devices, paused=paused, fallback=fallback)

    def adopt(self, request: Request | None, devices: Sequence[Device]) -> None:
        """Keep any new request, and tell the queue what the run on `devices` can now give back."""
        if request:
            self._folder.write_request(request)
            terms = Requirement(
                request.towers or len(devices),
                list(devices),
                maximum=request.max_towers,
                yields=bool(request.yields),
                memory=request.memory,
            )
            self._args.claim.set_terms(terms)

    def restart_for_move(self, move: Move, setbacks: Setbacks, *, paused: bool) -> NoReturn:
        """Make an elastic run's own move. Any new cards must be claimed already."""
        self._events.notice(move.summary)
        self._args = msgspec.structs.replace(self._args, setbacks=setbacks)
        fallback = launch.FallbackDevices(move.old, paused, move=move)
        self._restart(move.new, paused=paused, fallback=fallback)

    def requeue(self, displaced: launch.Displacement, *, paused: bool) -> NoReturn:
        """Become a queued worker, which releases the devices once this program has left them."""
        self._args = msgspec.structs.replace(self._args, displaced=displaced)
        self._restart(self._devices, paused=paused, fallback=None)

    @property
    def on_trial(self) -> bool:
        """Whether the run has moved, and has not yet taken a step on its new devices."""
        return self._fallback is not None

    def end_trial(self) -> None:
        """Call after a step, which shows that the run works on these devices."""
        self._fallback = None

    def postpone_trial(self) -> None:
        """Call if no step can be taken yet. The trial comes once the run is no longer paused."""
        if self._fallback:
            self._fallback = msgspec.structs.replace(self._fallback, paused=False)

    def release_old_devices(self) -> None:
        self._args.claim.release_except(self._devices)

    def fall_back(self, error: str, *, stopping: bool) -> str:
        """Refuse the move that led to `error`, and restart on the old devices.

        If they are taken, or the run is `stopping`, this returns the reason to fail the run with.
        """
        fallback, claim = self._fallback, self._args.claim
        assert fallback, "only a run that is on trial can fall back"
        vacated = [device for device in fallback.devices if device not in self._devices]
        can_return = not stopping and claims.reacquire(claim, vacated)
        old, new = labels(fallback.devices), labels(self._devices)
        if can_return:
            outcome = f"going back to {old}"
        else:
            outcome = f"cannot go back to {old} now; resume it later"
            if fallback.move and not fallback.move.grows:
                outcome += f", with --towers of at least {len(self._devices) + 1}"
        reason = f"the run does not work on {new}, and nothing is lost ({outcome}): {error}"

        saved = self._folder.checkpoints.latest()
        moves = [change for change in self._folder.inbox.changes() if change.devices]
        for move in moves:
            if move.values and saved and move.id in saved.manifest.applied:
                self._folder.write_settings(move.values)
                self._responder.answer(move, f"{reason}. The new settings stay", ok=False)
            else:
                self._responder.answer(move, reason, ok=False)
        self.adopt(fallback.request, fallback.devices)
        if not can_return:
            self._folder.write_devices(fallback.devices)
            return reason
        if not moves:
            self._events.notice(reason)
        claim.release_except(fallback.devices)
        if fallback.move:
            setbacks = self._args.setbacks.with_another(time.monotonic())
            self._args = msgspec.structs.replace(self._args, setbacks=setbacks)
        self._restart(fallback.devices, paused=fallback.paused, fallback=None)

    def _restart(
        self, devices: Sequence[Device], *, paused: bool, fallback: launch.FallbackDevices | None
    ) -> NoReturn:
        self._before_restart()
        args = msgspec.structs.replace(self._args, paused=paused, fallback=fallback)
        launch.replace_worker(self._folder, devices, args)
