"""Running the parts of a pass on several threads, with a result that does not depend on them."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Generic, TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

_MOST_THREADS = 1024


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for all shards, so that opening one starts nothing. It grows only on demand.

    It is kept by process id because a forked child inherits a pool but not its threads.
    """
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="kmeans")


def run_in_order(
    parts: Sequence[Part],
    work: Callable[[Part], Result],
    collect: Callable[[Result], None],
    threads: int,
) -> None:
    """Do `work` on up to `threads` threads, this among them, and `collect` in the parts' order."""
    threads = min(threads, len(parts))
    if threads <= 1:
        for part in parts:
            collect(work(part))
        return
    queue = _Queue(parts, work, collect, lead=2 * threads)
    others = [_pool(os.getpid()).submit(queue.serve) for _ in range(threads - 1)]
    try:
        queue.serve()
    finally:
        wait(others)
    for other in others:
        other.result()


class _Queue(Generic[Part, Result]):
    """Hands out parts, at most `lead` beyond the oldest unfinished one, so few results wait."""

    def __init__(
        self,
        parts: Sequence[Part],
        work: Callable[[Part], Result],
        collect: Callable[[Result], None],
        lead: int,
    ) -> None:
        self._parts, self._work, self._collect, self._lead = parts, work, collect, lead
        self._changed = threading.Condition()
        self._waiting: dict[int, Result] = {}
        self._taken = self._collected = 0
        self._failed = False

    def serve(self) -> None:
        try:
            while (index := self._take()) is not None:
                self._finish(index, self._work(self._parts[index]))
        except BaseException:
            with self._changed:
                self._failed = True
                self._changed.notify_all()
            raise

    def _take(self) -> int | None:
        with self._changed:
            while not self._failed and self._taken < len(self._parts):
                if self._taken < self._collected + self._lead:
                    self._taken += 1
                    return self._taken - 1
                self._changed.wait()
            return None

    def _finish(self, index: int, result: Result) -> None:
        with self._changed:
            self._waiting[index] = result
            while self._collected in self._waiting:
                self._collect(self._waiting.pop(self._collected))
                self._collected += 1
            self._changed.notify_all()
