"""Defines everything that the CUDA backend needs from a device, so that one can be simulated."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gputui.engine.kmeans.cuda.kernels import Program


@dataclass(frozen=True)
class CardSpecs:
    """A card's fixed properties. Only these may influence the order of summation."""

    name: str
    processors: int
    shared_bytes: int
    """The most shared memory that a block can opt into."""
    memory: int
    bfloat16: bool = False
    """Whether the card has tensor cores for bfloat16, and so for float16."""


class Buffer(Protocol):
    """A flat array on a card, freed with its last reference."""

    def __getitem__(self, part: slice, /) -> Self: ...


class CudaEvent(Protocol):
    """A position in a card's queue of work."""

    def synchronize(self) -> None:
        """Returns once the work queued before the event is done."""


Argument = Buffer | NDArray[Any] | np.int32 | np.int64 | np.float32 | None
"""A kernel's argument. None is a null pointer.

Kernels do not check their arguments, so a number must have an explicit size. A NumPy array must
be pinned, and the host must not touch it until it has waited for the kernel.
"""


class CudaCard(Protocol):
    """One CUDA device. Work is queued and runs in order. A failed allocation raises MemoryError."""

    specs: CardSpecs

    def __hash__(self) -> int: ...

    def as_current(self) -> AbstractContextManager[object]:
        """Makes this the thread's current device. Call every other method inside this context."""

    def free_bytes(self) -> int: ...

    def limit_memory(self, size: int) -> None:
        """Makes allocations fail beyond `size` bytes in all. `free_bytes` then counts from that."""

    def empty(self, count: int, dtype: DTypeLike) -> Buffer: ...

    def zeros(self, count: int, dtype: DTypeLike) -> Buffer: ...

    def upload(self, values: NDArray[Any]) -> Buffer: ...

    def download(self, buffer: Buffer) -> NDArray[Any]:
        """Waits for the queued work, and copies the buffer to the host."""

    def import_array(self, array: Any) -> Buffer | NDArray[Any]:
        """Returns a device array as a buffer if it is on this card, and else as a host copy."""

    def pinned(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        """Allocates page-locked host memory, which kernels can also read and write."""

    def copy_async(self, pinned: NDArray[Any], target: Buffer) -> None:
        """Copies to the card alongside the work already queued, and before work queued later."""

    def record_event(self) -> CudaEvent: ...

    def launch(
        self,
        program: Program,
        kernel: str,
        blocks: int,
        threads: int,
        arguments: tuple[Argument, ...],
        shared_bytes: int = 0,
    ) -> None: ...

    def capture_graph(self, launches: Callable[[], None]) -> Callable[[], None]:
        """Captures launches without running them, and returns a fast way to replay them all.

        `launches` may only launch kernels that have run before, on buffers that the caller keeps.
        """


class Driver(Protocol):
    """Lists the CUDA devices, and opens them."""

    def unavailable(self) -> str | None: ...

    def count(self) -> int: ...

    def card(self, ordinal: int) -> CudaCard: ...
