"""Runs the parts of a pass on several threads, with a result that does not depend on how many."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 1024


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Returns the pool that all shards share. It starts threads only on demand.

    It is cached by process id, because a forked child inherits a pool but not its threads.
    """
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="kmeans")


def run_in_order(
    parts: Sequence[Item],
    work: Callable[[Item], Result],
    collect: Callable[[Result], None],
    threads: int,
) -> None:
    """Runs `work` on up to `threads` threads, this one included, and `collect` in order."""
    threads = min(threads, len(parts))
    if threads <= 1:
        for part in parts:
            collect(work(part))
        return
    queue = _Queue(parts, work, collect, max_ahead=2 * threads)
    futures = [_pool(os.getpid()).submit(queue.serve) for _ in range(threads - 1)]
    try:
        queue.serve()
    finally:
        wait(futures)
    for future in futures:
        future.result()


class _Queue(Generic[Item, Result]):
    """Hands out parts, at most `max_ahead` past the oldest unfinished one, so few results wait."""

    def __init__(
        self,
        parts: Sequence[Item],
        work: Callable[[Item], Result],
        collect: Callable[[Result], None],
        max_ahead: int,
    ) -> None:
        self._parts, self._work, self._collect, self._max_ahead = parts, work, collect, max_ahead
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
                if self._taken < self._collected + self._max_ahead:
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
