"""Gives `ElasticPolicy` its facts in a live worker, and reports the moves that it chooses."""

import time
from collections.abc import Mapping

import msgspec

from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request, Requirement
from gputui.engine.devices.device import Device
from gputui.engine.devices.elastic import ElasticPolicy, Move, Setbacks
from gputui.engine.errors import InputError
from gputui.engine.events import Neighbour
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.launch import WorkerArgs
from gputui.engine.text import pluralize
from gputui.engine.worker.event_writer import EventWriter
from gputui.engine.worker.heartbeat import HeartbeatWriter
from gputui.engine.worker.job_runner import JobRunner

_LET_GO_SECONDS = 2.0
_LET_GO_POLL_SECONDS = 0.05


def release_given_back(args: WorkerArgs) -> None:
    """Release the cards that the move has given back. Call this first thing in the new worker.

    The old program and its memory are gone by now, but the driver's load is an average. A card
    that was released while it looked busy would be passed over, and another one recalled.
    """
    if not (move := args.move):
        return
    await_wind_down(move.given_back)
    args.claim.release_except(move.new)


def await_wind_down(cards: list[Device]) -> None:
    """Wait a moment for cards that this process has just left to look idle."""
    deadline = time.monotonic() + _LET_GO_SECONDS
    while time.monotonic() < deadline and any(map(choice.is_winding_down, cards)):
        time.sleep(_LET_GO_POLL_SECONDS)


class ElasticRun:
    """Finds the moves of a run that has a range of towers. For any other run it finds none."""

    def __init__(
        self,
        folder: RunFolder,
        args: WorkerArgs,
        devices: list[Device],
        *,
        events: EventWriter,
        heartbeat: HeartbeatWriter,
    ) -> None:
        self._folder = folder
        self._args = args
        self._devices = devices
        self._events = events
        self._heartbeat = heartbeat
        self._policy = ElasticPolicy(devices, args.setbacks)
        self._began = time.monotonic()
        self._resolved: tuple[Request, Requirement] | None = None

    @property
    def setbacks(self) -> Setbacks:
        return self._policy.setbacks

    def report_arrival(self) -> None:
        """Call once the worker is ready, which after a move is once it has taken a step."""
        move = self._args.move
        self._policy.arrive(move, self._began)
        if move:
            self._events.notice(
                f"moved from {pluralize(len(move.old), 'tower')} to {len(move.new)} "
                f"at a cost of {self._policy.move_seconds:,.1f} s: {move.summary}"
            )

    def next_move(
        self, runner: JobRunner, recalled: Mapping[str, str], *, paused: bool
    ) -> Move | None:
        """Return the move to make now, with any new cards claimed.

        `recalled` has the name of the user who waits for each card, by the card's key.
        """
        request = self._folder.request()
        if not request.max_towers or self._devices[0].kind == "cpu":
            return None
        waited_for = {
            card: f"{recalled[card.uuid]} is waiting"
            for card in self._devices
            if card.uuid in recalled
        }
        crowded = self.crowded(runner)
        wanted = waited_for | {c: reason for c, reason in crowded.items() if c not in waited_for}
        if move := self._policy.shrink(wanted, request.towers or 1):
            return move
        return self._growth(runner, request, list(crowded), can_grow=not (paused or recalled))

    def crowded(self, runner: JobRunner) -> dict[Device, str]:
        """Return the run's cards on which a process from outside the queue is, and who that is."""
        if not (others := runner.neighbours()):
            return {}
        holdings = claims.snapshot().holdings
        own = self._args.claim.entry_id
        shared = {key for holding in holdings if holding.id != own for key in holding.cards}
        return {
            card: _describe(others[card][0], card) for card in others if card.uuid not in shared
        }

    def _growth(
        self, runner: JobRunner, request: Request, crowded: list[Device], *, can_grow: bool
    ) -> Move | None:
        claim, spare = self._args.claim, []
        maximum = request.max_towers or 0
        has_room = len(self._devices) - len(crowded) < maximum
        if can_grow and has_room and (requirement := self._resolve(request)):
            with_swaps = msgspec.structs.replace(requirement, maximum=maximum + len(crowded))
            spare = claims.spare(claim, with_swaps)
        move = self._policy.grow(
            spare,
            maximum=maximum,
            config=runner.spec.config.elastic,
            seconds_left=self._heartbeat.eta,
            crowded=crowded,
        )
        if not move:
            return None
        try:
            runner.spec.check(move.new)
            runner.check_change(runner.spec, moving=True)
        except InputError as error:
            self._policy.record_setback()
            self._events.notice(f"staying on {pluralize(len(move.old), 'tower')}: {error}")
            return None
        return move if claims.borrow(claim, [c for c in move.new if c not in move.old]) else None

    def _resolve(self, request: Request) -> Requirement | None:
        """Return the cards that the user could see at the start. This process sees only its own."""
        if not self._resolved or self._resolved[0] != request:
            try:
                cards = choice.visible_under(self._args.visible_devices)[0]
                self._resolved = request, choice.resolve(request, self._devices, cards)
            except InputError:  # the driver does not answer just now
                return None
        return self._resolved[1]


def _describe(process: Neighbour, card: Device) -> str:
    owner = f"a process of {process.user}" if process.user else "another process"
    return f"{owner} is on {card.label}"
