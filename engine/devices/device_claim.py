"""Publishes what one run holds or waits for, and keeps that alive through open files."""

import contextlib
import fcntl
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec

from gputui.engine import files
from gputui.engine.devices import entries, first_release, queue_folder
from gputui.engine.devices.choice import Requirement, device_key
from gputui.engine.devices.device import Device
from gputui.engine.devices.entries import Record
from gputui.engine.devices.queue_state import CPU

_OWN, _SHARED = ".own", ".shared"


class DeviceClaim(msgspec.Struct):
    """A run's hold on devices, or its ticket in the queue.

    It is published in the user's own folder and, if it concerns cards, in the host's. A child
    process that inherits the descriptors keeps it alive too, and sees it change.
    """

    descriptors: dict[str, int] = {}
    """The two entries, and for each device that is held the lock that the first release tests."""
    record: Record | None = None
    """What is published."""
    wanted: Requirement | None = None
    """What the ticket waits for."""
    file_names: dict[str, str] = {}
    """The names of the two entries."""
    problem: str = ""
    """Why it is missing from the host's queue."""
    reported_problem: str = ""

    @property
    def ticket(self) -> str | None:
        """The ticket's name, if the run is waiting."""
        if self.wanted:
            return self.entry_id
        prefix = first_release.TICKET_PREFIX
        return next((name for name in self.descriptors if name.startswith(prefix)), None)

    @property
    def entry_id(self) -> str:
        """The id of its `Holding` or `Ticket`, or "" if it has neither."""
        return entries.entry_id(os.geteuid(), self.record.token) if self.record else ""

    @property
    def keys(self) -> tuple[str, ...]:
        """The devices that it holds."""
        if self.record:
            return () if self.wanted else self.record.cards
        return () if self.ticket else tuple(self.descriptors)

    def take_warnings(self) -> list[str]:
        """Returns a notice for the run's log if other users cannot see the claim, but only once."""
        if self.problem in ("", self.reported_problem):
            return []
        self.reported_problem = self.problem
        return queue_folder.warnings(self.problem)

    def add(self, devices: Sequence[Device]) -> None:
        """Claims these devices too, even if other runs hold them."""
        if devices:
            self.announce(self.holding([*self.keys, *map(device_key, devices)]))
            self.lock_devices()

    def release_except(self, devices: Sequence[Device]) -> None:
        """Releases every device other than these. With none, it only closes this process's files.

        So a launcher or a fork lets go without ending the claim of the worker that shares it.
        """
        if kept := [key for key in map(device_key, devices) if key in self.keys]:
            self._unlock_except(kept)
            self.announce(self.holding(kept))
            return
        for name in sorted(self.descriptors, key=lambda name: name in (_OWN, _SHARED)):
            self._close(name)
        self.record = self.wanted = None

    def set_terms(self, requirement: Requirement) -> None:
        """Publishes another minimum, share of memory or readiness to yield for the same devices."""
        if self.keys:
            self.announce(self.holding(self.keys, requirement))

    def wait_for(
        self, requirement: Requirement, since: float | None = None, seconds: float | None = None
    ) -> None:
        """Gives up any devices for a ticket."""
        self._unlock_except([])
        token = self.record.token if self.record else None
        self.announce(ticket_for(requirement, since, seconds, token), requirement)

    def holding(self, keys: Sequence[str], terms: Requirement | None = None) -> Record:
        """Returns its record as the holder of these devices, on these terms or its present ones."""
        record, cards = self.record, tuple(dict.fromkeys(keys))
        if record is None or self.wanted:
            token = record.token if record else secrets.token_hex(8)
            record, terms = Record(token=token, since=time.time(), cards=()), terms or self.wanted
        if terms:
            minimum = terms.count if terms.maximum else None
            record = msgspec.structs.replace(
                record, minimum=minimum, memory=terms.memory, yields=terms.yields
            )
        return msgspec.structs.replace(record, cards=cards)

    def announce(self, record: Record, wanted: Requirement | None = None) -> None:
        """Publishes the record, which is a ticket if something is `wanted`."""
        self.record, self.wanted = record, wanted
        try:
            if _OWN in self.descriptors:
                entries.write(self.descriptors[_OWN], record)
            else:
                self._create(_OWN, files.make_private_folder(queue_folder.own_entries()), record)
        except OSError:  # on a full disk, the devices' empty lock files still hold them
            self._close(_OWN)
            self._share(changed=True)
            if wanted and _SHARED not in self.descriptors:
                raise
        else:
            self._share(changed=True)
        self._touch()

    def lock_devices(self) -> None:
        for key in self.keys:
            if key not in self.descriptors:
                self.descriptors[key] = first_release.lock(key)

    def refresh(self) -> None:
        """Shows that the run is awake, and puts its entry back if that has been deleted.

        A claim that the first release has handed over is published for the first time.
        """
        if self.record is None:
            if ticket := self.ticket:
                descriptor = self.descriptors[ticket]
                self.wait_for(first_release.read_ticket(descriptor), os.fstat(descriptor).st_mtime)
            elif self.keys:
                self.announce(self.holding(self.keys))
            return
        if self.wanted and not self._is_in_place(_OWN):
            self._close(_OWN)
            with contextlib.suppress(OSError):
                self.announce(self.record, self.wanted)
        self._share(changed=False)
        self._touch()

    def _touch(self) -> None:
        """Sets the entries' times by this host's clock, from which a file server's may differ."""
        now = time.time()
        for name in self.descriptors.keys() & {_OWN, _SHARED}:
            with contextlib.suppress(OSError):
                os.utime(self.descriptors[name], (now, now))

    def _share(self, *, changed: bool) -> None:
        assert self.record
        cards = tuple(key for key in self.record.cards if key != CPU)
        record = msgspec.structs.replace(self.record, cards=cards)
        try:
            if not cards:
                self._close(_SHARED)
                self.problem = ""
            elif not self._is_in_place(_SHARED):
                self._close(_SHARED)
                self._create_shared(record)
                self.problem = queue_folder.problem()
            elif changed:
                entries.write(self.descriptors[_SHARED], record)
        except OSError as error:
            self._close(_SHARED)
            self.problem = queue_folder.describe(error.strerror or str(error))

    def _create_shared(self, record: Record) -> None:
        try:
            self._create(_SHARED, queue_folder.make_shared(), record)
        except FileNotFoundError:  # two first runs made the folder at once, and the other's stays
            self._create(_SHARED, queue_folder.make_shared(), record)

    def _create(self, name: str, folder: Path, record: Record) -> None:
        file_name, self.descriptors[name] = entries.create(folder, record)
        self.file_names[name] = file_name

    def _path(self, name: str) -> Path:
        folder = queue_folder.own_entries() if name == _OWN else queue_folder.shared()
        return folder / self.file_names[name]

    def _is_in_place(self, name: str) -> bool:
        descriptor = self.descriptors.get(name)
        return descriptor is not None and entries.is_in_place(self._path(name), descriptor)

    def _unlock_except(self, keys: Sequence[str]) -> None:
        for name in self.descriptors.keys() - {*keys, _OWN, _SHARED}:
            fcntl.flock(self.descriptors[name], fcntl.LOCK_UN)  # for the run's children too
            self._close(name)

    def _close(self, name: str) -> None:
        if name in self.descriptors:
            os.close(self.descriptors.pop(name))
        if name in self.file_names:
            entries.remove_if_dead(self._path(name))
            del self.file_names[name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_except([])


def ticket_for(
    requirement: Requirement,
    since: float | None = None,
    seconds: float | None = None,
    token: str | None = None,
) -> Record:
    """Returns the record of a wait. The CPU is one device, whatever the number of towers."""
    keys = tuple(dict.fromkeys(map(device_key, requirement.candidates)))[: entries.MAX_CARDS]
    on_cpu = keys == (CPU,)
    return Record(
        token=token or secrets.token_hex(8),
        since=since or time.time(),
        cards=keys,
        count=1 if on_cpu else requirement.count,
        maximum=None if on_cpu else requirement.maximum,
        memory=requirement.memory,
        yields=requirement.yields,
        seconds=seconds,
    )
