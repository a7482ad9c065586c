"""The chief's side of a multi-host run: it gives the followers work, and notices a lost one."""

import queue
import socket
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, Reading
from gputui.engine.devices.watchdog import start_in_thread
from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Arrays
from gputui.engine.multihost.connection import Connection, ConnectionLost
from gputui.engine.multihost.messages import (
    HostInfo,
    KeepAlive,
    Shutdown,
    StopRequest,
    Welcome,
    WorkRequest,
    WorkResult,
)
from gputui.engine.run_spec import AnyRunSpec

_GRACE_SECONDS = 3.0
"""How long work that is not stuck gets to notice a lost host by itself."""
_LOSS_REPORT_SECONDS = 4.0
"""How long to wait, after an error, for news of a lost host. A failed follower reports sooner."""
_SHUTDOWN_SECONDS = 1.0

_Result = TypeVar("_Result")


class HostGroup:
    """Holds the hosts that have met for a run, and the chief's connection to each follower."""

    def __init__(self, hosts: Sequence[HostInfo], connections: Sequence[Connection]) -> None:
        """Both are in order of rank. `hosts` starts with the chief, which has no connection."""
        self.hosts = list(hosts)
        self.devices = [device for host in hosts for device in host.devices]
        self.connections = dict(enumerate(connections, 1))
        self.is_shut_down = False

    def shut_down(self, message: Shutdown) -> None:
        """Tell every follower that the chief's worker is ending or restarting."""
        self.is_shut_down = True
        for connection in self.connections.values():
            connection.set_timeout(_SHUTDOWN_SECONDS)
            connection.send(message)


class Hosts:
    """Runs one spec on a group of hosts. A job sends work to the followers through it."""

    def __init__(
        self, group: HostGroup, spec: AnyRunSpec, on_signal: Callable[[str], None]
    ) -> None:
        """`on_signal` is called from another thread when a follower gets a stop signal."""
        ports = _two_free_ports() if spec.config.train.mode == "downpour" else ()
        self.welcome = Welcome(spec, group.hosts, ports)
        self.devices = group.devices
        self._group = group
        self._on_signal = on_signal
        self._results: dict[int, queue.SimpleQueue[Arrays | None]] = {
            rank: queue.SimpleQueue() for rank in group.connections
        }
        self._readings: dict[Device, Reading] = {}
        self._loss_messages: list[str] = []
        self._lost = threading.Event()
        self._finished_or_lost = threading.Event()

    def run(self, work: Callable[[], _Result]) -> _Result:
        """Start the followers, and do the chief's `work`. Raises GputuiError if a host is lost.

        The work runs in another thread, because TensorFlow would wait for a lost host for ever.
        """
        for rank, connection in self._group.connections.items():
            connection.set_timeout(self.welcome.spec.config.cluster.wait)
            connection.send(self.welcome)
            threading.Thread(target=self._listen, args=(rank,), name="listen", daemon=True).start()

        thread, outcome = start_in_thread(work, "work")
        outcome.add_done_callback(lambda _: self._finished_or_lost.set())
        self._finished_or_lost.wait()
        thread.join(_GRACE_SECONDS)
        if not outcome.done() or outcome.exception():
            # TensorFlow may fail over a lost host a moment before its connection does.
            self._lost.wait(_LOSS_REPORT_SECONDS)
            self.check()
        return outcome.result()

    def ready(self) -> None:
        """Tell the followers that the chief has started up."""
        for connection in self._group.connections.values():
            connection.send(KeepAlive(ready=True))

    def submit(
        self, request: WorkRequest, arrays_for: Callable[[int], Arrays]
    ) -> Callable[[], list[Arrays]]:
        """Send a request to every follower, with the arrays for its rank.

        Returns a function that waits for their results.
        """
        for rank, connection in self._group.connections.items():
            connection.send(request, arrays_for(rank))

        def wait_for_results() -> list[Arrays]:
            results = []
            for pending in self._results.values():
                if (result := pending.get()) is None:
                    raise GputuiError(self._loss_messages[0])
                results.append(result)
            return results

        return wait_for_results

    def read(self, device: Device) -> Reading:
        """Read a local device, or return the last reading that a follower sent for its own."""
        if device in self._group.hosts[0].devices:
            return readings.read(device)
        return self._readings.get(device, Reading())

    def check(self) -> None:
        """Raise GputuiError if a host is known to be lost."""
        if self._loss_messages:
            raise GputuiError(self._loss_messages[0])

    def _listen(self, rank: int) -> None:
        host, connection = self._group.hosts[rank], self._group.connections[rank]
        try:
            message, arrays = connection.receive()
            while not isinstance(message, Shutdown):
                if isinstance(message, WorkResult):
                    self._results[rank].put(arrays)
                elif isinstance(message, StopRequest):
                    self._on_signal(f"{message.signal} on {host.name}")
                elif isinstance(message, KeepAlive):
                    self._readings.update(zip(host.devices, message.readings, strict=False))
                    if message.ready and not self._group.is_shut_down:
                        connection.set_timeout(self.welcome.spec.config.cluster.timeout)
                message, arrays = connection.receive()
            problem = f"failed: {message.reason}"
        except ConnectionLost as error:
            problem = str(error)
        connection.close()
        if not self._group.is_shut_down:
            self._record_loss(host, problem)

    def _record_loss(self, host: HostInfo, problem: str) -> None:
        self._loss_messages.append(
            f"host {host.name} {problem}. Resume from the last checkpoint, with --cluster on the "
            "hosts that are left, or without it on this one"
        )
        self._lost.set()
        for pending in self._results.values():
            pending.put(None)
        self._finished_or_lost.set()


def _two_free_ports() -> tuple[int, ...]:
    with socket.socket() as first, socket.socket() as second:
        for probe in (first, second):
            probe.bind(("", 0))
        return first.getsockname()[1], second.getsockname()[1]
