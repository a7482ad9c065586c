"""What `gputui doctor` finds, and what it says to the processes that try devices for it."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from gputui.engine.devices.device import Device
from gputui.engine.devices.environment import NO_NCCL

INSTALL = 'install gputui with its gpu extra: pip install ".[gpu]"'

WAYS_ROUND = ("NCCL_P2P_DISABLE", NO_NCCL)
"""Variables that may mend a sum over cards, the least costly first."""


class Check(Struct, frozen=True):
    name: str
    state: Literal["ok", "skipped", "warning", "failed"]
    text: str
    fix: str = ""
    devices: tuple[str, ...] = ()


class Probe(Struct, frozen=True):
    """The work of one child process."""

    kind: Literal["libraries", "tensorflow", "k-means"]
    devices: list[Device]


class Stage(Struct, frozen=True, tag=True):
    """Said before each thing that a probe tries, since it may not live to say more."""

    check: str
    what: str
    fix: str


class Passed(Struct, frozen=True, tag=True):
    """Of the last stage's check."""

    text: str


class Failed(Struct, frozen=True, tag=True):
    """Of the last stage."""

    cause: str


Word = Stage | Passed | Failed
Stages = Iterator[Stage | Passed]
"""A probe yields each stage and then tries it. It fails by raising."""


def labels(devices: Iterable[Device]) -> tuple[str, ...]:
    return tuple(device.label for device in devices)
