"""All that the back end asks of a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gputui.engine.kmeans.cuda.kernels import Program


@dataclass(frozen=True)
class Specs:
    """What never changes about a card, and so may shape the order of a sum."""

    name: str
    processors: int
    shared_bytes: int
    """The most shared memory that a block can opt into."""
    memory: int
    bfloat16: bool = False
    """Whether it has tensor cores for that type."""


class Buffer(Protocol):
    """A flat array on a card, freed with its last reference."""

    def __getitem__(self, part: slice, /) -> Self: ...


class Event(Protocol):
    def synchronize(self) -> None:
        """Returns once the work queued before the event is done."""


Argument = Buffer | NDArray[Any] | np.int32 | np.int64 | None
"""Kernels do not check their arguments, so a number states its size. None is a null pointer.
A NumPy array must be pinned, and is the kernel's until the host has waited for it."""


class Card(Protocol):
    """Work is queued, and runs in order. Allocations raise MemoryError when there is no room."""

    specs: Specs

    def selected(self) -> AbstractContextManager[object]:
        """Makes this the thread's card. Every other method is called inside it."""

    def free_bytes(self) -> int: ...

    def empty(self, count: int, dtype: DTypeLike) -> Buffer: ...

    def zeros(self, count: int, dtype: DTypeLike) -> Buffer: ...

    def upload(self, values: NDArray[Any]) -> Buffer: ...

    def download(self, buffer: Buffer) -> NDArray[Any]:
        """Waits for the queue."""

    def configure(self, array: Any) -> Buffer | NDArray[Any]:
        """A device array as a buffer if it is on this card, and otherwise as a host copy."""

    def pinned(self, count: int, dtype: DTypeLike) -> NDArray[Any]: ...

    def send(self, pinned: NDArray[Any], target: Buffer) -> None:
        """Copies alongside the work already queued, and ahead of the work queued later."""

    def mark(self) -> Event: ...

    def launch(
        self,
        program: Program,
        kernel: str,
        blocks: int,
        threads: int,
        arguments: tuple[Argument, ...],
        shared_bytes: int = 0,
    ) -> None: ...

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        """Runs none of them, and returns a quicker way to queue them all, as often as need be.

        `launches` may only launch kernels that have run before, on buffers that the caller keeps.
        """


class Driver(Protocol):
    def unavailable(self) -> str | None: ...

    def count(self) -> int: ...

    def card(self, ordinal: int) -> Card: ...
