"""Joins a multi-host run from a host other than the chief."""

import asyncio
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from gputui.engine import files, tasks
from gputui.engine.client import run_request
from gputui.engine.client.code_check import prepare_new_run
from gputui.engine.client.placement import preview_devices
from gputui.engine.client.run_request import Paths
from gputui.engine.config import keys
from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
from gputui.engine.errors import GputuiError, InputError, wrap_os_errors
from gputui.engine.events import Ending
from gputui.engine.io.cache import OnProgress
from gputui.engine.multihost import agreement, membership, rendezvous
from gputui.engine.multihost.config import ClusterConfig
from gputui.engine.multihost.follower_args import FollowerArgs
from gputui.engine.multihost.messages import Shutdown
from gputui.engine.runs import launch


class Part:
    """This host's process in a multi-host run. It outlives its starter, and ends with the run.

    `chief` is the chief's address, and `log` is the file that has this process's output.
    """

    def __init__(self, process: "subprocess.Popen[bytes]", chief: str, log: Path) -> None:
        self._process = process
        self.chief = chief
        self.log = log

    def stop(self) -> None:
        """Ask the chief to stop the whole run, with a checkpoint."""
        self._process.terminate()

    async def wait(self) -> tuple[Ending, str]:
        """Wait for the run to end, and return its final state and the reason.

        Raises InputError if the chief refused the hosts, and GputuiError if this host's process
        died.
        """
        while self._process.poll() is None:
            await asyncio.sleep(0.05)
        # TensorFlow's threads may have logged more after the shutdown message.
        lines = re.findall(rb'^\{"type":"Farewell".*\}$', self.log.read_bytes(), re.MULTILINE)
        if not lines:
            raise GputuiError(f"this host's process died without a word: see {self.log}")
        shutdown = msgspec.json.decode(lines[-1], type=Shutdown)
        if shutdown.state == "refused":
            raise InputError(shutdown.reason)
        return "stopped" if shutdown.state == "restarting" else shutdown.state, shutdown.reason


def is_chief() -> bool:
    """Whether `TF_CONFIG` or Slurm makes this process the chief, which owns the run."""
    return membership.find(os.environ).rank == 0


async def join(
    corpus: Paths = (),
    *,
    base: str | Path | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
    **data: Paths,
) -> Part:
    """Join the run that the chief starts, resumes or forks with `Request(cluster=True)`.

    The arguments are as for `train`. The chief refuses to start if any that are given lead to other
    data, code or settings than its own. Returns this host's process. Raises InputError on bad
    input, for a queued request, and on the chief itself.
    """
    member, request = membership.find(os.environ), replace(devices or Request(), cluster=True)
    if member.rank == 0 or request.queue:
        raise InputError(
            membership.NO_QUEUE if request.queue else "the chief starts the run itself"
        )
    # Only the chief may know the run's task, but all that can span hosts compute alike.
    spanning = next(task for task in tasks.every() if "multihost" in task.traits.features)
    request = replace(request, library=spanning.gpu_library)
    arguments = {"data.train": corpus} | {f"data.{name}": paths for name, paths in data.items()}
    if base is not None:
        settings = {**(settings or {}), "model.base": base}
    values = keys.check(settings or {})
    expectations = agreement.of_values(values)
    if member.role == "tower" and (config or any(arguments.values())):
        requested = run_request.for_command(
            "train", await run_request.read_settings(config, settings, arguments)
        )
        towers = await asyncio.to_thread(preview_devices, request)
        spec, _ = await prepare_new_run(requested, towers, on_progress)
        expectations, values = agreement.of_spec(spec), requested.values

    with wrap_os_errors("cannot join the run"):
        towers, claim = (
            claims.reserve(request) if member.role == "tower" else ([], claims.DeviceClaim())
        )
        wait = values.get("cluster.wait", ClusterConfig().wait)
        args = FollowerArgs(rendezvous.hello(member, towers, expectations), wait)
        log = files.home() / "hosts" / f"{member.address}.log"
        files.make_private_folder(log.parent)
        with claim:
            return Part(launch.spawn_follower(args, claim, log), member.chief, log)
