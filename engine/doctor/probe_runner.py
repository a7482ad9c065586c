"""Runs a probe in a child process, which may hang or crash at any stage."""

import asyncio
import contextlib
import signal
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping
from typing import IO

import msgspec

from gputui.engine.devices.environment import environment
from gputui.engine.doctor.checks import (
    REINSTALL_FIX,
    Check,
    Failed,
    Passed,
    Probe,
    ProbeMessage,
    Stage,
    labels,
)
from gputui.engine.runs import launch

_EXIT_SECONDS = 5.0
_decoder: msgspec.json.Decoder[ProbeMessage] = msgspec.json.Decoder(ProbeMessage)


async def run(
    probe: Probe, timeout: float, variables: Mapping[str, str] | None = None
) -> list[Check]:
    """Returns the checks that passed, then the first failure. Each stage has `timeout` seconds."""
    stage = Stage(probe.kind, "starting Python", REINSTALL_FIX)
    checks, devices = [], labels(probe.devices)
    with tempfile.TemporaryFile() as stderr:
        process = await asyncio.create_subprocess_exec(
            *launch.python("gputui.engine.doctor.probe"),
            msgspec.json.encode(probe),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=stderr,
            env=environment(probe.devices) | dict(variables or {}),
        )
        try:
            while isinstance(
                message := await _read_message(process, stderr, timeout), Stage | Passed
            ):
                if isinstance(message, Stage):
                    stage = message
                else:
                    checks.append(Check(stage.check, "ok", message.text, devices=devices))
        finally:
            await _kill(process)
    if message:
        text = f"{stage.what}: {message.cause}"
        checks.append(Check(stage.check, "failed", text, stage.fix, devices))
    return checks


async def _read_message(process: Process, stderr: IO[bytes], timeout: float) -> ProbeMessage | None:
    """Returns the next message, `Failed` on a hang or crash, or None after a clean exit."""
    assert process.stdout
    try:
        async with asyncio.timeout(timeout):
            if (line := await process.stdout.readline()).endswith(b"\n"):
                return _decoder.decode(line)
            code = await process.wait()
    except TimeoutError:
        return Failed(f"no answer in {timeout:g} s (if the machine is only slow, raise --timeout)")
    if code == 0:
        return None
    stderr.seek(0)
    last_line = stderr.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
    how = f"exit code {code}" if code > 0 else signal.strsignal(-code)
    return Failed(f"the process died ({how}): {last_line}".removesuffix(": "))


async def _kill(process: Process) -> None:
    """Kills the process, but waits only briefly: one that is stuck in the driver may never exit."""
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
