"""Reads this process's rank and address in a multi-host run from `TF_CONFIG` or from Slurm."""

import json
import re
from collections.abc import Mapping
from typing import Literal

import msgspec

from gputui.engine.errors import InputError

MAX_TASKS = 256
NO_QUEUE = "--queue waits for this host's devices alone, and cannot go with --cluster"

_SLURM_PORTS = range(20_000, 30_000, 50)
"""A Slurm job's id picks one of these. Further tasks on a node take the ports after it."""
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'

Role = Literal["tower", "ps"]


class Membership(msgspec.Struct, frozen=True):
    """Describes one process's place among the hosts of a run."""

    rank: int
    """The chief is 0."""
    size: int
    """The number of processes, the chief included."""
    address: str
    """`host:port`, where this task's TensorFlow listens."""
    chief: str
    """The chief's address."""
    role: Role = "tower"
    """A `ps` task is a parameter server, which only holds weights."""


class _TfConfigTask(msgspec.Struct):
    type: str
    index: int = 0


class _TfConfig(msgspec.Struct):
    cluster: dict[str, list[str]]
    task: _TfConfigTask


def find(environ: Mapping[str, str]) -> Membership:
    """Read the membership from environment variables. Raises InputError if they give none."""
    if text := environ.get("TF_CONFIG", "").strip():
        member = _from_tf_config(text)
    elif "SLURM_STEP_NODELIST" in environ:
        member = _from_slurm(environ)
    elif "SLURM_JOB_ID" in environ:
        raise InputError("--cluster needs a task on every host: put `srun` before the command")
    else:
        raise InputError(f"--cluster needs Slurm's srun, or TF_CONFIG, such as {_EXAMPLE}")
    if member.size > MAX_TASKS:
        raise InputError(f"the cluster has {member.size:,} tasks, and the limit is {MAX_TASKS}")
    return member


def split_address(address: str) -> tuple[str, int]:
    """Split `host:port`, or `[IPv6 address]:port`, into the host and the port."""
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", address, re.ASCII)
    if not (match and 0 < int(match[3]) < 2**16):
        raise InputError(f"{address!r} is not an address such as node1:2222")
    return match[1] or match[2], int(match[3])


def with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


def _from_tf_config(text: str) -> Membership:
    try:
        tf_config = msgspec.convert(json.loads(text), _TfConfig, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"cannot read TF_CONFIG ({error}): it looks like {_EXAMPLE}") from None
    jobs, task = tf_config.cluster, tf_config.task
    if others := sorted({*jobs, task.type} - {"chief", "worker", "ps"}):
        raise InputError(f"TF_CONFIG may name chief, worker and ps tasks, and not {others[0]!r}")
    if len(jobs.get("chief", ())) > 1 or not (jobs.get("chief") or jobs.get("worker")):
        raise InputError("TF_CONFIG must name one chief, or else workers, whose first is the chief")
    if not 0 <= task.index < len(jobs.get(task.type, ())):
        raise InputError(f"TF_CONFIG's cluster has no {task.type} {task.index}")
    addresses = [address for job in ("chief", "worker", "ps") for address in jobs.get(job, ())]
    if len(set(map(split_address, addresses))) < len(addresses):
        raise InputError("TF_CONFIG gives two tasks the same address")
    address = jobs[task.type][task.index]
    role: Role = "ps" if task.type == "ps" else "tower"
    return Membership(addresses.index(address), len(addresses), address, addresses[0], role)


def _from_slurm(environ: Mapping[str, str]) -> Membership:
    def number(name: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", value := environ.get(name, "")):
            raise InputError(f"Slurm's {name} should be a number, and is {value!r}")
        return int(value)

    port = _SLURM_PORTS[number("SLURM_JOB_ID") % len(_SLURM_PORTS)]
    rank, first = number("SLURM_PROCID"), _first_node(environ["SLURM_STEP_NODELIST"])
    address = f"{environ.get('SLURMD_NODENAME', '')}:{port + number('SLURM_LOCALID')}"
    chief = f"{first}:{port}"
    if split_address(address) != split_address(chief) and rank == 0:
        raise InputError(f"Slurm's task 0 must be on the first node, {first}: use -m block")
    if rank >= (size := number("SLURM_STEP_NUM_TASKS")):
        raise InputError(f"Slurm's SLURM_PROCID is {rank}, and there are only {size} tasks")
    return Membership(rank, size, address, chief)


def _first_node(nodes: str) -> str:
    """Return the first name in a Slurm node list: gpu03 for `gpu[03-05,09],fat1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]
