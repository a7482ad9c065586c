"""Who is behind a pid that NVML reports.

In a container NVML may give the host's pids, which name nothing here or, worse, something else.
"""

import contextlib
import os
from pathlib import Path

import psutil
from msgspec.structs import replace

from gputui.engine.devices.usage import Process

_HOSTS_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
_CUDA_FILE = "/dev/nvidia-uvm"


def contained() -> bool:
    """This process's pids may not be the host's."""
    try:
        return Path("/proc/self/ns/pid").stat().st_ino != _HOSTS_NAMESPACE
    except OSError:
        return True


def uses_cuda(pid: int) -> bool:
    """As far as its open files can be seen."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(link) == _CUDA_FILE:
                    return True
    return False


def identify(process: Process) -> Process:
    """A process on a card, with its owner and command where its pid can be trusted."""
    if not process.pid or (contained() and not uses_cuda(process.pid)):
        return process
    try:
        return describe(psutil.Process(process.pid), process)
    except psutil.Error:  # it has ended, or /proc hides other users' processes
        return process


def describe(found: psutil.Process, process: Process) -> Process:
    facts = found.as_dict(["username", "name", "cmdline", "create_time"])
    return replace(
        process,
        local=True,
        user=facts["username"],
        name=facts["name"],
        command=" ".join(facts["cmdline"] or ()) or facts["name"],
        started=facts["create_time"],
    )
