"""Connects the hosts of a run to each other, before any of them loads TensorFlow.

Followers connect to the chief at its own address. The chief stops listening once all have
arrived, and TensorFlow takes the port over. So a mirrored run needs no port beyond those that
`TF_CONFIG` or Slurm gives.
"""

import contextlib
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec

from gputui import __version__
from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.multihost import agreement, membership
from gputui.engine.multihost.connection import Connection, ConnectionLost
from gputui.engine.multihost.hosts import HostGroup
from gputui.engine.multihost.membership import Membership
from gputui.engine.multihost.messages import Hello, HostInfo, KeepAlive, Shutdown, Welcome
from gputui.engine.run_spec import AnyRunSpec

_POLL_SECONDS = 0.1
_HELLO_SECONDS = 5.0


class _Arrival(NamedTuple):
    hello: Hello
    connection: Connection


def hello(
    member: Membership, devices: Sequence[Device], fingerprint: agreement.Fingerprint
) -> Hello:
    """Build the message that introduces this host."""
    host = socket.gethostname().partition(".")[0]
    return Hello(member, __version__, host, list(devices), fingerprint)


def check_alone(member: Membership, devices: Sequence[Device], spec: AnyRunSpec) -> None:
    """Raise InputError if this host cannot take part in the run, whatever the other hosts have."""
    spec.task.require("multihost")
    downpour = spec.config.train.mode == "downpour"
    if member.role == "ps" and not downpour:
        raise InputError("ps tasks serve train.mode=downpour, and this run is mirrored")
    if len(devices) > 1 and (downpour or devices[0].kind == "cpu"):
        what = "in downpour" if downpour else "on the CPU"
        raise InputError(f"{what}, each task of a cluster has one tower: start a task for each")


def gather(
    member: Membership,
    devices: Sequence[Device],
    spec: AnyRunSpec,
    keep_waiting: Callable[[int], bool],
) -> HostGroup | None:
    """As the chief, wait until every follower has connected, and check each of them.

    `keep_waiting` is called regularly with the number of hosts so far, the chief included. If it
    returns False, so that the wait is given up, the result is None.
    """
    chief = hello(member, devices, agreement.of_spec(spec))
    arrived: dict[int, _Arrival] = {}
    try:
        with _listener(member) as listener:
            deadline = time.monotonic() + spec.config.cluster.wait
            while len(arrived) < member.size - 1:
                if not keep_waiting(len(arrived) + 1):
                    stopped = Shutdown("stopped", "stopped before all hosts had come")
                    _send_to_all(arrived.values(), stopped)
                    return None
                if time.monotonic() > deadline:
                    raise GputuiError(_describe_missing(member, arrived, spec.config.cluster.wait))
                if arrival := _accept(listener):
                    rank = arrival.hello.member.rank
                    if rank in arrived:  # that follower has been restarted
                        arrived[rank].connection.close()
                    arrived[rank] = arrival
                    _check_follower(arrival.hello, chief, spec)
        followers = [arrived[rank] for rank in sorted(arrived)]
        group = HostGroup(
            _host_infos([chief, *(follower.hello for follower in followers)]),
            [follower.connection for follower in followers],
        )
        spec.check(group.devices)
    except GputuiError as error:
        refused = isinstance(error, InputError)
        _send_to_all(arrived.values(), Shutdown("refused" if refused else "failed", str(error)))
        raise
    return group


def connect(
    follower: Hello, wait: float, keep_waiting: Callable[[], bool]
) -> tuple[Connection, Welcome] | Shutdown:
    """As a follower, connect to the chief and wait for its `Welcome`, or learn why none comes.

    It retries for `wait` seconds: until the chief listens, its port is closed or is TensorFlow's.
    """
    deadline, chief = time.monotonic() + wait, follower.member.chief
    problem = "nothing listens there"
    while keep_waiting():
        if time.monotonic() > deadline:
            return Shutdown("failed", f"no chief at {chief} after {wait:g} s: {problem}")
        try:
            peer = socket.create_connection(membership.split_address(chief), _HELLO_SECONDS)
        except OSError as error:
            problem = (error.strerror or str(error)).lower()
        else:
            connection = Connection(peer, wait)
            connection.send(follower)
            try:
                message, _ = connection.receive(allow_arrays=False)
                while isinstance(message, KeepAlive) and keep_waiting():
                    deadline = time.monotonic() + wait
                    message, _ = connection.receive(allow_arrays=False)
                if isinstance(message, Welcome):
                    return connection, message
                if isinstance(message, Shutdown):
                    return message
            except ConnectionLost as error:
                problem = f"what listened there {error}"
            connection.close()
        time.sleep(_POLL_SECONDS)
    return Shutdown("stopped", "stopped before the run began")


def _listener(member: Membership) -> socket.socket:
    _, port = membership.split_address(member.address)
    dual_stack = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack else socket.AF_INET
    try:
        listener = socket.create_server(("", port), family=family, dualstack_ipv6=dual_stack)
    except OSError as error:
        raise GputuiError(f"cannot listen on port {port}: {error.strerror}") from None
    listener.settimeout(_POLL_SECONDS)
    return listener


def _accept(listener: socket.socket) -> _Arrival | None:
    """Return the next follower, or None if nothing connects in time, or it is not a follower."""
    with contextlib.suppress(OSError):
        connection = Connection(listener.accept()[0], _HELLO_SECONDS)
        with contextlib.suppress(ConnectionLost):
            message, _ = connection.receive(allow_arrays=False)
            if isinstance(message, Hello):
                connection.start_keepalive(KeepAlive)
                return _Arrival(message, connection)
        connection.close()
    return None


def _check_follower(follower: Hello, chief: Hello, spec: AnyRunSpec) -> None:
    who, member, size = f"host {follower.host}", follower.member, chief.member.size
    if follower.version != chief.version:
        raise InputError(f"{who} has gputui {follower.version}, and the chief {chief.version}")
    if member.size != size or not 0 < member.rank < size:
        raise InputError(
            f"{who} is task {member.rank} of {member.size}, and the chief's cluster has {size}"
        )
    if differences := agreement.differences(follower.fingerprint, chief.fingerprint):
        raise InputError(f"{who} differs from the chief in {differences}")
    check_alone(member, follower.devices, spec)
    kinds = [[device.kind for device in host.devices] for host in (follower, chief)]
    if member.role == "tower" and kinds[0] != kinds[1]:
        labels = [", ".join(device.label for device in host.devices) for host in (follower, chief)]
        raise InputError(
            f"{who} has {labels[0]}, and the chief {labels[1]}: hosts need the same number and "
            "kind of towers. Give each the same --towers, or --cpu"
        )


def _host_infos(hellos: Sequence[Hello]) -> list[HostInfo]:
    """Name the hosts. Processes that share a machine get their rank added to its name."""
    counts, hosts = Counter(each.host for each in hellos), []
    for each in hellos:
        name = each.host if counts[each.host] == 1 else f"{each.host}/{each.member.rank}"
        devices = [msgspec.structs.replace(device, host=name) for device in each.devices]
        hosts.append(HostInfo(each.member, name, devices))
    return hosts


def _describe_missing(member: Membership, arrived: Collection[int], wait: float) -> str:
    ranks = ", ".join(str(rank) for rank in range(1, member.size) if rank not in arrived)
    return (
        f"only {len(arrived) + 1} of {member.size} hosts came in {wait:g} s "
        f"(missing: task {ranks}). Each must run the same command, and reach {member.chief}"
    )


def _send_to_all(followers: Iterable[_Arrival], message: Shutdown) -> None:
    for follower in followers:
        follower.connection.send(message)
