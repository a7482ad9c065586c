"""What the worker of a cluster's chief does beyond any other: it keeps the hosts together."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from gputui.engine.devices.device import Device
from gputui.engine.devices.watchdog import start_in_thread
from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Phase, RunSpec
from gputui.engine.multihost import rendezvous
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.multihost.membership import Member
from gputui.engine.multihost.messages import Farewell

_GRACE_SECONDS = 3.0
"""For work that is not stuck to notice a loss by itself."""

_Result = TypeVar("_Result")


class Chief:
    """With no `member` the run is no cluster, and none of this does anything."""

    def __init__(self, member: Member | None) -> None:
        self._member = member
        self._news = threading.Event()
        self.hosts: Hosts | None = None

    def guard(self, work: Callable[[], _Result]) -> _Result:
        """Do the work, or raise once a host is lost: TensorFlow would wait for it for ever."""
        if not self._member:
            return work()
        worker, outcome = start_in_thread(work, "work")
        outcome.add_done_callback(lambda _: self._news.set())
        self._news.wait()
        worker.join(_GRACE_SECONDS)
        if outcome.done() and not outcome.exception():
            return outcome.result()
        if self.hosts and (loss := self.hosts.loss()):
            raise GputuiError(loss)
        return outcome.result()

    def gather(
        self,
        devices: Sequence[Device],
        spec: Callable[[], RunSpec],
        on_phase: Callable[[Phase], None],
        stopping: Callable[[], bool],
    ) -> bool:
        """Wait for all hosts. False if the run is `stopping` before they have come."""
        if not (member := self._member):
            return True

        def go_on(count: int) -> bool:
            on_phase(Phase(f"waiting for hosts: {count} of {member.size} are here"))
            return not stopping()

        self.hosts = rendezvous.gather(member, devices, spec(), go_on)
        return bool(self.hosts)

    def begin(self, spec: RunSpec, on_stop: Callable[[str], None]) -> None:
        if self.hosts:
            self.hosts.begin(spec, on_stop, self._news.set)

    def check(self) -> None:
        if self.hosts:
            self.hosts.check()

    def part(self, farewell: Farewell) -> None:
        if self.hosts:
            self.hosts.part(farewell)
