"""How hosts find each other, before any of them loads TensorFlow.

Followers call the chief at its own address. It stops listening once all are there, and
TensorFlow takes the port over, so a mirrored run needs no port that the cluster does not name.
"""

import contextlib
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from gputui import __version__
from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.jobs import RunSpec
from gputui.engine.multihost import agreement, membership
from gputui.engine.multihost.connection import Broken, Line
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.multihost.membership import Member
from gputui.engine.multihost.messages import Beat, Farewell, Hello, Seat, Welcome

_LOOK_SECONDS = 0.1
_HELLO_SECONDS = 5.0

Waiting = Callable[[int], bool]
"""Is told, every so often, how many hosts are there. It says whether to go on waiting."""


def hello(member: Member, devices: Sequence[Device], claim: agreement.Claim) -> Hello:
    return Hello(member, __version__, socket.gethostname().partition(".")[0], list(devices), claim)


def check_alone(member: Member, devices: Sequence[Device], spec: RunSpec) -> None:
    """Refuse what is wrong with a host whatever the others bring."""
    downpour = spec.config.train.mode == "downpour"
    if spec.task == "kmeans":
        raise InputError("k-means runs on one host")
    if member.role == "ps" and not downpour:
        raise InputError("ps tasks serve train.mode=downpour, and this run is mirrored")
    if len(devices) > 1 and (downpour or devices[0].kind == "cpu"):
        what = "in downpour" if downpour else "on the CPU"
        raise InputError(f"{what}, each task of a cluster has one tower: start a task for each")


def gather(
    member: Member, devices: Sequence[Device], spec: RunSpec, go_on: Waiting
) -> Hosts | None:
    """The chief's side. None if it was told not to go on."""
    own = hello(member, devices, agreement.of_spec(spec))
    come: dict[int, tuple[Hello, Line]] = {}
    try:
        with _listener(member) as listener:
            deadline = time.monotonic() + spec.config.cluster.wait
            while len(come) < member.size - 1:
                if not go_on(len(come) + 1):
                    _turn_away(come, Farewell("stopped", "stopped before all hosts had come"))
                    return None
                if time.monotonic() > deadline:
                    raise GputuiError(_absent(member, come, spec.config.cluster.wait))
                if caller := _accept(listener):
                    rank = caller[0].member.rank
                    if rank in come:  # it has been started again
                        come[rank][1].close()
                    come[rank] = caller
                    _check(caller[0], own, spec)
        hosts = Hosts(
            _seats([own, *(come[rank][0] for rank in sorted(come))]),
            [come[rank][1] for rank in sorted(come)],
        )
        spec.check(hosts.devices)
    except GputuiError as error:
        refused = isinstance(error, InputError)
        _turn_away(come, Farewell("refused" if refused else "failed", str(error)))
        raise
    return hosts


def call(own: Hello, wait: float, go_on: Callable[[], bool]) -> tuple[Line, Welcome] | Farewell:
    """A follower's side. Until the chief listens, its port is closed or is TensorFlow's."""
    deadline, chief = time.monotonic() + wait, own.member.chief
    why = "nothing listens there"
    while go_on():
        if time.monotonic() > deadline:
            return Farewell("failed", f"no chief at {chief} after {wait:g} s: {why}")
        try:
            connection = socket.create_connection(membership.split(chief), _HELLO_SECONDS)
        except OSError as error:
            why = (error.strerror or str(error)).lower()
        else:
            line = Line(connection, wait)
            line.send(own)
            try:
                while isinstance(message := line.receive(bare=True)[0], Beat):
                    if not go_on():
                        break
                    deadline = time.monotonic() + wait
                if isinstance(message, Welcome | Farewell):
                    return (line, message) if isinstance(message, Welcome) else message
            except Broken as error:
                why = f"what listened there {error}"
            line.close()
        time.sleep(_LOOK_SECONDS)
    return Farewell("stopped", "stopped before the run began")


def _listener(member: Member) -> socket.socket:
    port, both = membership.split(member.address)[1], socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        listener = socket.create_server(("", port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise GputuiError(f"cannot listen on port {port}: {error.strerror}") from None
    listener.settimeout(_LOOK_SECONDS)
    return listener


def _accept(listener: socket.socket) -> tuple[Hello, Line] | None:
    with contextlib.suppress(OSError):
        line = Line(listener.accept()[0], _HELLO_SECONDS)
        with contextlib.suppress(Broken):
            if isinstance(message := line.receive(bare=True)[0], Hello):
                line.beat_on(Beat)
                return message, line
        line.close()
    return None


def _check(theirs: Hello, ours: Hello, spec: RunSpec) -> None:
    who, member, size = f"host {theirs.host}", theirs.member, ours.member.size
    if theirs.version != ours.version:
        raise InputError(f"{who} has gputui {theirs.version}, and the chief {ours.version}")
    if member.size != size or not 0 < member.rank < size:
        raise InputError(
            f"{who} is task {member.rank} of {member.size}, and the chief's cluster has {size}"
        )
    if found := agreement.differences(theirs.claim, ours.claim):
        raise InputError(f"{who} differs from the chief in {found}")
    check_alone(member, theirs.devices, spec)
    kinds = [[device.kind for device in each.devices] for each in (theirs, ours)]
    if member.role == "tower" and kinds[0] != kinds[1]:
        labels = [", ".join(device.label for device in each.devices) for each in (theirs, ours)]
        raise InputError(
            f"{who} has {labels[0]}, and the chief {labels[1]}: hosts need the same number and "
            "kind of towers. Give each the same --towers, or --cpu"
        )


def _seats(hellos: Sequence[Hello]) -> list[Seat]:
    """Tasks that share a machine are told apart by their rank."""
    counts, seats = Counter(each.host for each in hellos), []
    for each in hellos:
        host = each.host if counts[each.host] == 1 else f"{each.host}/{each.member.rank}"
        devices = [msgspec.structs.replace(device, host=host) for device in each.devices]
        seats.append(Seat(each.member, host, devices))
    return seats


def _absent(member: Member, come: dict[int, tuple[Hello, Line]], wait: float) -> str:
    ranks = ", ".join(str(rank) for rank in range(1, member.size) if rank not in come)
    return (
        f"only {len(come) + 1} of {member.size} hosts came in {wait:g} s (missing: task {ranks}). "
        f"Each must run the same command, and reach {member.chief}"
    )


def _turn_away(come: dict[int, tuple[Hello, Line]], farewell: Farewell) -> None:
    for _, line in come.values():
        line.send(farewell)
