"""The messages between the chief and a follower. Any of them may be sent with named arrays."""

from typing import Literal

import msgspec

from gputui.engine.devices.device import Device, Reading
from gputui.engine.events import Ending
from gputui.engine.multihost.membership import Membership
from gputui.engine.run_spec import AnyRunSpec


class _Message(msgspec.Struct, tag=True, frozen=True):
    """A message's tag on the wire is its class name, unless the class gives another."""


class Hello(_Message, frozen=True):
    """Introduces a follower to the chief, as the first message on a connection."""

    member: Membership
    version: str
    host: str
    devices: list[Device]
    fingerprint: dict[str, str] = msgspec.field(name="claim")
    """The run's settings, data and code, according to this host's own command and files."""


class HostInfo(msgspec.Struct, frozen=True):
    """Describes one host of a run: its rank and address, its name, and its devices."""

    member: Membership
    name: str = msgspec.field(name="host")
    devices: list[Device]


class Welcome(_Message, frozen=True):
    """Tells a follower what to run and with whom, once all hosts have arrived."""

    spec: AnyRunSpec = msgspec.field(name="setup")
    hosts: list[HostInfo] = msgspec.field(name="seats")
    """All hosts in order of rank, so the chief is first."""
    extra_ports: tuple[int, ...]
    """In downpour, the ports of the chief's own learner and parameter server."""


class KeepAlive(_Message, tag="Beat", frozen=True):
    """Shows that the sender is alive. A follower adds the readings of its devices."""

    readings: list[Reading] = []
    ready: bool = False
    """The sender has started up, so `cluster.timeout` applies to it from now on."""


class WorkRequest(_Message, tag="Work", frozen=True):
    """Asks a follower to train on its rows, score them, send its carried state, or load state."""

    verb: Literal["learn", "score", "carried", "load"]
    step: int = 0
    fields: tuple[str, ...] = ()
    """The names of the batch's fields."""
    reset_state: bool = msgspec.field(default=False, name="afresh")
    """The rows start from a blank carried state."""


class WorkResult(_Message, tag="Done", frozen=True):
    """Answers a `WorkRequest`. The result is in the arrays that are sent with it."""


class StopRequest(_Message, tag="PleaseStop", frozen=True):
    """Asks the chief to stop the run, because a follower has received a signal."""

    signal: str


class Shutdown(_Message, tag="Farewell", frozen=True):
    """Ends a connection.

    The chief sends it to say how the run ended, or that its worker is restarting. A follower
    sends it to say why it failed.
    """

    state: Ending | Literal["refused", "restarting"]
    reason: str


Message = Hello | Welcome | KeepAlive | WorkRequest | WorkResult | StopRequest | Shutdown
