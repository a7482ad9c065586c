"""Simulated cards, which run the real kernels on the CPU.

Work is put off until the host waits for it, which is as late as a card might do it. Fresh memory
holds NaN, and launches take turns to run their threads forwards and backwards.
"""

import functools
import itertools
import threading
import weakref
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import numpy as np

from gputui.engine.kmeans import cuda
from gputui.engine.kmeans.cuda.card import CardSpecs
from support.cuda_host_kernels import POISON, SimulatedCudaError, build

CAPACITY = 2**26
"""The total memory that every card reports. It makes a segment about 4 KiB of points."""
_thread = threading.local()


def install(monkeypatch, count=1, memory=2**30, processors=2, shared_bytes=99 * 1024):
    """Puts `count` cards, each with `memory` bytes free, behind the backend, and returns them."""
    cards = [
        SimulatedCard(CardSpecs(f"CUDA device {i}", processors, shared_bytes, CAPACITY), memory)
        for i in range(count)
    ]
    driver = SimpleNamespace(unavailable=lambda: None, count=lambda: count, card=cards.__getitem__)
    monkeypatch.setattr(cuda, "driver", lambda: driver)
    return cards


class DeviceArray:
    """Memory on a simulated card. The host can slice it, and nothing more."""

    def __init__(self, card, values, owner=None):
        self.card, self.values, self.owner = card, values, owner
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype

    def __getitem__(self, part):
        if part.stop > len(self.values):
            raise SimulatedCudaError("a slice past the end of a buffer")
        return DeviceArray(self.card, self.values[part], self)


@dataclass
class _Work:
    run: object
    touches: list = field(default_factory=list)


def _requires_current(method):
    @functools.wraps(method)
    def checked(card, *arguments, **keywords):
        if getattr(_thread, "card", None) is not card:
            raise SimulatedCudaError(
                f"{method.__name__} on a card that is not the thread's current one"
            )
        return method(card, *arguments, **keywords)

    return checked


class SimulatedCard:
    def __init__(self, specs, memory):
        self.specs, self.memory = specs, memory
        self.used = self.peak = self.uploaded = self.downloaded = 0
        self.kernels = []
        """The name of each kernel launched."""
        self.directions = itertools.cycle([False, True, True, False, True])
        self._queue, self._done = deque(), 0
        self._pinned = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    def array(self, values):
        """Stands in for cupy.asarray."""
        with self.as_current():
            flat = self.upload(values)
        return DeviceArray(self, flat.values.reshape(values.shape), flat)

    @contextmanager
    def as_current(self):
        with self._lock:
            before, _thread.card = getattr(_thread, "card", None), self
            try:
                yield
            finally:
                _thread.card = before

    @_requires_current
    def free_bytes(self):
        return max(0, self.memory - self.used)

    @_requires_current
    def limit_memory(self, size):
        self.memory = min(self.memory, size)

    @_requires_current
    def empty(self, count, dtype):
        size = int(count) * np.dtype(dtype).itemsize
        if self.used + size > self.memory:
            raise MemoryError
        buffer = DeviceArray(self, np.full(size, POISON, np.uint8).view(dtype))
        self._account(size)
        weakref.finalize(buffer, self._account, -size)
        return buffer

    def zeros(self, count, dtype):
        buffer = self.empty(count, dtype)
        buffer.values[:] = 0
        return buffer

    def upload(self, values):
        buffer = self.empty(values.size, values.dtype)
        buffer.values[:] = values.ravel()
        self.uploaded += values.nbytes
        return buffer

    def download(self, buffer):
        self.record_event().synchronize()
        self.downloaded += buffer.values.nbytes
        return self._values_of(buffer).copy()

    @_requires_current
    def import_array(self, array):
        if array.card is not self:
            return array.values.copy()
        return DeviceArray(self, array.values.ravel(), array)

    @_requires_current
    def pinned(self, count, dtype):
        memory = np.full(count * np.dtype(dtype).itemsize, POISON, np.uint8)
        self._pinned[id(memory)] = memory
        return memory.view(dtype)

    @_requires_current
    def copy_async(self, pinned, target):
        values, sent = self._values_of(target), pinned.tobytes()
        if id(pinned.base) not in self._pinned:
            raise SimulatedCudaError("a copy from memory that is not pinned")
        if (pinned.shape, pinned.dtype) != (values.shape, values.dtype):
            raise SimulatedCudaError("a copy between arrays that do not match")
        if any(np.may_share_memory(values, used) for work in self._queue for used in work.touches):
            raise SimulatedCudaError("a copy into a buffer that queued work still uses")

        def copy():
            if pinned.tobytes() != sent:
                raise SimulatedCudaError("a pinned buffer was changed before its copy had finished")
            values[:] = pinned

        self.uploaded += pinned.nbytes
        self._queue.append(_Work(copy, [values]))

    @_requires_current
    def record_event(self):
        position = self._done + len(self._queue)
        return SimpleNamespace(synchronize=lambda: self._run_until(position))

    @_requires_current
    def launch(self, program, kernel, blocks, threads, arguments, shared_bytes=0):
        if shared_bytes > self.specs.shared_bytes:
            raise SimulatedCudaError(f"{kernel}: more shared memory than the card has")
        if program.tensor and not self.specs.bfloat16:
            raise SimulatedCudaError(f"{kernel}: the card has no such tensor cores")
        values = [
            self._values_of(a) if isinstance(a, DeviceArray | np.ndarray) else a for a in arguments
        ]
        launch = kernel, blocks, threads, values, shared_bytes, next(self.directions)
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        on_host = [(a, a.tobytes()) for a in arguments if isinstance(a, np.ndarray)]

        def run():
            if any(array.tobytes() != before for array, before in on_host):
                raise SimulatedCudaError(f"{kernel}: a pinned buffer was changed before it had run")
            build(program.source()).launch(*launch)

        self.kernels.append(kernel)
        self._queue.append(_Work(run, arrays))

    @_requires_current
    def capture_graph(self, launches):
        recorded = []
        with mock.patch.object(self, "launch", lambda *arguments: recorded.append(arguments)):
            launches()
        return lambda: [self.launch(*arguments) for arguments in recorded]

    def _values_of(self, buffer):
        if isinstance(buffer, np.ndarray) and id(buffer.base) in self._pinned:
            return buffer
        if getattr(buffer, "card", None) is not self:
            raise SimulatedCudaError("memory that is not on this card")
        return buffer.values

    def _account(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    def _run_until(self, position):
        while self._done < position:
            self._done += 1
            self._queue.popleft().run()
