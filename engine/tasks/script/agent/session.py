"""This process's part in the run: it counts steps, reports them, and does what the worker asks.

An integration calls `begin_step` just before each update of the weights, and `end_step` after it.

All ranks act at the same step because none may finish more steps than the worker has allowed. The
worker keeps that limit a little ahead of them. It pauses them by not raising it, and it schedules
an action for the step at the limit, which no rank can have passed.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import math
import os
import signal
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from .channel import FOLDER_VARIABLE, RESUME, Channel, Message

_Result = TypeVar("_Result")


class Figures:
    """The figures of one step. An integration whose numbers are still on a GPU overrides `read`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        """The keys are among `loss`, `lr`, `grad_norm`, `update_size`, `busy` and `metrics`."""
        self.values = values

    def read(self, *, wait: bool) -> Mapping[str, Any] | None:
        """Return the figures as plain numbers, or None if that would mean waiting for a device."""
        return self.values


class Weights:
    """Copies of the model's weights, buffers and optimiser state, kept in memory by slot."""

    def copy_to(self, slot: str) -> int:
        """Copy them, and return the copy's size in bytes. Raises MemoryError if it will not fit."""
        raise NotImplementedError

    def restore_from(self, slot: str) -> None:
        raise NotImplementedError

    def drop(self, slot: str) -> None:
        raise NotImplementedError


class ResumePoint(NamedTuple):
    """A checkpoint that an integration reported with `Session.saved`, in an earlier start."""

    path: str
    step: int
    details: dict[str, Any]


class Session:
    """The connection to the worker. While it is not `active`, its methods do nothing."""

    def __init__(self) -> None:
        self.step = 0
        """The number of optimiser steps that the run has finished."""
        self.lr_scale = 1.0
        self.measures_updates = False
        """Whether the guard wants each step's `update_size`."""
        self.weights: Weights | None = None
        self.stop_requested = False
        """Once this is set, the integration saves at its next safe point and calls `stop_here`."""
        self.rank, self.ranks = 0, 1
        self.script_saves = False
        """Whether the script has given its own functions to save and load, which come first."""
        self.after_step: list[Callable[[], None]] = []
        """What `end_step` calls last. The script's state must be its own again by then."""
        self._on_connect: list[Callable[[], None]] = []
        self._folder = os.environ.get(FOLDER_VARIABLE, "")
        self._channel: Channel | None = None
        self._may_connect = bool(self._folder)
        self._limit: int | None = None
        self._actions: deque[Message] = deque()
        self._restore_slot: str | None = None
        self._unreported: deque[tuple[int, float, Figures]] = deque()
        self._step_began = 0.0
        self._undo: list[Callable[[], None]] = []
        os.register_at_fork(after_in_child=self._leave_to_parent)

    @property
    def active(self) -> bool:
        return self._channel is not None

    @property
    def is_off(self) -> bool:
        """Whether it is neither active nor able to become so."""
        return self._channel is None and not self._may_connect

    @property
    def will_restore(self) -> bool:
        """Whether the next `end_step` puts a copy of the weights back."""
        return self._restore_slot is not None

    def shield(self, function: Callable[..., _Result]) -> Callable[..., _Result | None]:
        """Wrap code of the agent, so that an error in it only switches the agent off.

        Never call the script's own code inside it: the script's errors must reach the script.
        """

        @functools.wraps(function)
        def shielded(*args: Any, **kwargs: Any) -> _Result | None:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                self._switch_off(error)
                return None

        return shielded

    def on_switch_off(self, undo: Callable[[], None]) -> None:
        """Register what puts the script's state back, should the agent fail half-way in a step."""
        self._undo.append(undo)

    def connect(self, *, rank: int, ranks: int, local_ranks: int, step: int | None) -> bool:
        """Join the run, once. `step` is how many steps the script says it has done, if it knows.

        Returns whether the session is active. The worker turns away a process that trains beside
        the one that it already watches.
        """
        if self._may_connect:
            self._may_connect = False
            hello = {"rank": rank, "ranks": ranks, "local_ranks": local_ranks, "step": step}
            self._channel = Channel(self._folder, hello)
            atexit.register(self.shield(self.flush))
            self._limit = -1
            while self._channel and self._limit == -1:  # until the welcome
                self._receive(wait=True)
            self._step_began = time.perf_counter()
            self.rank, self.ranks = rank, ranks
            for call in self._on_connect:
                call()
        return self.active

    def leave(self) -> None:
        """Leave the run, so as to connect again as a new training. It is for a single rank."""
        if self._channel:
            self.flush()
            self._close()
            self._actions.clear()
            self._restore_slot, self._may_connect = None, True

    def on_connect(self, call: Callable[[], None]) -> None:
        """Make a call once some integration has connected, or now if one has."""
        self._on_connect.append(call)
        if self.active:
            call()

    def resume_point(self) -> ResumePoint | None:
        """Return the checkpoint to go on from, if this start of the script is a resume."""
        try:
            with open(os.path.join(self._folder, RESUME), encoding="utf-8") as file:
                return ResumePoint(**json.load(file))
        except FileNotFoundError:
            return None

    @property
    def checkpoint_folder(self) -> str:
        """A folder in the run, for the checkpoints of a script that has no place of its own."""
        return os.path.join(os.path.dirname(self._folder), "script-checkpoints")

    def describe(self, **facts: Any) -> None:
        """Tell the worker what is known of the script: any fields of `Description`."""
        self._send({"type": "description", **facts})

    def notice(self, text: str) -> None:
        """Put a line in the run's log of events."""
        self._send({"type": "notice", "text": text})

    def log(self, figures: Mapping[str, float], *, validation: bool = False) -> None:
        """Report further figures at the present step. The gate may judge those of `validation`."""
        self._send(
            {
                "type": "figures",
                "step": self.step,
                "values": _plain(figures),
                "validation": validation,
            }
        )

    def saved(self, path: str, *, step: int | None = None, **details: Any) -> None:
        """Report a complete checkpoint, from which a resume can go on. `step` is now by default."""
        self.flush()
        step = self.step if step is None else step
        self._send({"type": "saved", "path": path, "step": step, "details": details})

    def begin_step(self) -> None:
        """Wait until the next step is allowed, and carry out the actions that are due before it."""
        if not self._channel:
            return
        self._receive(wait=False)
        self._act()
        if self.is_held():
            self.flush()
            began = time.perf_counter()
            self._send({"type": "waiting", "step": self.step})
            while self.is_held():
                self._receive(wait=True)
                self._act()
            self._step_began += time.perf_counter() - began

    def end_step(self, figures: Figures) -> None:
        """Count and report a step. This never waits for a device."""
        if not self._channel:
            return
        self.step += 1
        now = time.perf_counter()
        self._unreported.append((self.step, now - self._step_began, figures))
        self._step_began = now
        self._report(wait=False)
        if self._unreported:
            self._send({"type": "reached", "step": self.step})
        # A restore comes after the update, whose gradient belongs to the weights that are dropped.
        if self._restore_slot and self.weights:
            self.weights.restore_from(self._restore_slot)
        self._restore_slot = None
        for call in self.after_step:
            call()

    def flush(self) -> None:
        """Report every finished step, waiting for the device if need be."""
        self._report(wait=True)

    def stop_here(self) -> None:
        """After saving for a stop: wait for the other ranks, and then end the process."""
        self.flush()
        self._send({"type": "stopped"})
        while self._channel:
            self._receive(wait=True)
        raise SystemExit(128 + signal.SIGTERM)

    def is_held(self) -> bool:
        """Return whether the worker has yet to allow the next step."""
        return self.active and self._limit is not None and self.step >= self._limit

    def _receive(self, *, wait: bool) -> None:
        assert self._channel
        for message in self._channel.receive(wait=wait):
            if message["type"] == "welcome":
                self.step = self._limit = message["step"]
            elif message["type"] == "allow":
                self._limit = message["step"]
            elif message["type"] == "dismiss":
                self._close()
            else:
                self._actions.append(message)

    def _act(self) -> None:
        while self._actions and self._actions[0]["at"] <= self.step:
            action = self._actions.popleft()
            if action["type"] == "set":
                self.lr_scale = action["lr_scale"]
                self.measures_updates = action["measure_updates"]
            elif action["type"] == "stop":
                self.stop_requested = True
            elif action["type"] == "restore":
                self._restore_slot = action["slot"]
            elif action["type"] == "copy":
                self._copy(action["slot"])
            elif action["type"] == "drop" and self.weights:
                self.weights.drop(action["slot"])

    def _copy(self, slot: str) -> None:
        assert self.weights, "the worker asks only an agent that has described its rollback"
        report = {"type": "copied", "slot": slot, "step": self.step}
        try:
            self._send({**report, "size": self.weights.copy_to(slot)})
        except MemoryError as error:
            self._send({**report, "error": str(error) or "out of memory"})

    def _report(self, *, wait: bool) -> None:
        while self._unreported:
            step, seconds, figures = self._unreported[0]
            values = figures.read(wait=wait)
            if values is None:
                return
            self._unreported.popleft()
            self._send({"type": "step", "step": step, "seconds": seconds, **_plain(values)})

    def _send(self, message: Message) -> None:
        if self._channel:
            self._channel.send(message)

    def _switch_off(self, error: Exception) -> None:
        for undo in self._undo:
            with contextlib.suppress(Exception):
                undo()
        with contextlib.suppress(Exception):
            where = traceback.extract_tb(error.__traceback__)[-1]
            text = f"{error!r} at {os.path.basename(where.filename)}, line {where.lineno}"
            self._send({"type": "failure", "text": text[:500]})
            if self._may_connect:
                hello = {"rank": -1, "ranks": 1, "local_ranks": 1, "step": None}
                Channel(self._folder, {**hello, "failure": text[:500]}).close()
        self._close()

    def _close(self) -> None:
        channel, self._channel, self._may_connect = self._channel, None, False
        self.stop_requested, self.weights = False, None
        self._unreported.clear()
        if channel:
            with contextlib.suppress(OSError):
                channel.close()

    def _leave_to_parent(self) -> None:
        """A child forked from a connected process, such as a data loader's, takes no part."""
        if self._channel:
            self._close()


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Make numbers fit for JSON, which has no infinity or NaN: those are sent as text."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return _plain(value)
        number = float(value)
        return number if math.isfinite(number) else str(number)

    return {str(name): convert(value) for name, value in values.items() if value is not None}


session = Session()
