"""Looks up the owner and command of a pid that NVML reports.

In a container NVML may give the host's pids, which here mean no process or, worse, another one.
"""

import contextlib
import os
from pathlib import Path

import psutil
from msgspec.structs import replace

from gputui.engine.devices.usage import Process

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
_CUDA_FILE = "/dev/nvidia-uvm"
WORKER_MODULE = "gputui.engine.worker"


def in_container() -> bool:
    """Whether this process may be in a pid namespace other than the host's."""
    try:
        return Path("/proc/self/ns/pid").stat().st_ino != _HOST_PID_NAMESPACE
    except OSError:
        return True


def uses_cuda(pid: int) -> bool:
    """Whether the process has CUDA's device file open. False if its files cannot be seen."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(link) == _CUDA_FILE:
                    return True
    return False


def descendants(pid: int) -> list[int]:
    """Returns the pids of a process's children, of their children, and so on."""
    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def identify(process: Process) -> Process:
    """Adds the owner and command to a card's process, if its pid can be trusted."""
    if not process.pid or (in_container() and not uses_cuda(process.pid)):
        return process
    try:
        return describe(psutil.Process(process.pid), process)
    except psutil.Error:  # it has ended, or /proc hides other users' processes
        return process


def owner(process: Process) -> int | None:
    """Returns the uid of a card's process, if its pid can be trusted and its owner seen."""
    if process.pid and identify(process).local:
        with contextlib.suppress(psutil.Error):
            return int(psutil.Process(process.pid).uids().real)
    return None


def is_of_a_worker(process: Process) -> bool:
    """Whether a local process is a run's worker, or descends from one."""
    with contextlib.suppress(psutil.Error):
        local = psutil.Process(process.pid)
        commands = (each.cmdline() for each in (local, *local.parents()))
        return any(word.startswith(WORKER_MODULE) for words in commands for word in words[:4])
    return False


def describe(local: psutil.Process, process: Process) -> Process:
    """Copies the owner, command and start time of a local process into `process`."""
    details = local.as_dict(["username", "name", "cmdline", "create_time"])
    return replace(
        process,
        local=True,
        user=details["username"],
        name=details["name"],
        command=" ".join(details["cmdline"] or ()) or details["name"],
        started=details["create_time"],
    )
