"""The chief's lines to its followers."""

import queue
import socket
import threading
from collections.abc import Callable, Sequence

from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, Reading
from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Arrays, RunSpec
from gputui.engine.multihost.connection import Broken, Line
from gputui.engine.multihost.messages import Beat, Done, Farewell, PleaseStop, Seat, Welcome, Work

_NEWS_SECONDS = 4.0
"""Longer than a follower that has failed waits before it says why."""
_PARTING_SECONDS = 1.0


class Hosts:
    welcome: Welcome

    def __init__(self, seats: Sequence[Seat], lines: Sequence[Line]) -> None:
        """`seats` start with the chief's own, to which there is no line."""
        self.seats = list(seats)
        self.devices = [device for seat in seats for device in seat.devices]
        self._lines = dict(enumerate(lines, 1))
        self._answers: dict[int, queue.SimpleQueue[Arrays | None]] = {
            rank: queue.SimpleQueue() for rank in self._lines
        }
        self._readings: dict[Device, Reading] = {}
        self._loss: list[str] = []
        self._lost = threading.Event()
        self._over = False

    def begin(
        self, spec: RunSpec, on_stop: Callable[[str], None], on_loss: Callable[[], None]
    ) -> None:
        """Set the followers going. The two callbacks come from other threads."""
        ports = _two_free_ports() if spec.config.train.mode == "downpour" else ()
        self.welcome = Welcome(spec, self.seats, ports)
        for rank, line in self._lines.items():
            line.allow(spec.config.cluster.wait)
            line.send(self.welcome)
            given = (rank, on_stop, on_loss)
            threading.Thread(target=self._listen, args=given, name="line", daemon=True).start()

    def ready(self) -> None:
        """Say that the chief has started up."""
        for line in self._lines.values():
            line.send(Beat(ready=True))

    def ask(self, work: Work, arrays_for: Callable[[int], Arrays]) -> Callable[[], list[Arrays]]:
        """Give every follower this work. Returns what waits for their answers."""
        for rank, line in self._lines.items():
            line.send(work, arrays_for(rank))

        def answers() -> list[Arrays]:
            found = []
            for waiting in self._answers.values():
                if (answer := waiting.get()) is None:
                    raise GputuiError(self._loss[0])
                found.append(answer)
            return found

        return answers

    def read(self, device: Device) -> Reading:
        if device in self.seats[0].devices:
            return readings.read(device)
        return self._readings.get(device, Reading())

    def check(self) -> None:
        """Raise if a host is known to be lost."""
        if self._loss:
            raise GputuiError(self._loss[0])

    def loss(self) -> str | None:
        """What became of a host, if one is lost. TensorFlow may notice a moment before we do."""
        return self._loss[0] if self._lost.wait(_NEWS_SECONDS) else None

    def part(self, farewell: Farewell) -> None:
        self._over = True
        for line in self._lines.values():
            line.allow(_PARTING_SECONDS)
            line.send(farewell)

    def _listen(
        self, rank: int, on_stop: Callable[[str], None], on_loss: Callable[[], None]
    ) -> None:
        seat, line = self.seats[rank], self._lines[rank]
        try:
            message, arrays = line.receive()
            while not isinstance(message, Farewell):
                if isinstance(message, Done):
                    self._answers[rank].put(arrays)
                elif isinstance(message, PleaseStop):
                    on_stop(f"{message.signal} on {seat.host}")
                elif isinstance(message, Beat):
                    self._readings.update(zip(seat.devices, message.readings, strict=False))
                    if message.ready and not self._over:
                        line.allow(self.welcome.spec.config.cluster.timeout)
                message, arrays = line.receive()
            what = f"failed: {message.reason}"
        except Broken as error:
            what = str(error)
        line.close()
        if not self._over:
            self._loss.append(
                f"host {seat.host} {what}. Resume from the last checkpoint, with --cluster on the "
                "hosts that are left, or without it on this one"
            )
            self._lost.set()
            for waiting in self._answers.values():
                waiting.put(None)
            on_loss()


def _two_free_ports() -> tuple[int, ...]:
    with socket.socket() as first, socket.socket() as second:
        for probe in (first, second):
            probe.bind(("", 0))
        return first.getsockname()[1], second.getsockname()[1]
