"""What the chief and a follower say to each other. Any message may come with named arrays."""

from typing import Literal

import msgspec

from gputui.engine.devices.device import Device, Reading
from gputui.engine.events import Ending
from gputui.engine.jobs import RunSpec
from gputui.engine.multihost.membership import Member


class _Message(msgspec.Struct, tag=True, frozen=True):
    pass


class Hello(_Message, frozen=True):
    member: Member
    version: str
    host: str
    devices: list[Device]
    claim: dict[str, str]
    """What this host's own command, and its own files, say of the run."""


class Seat(msgspec.Struct, frozen=True):
    member: Member
    host: str
    devices: list[Device]


class Welcome(_Message, frozen=True):
    spec: RunSpec = msgspec.field(name="setup")
    seats: list[Seat]
    """By rank."""
    extra_ports: tuple[int, ...]
    """Downpour: where the chief's own learner and parameter server listen."""


class Beat(_Message, frozen=True):
    readings: list[Reading] = []
    ready: bool = False
    """The sender has started up, and its silence from now on is bad news."""


class Work(_Message, frozen=True):
    verb: Literal["learn", "score", "carried", "load"]
    step: int = 0
    fields: tuple[str, ...] = ()
    """Of a batch."""
    afresh: bool = False
    """Rows start from a blank state."""


class Done(_Message, frozen=True):
    pass


class PleaseStop(_Message, frozen=True):
    signal: str


class Farewell(_Message, frozen=True):
    """From the chief: how the run ended, or that its worker is starting again. From a follower:
    why it failed."""

    state: Ending | Literal["refused", "restarting"]
    reason: str


Message = Hello | Welcome | Beat | Work | Done | PleaseStop | Farewell
