"""Running one of `gputui doctor`'s probes, in a process that may hang or die at any stage."""

import asyncio
import contextlib
import signal
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping
from typing import IO

import msgspec

from gputui.engine.devices.environment import environment
from gputui.engine.doctor.checks import Check, Failed, Passed, Probe, Stage, Word, labels
from gputui.engine.runs import launch

_DYING_SECONDS = 5.0
_decoder: msgspec.json.Decoder[Word] = msgspec.json.Decoder(Word)


async def run(
    probe: Probe, timeout: float, variables: Mapping[str, str] | None = None
) -> list[Check]:
    """What passed, and then the first thing that did not. Each stage has `timeout` seconds."""
    stage = Stage(probe.kind, "starting Python", "install gputui again, in a new environment")
    found, devices = [], labels(probe.devices)
    with tempfile.TemporaryFile() as errors:
        process = await asyncio.create_subprocess_exec(
            *launch.python("gputui.engine.doctor.probe"),
            msgspec.json.encode(probe),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=errors,
            env=environment(probe.devices) | dict(variables or {}),
        )
        try:
            while isinstance(word := await _hear(process, errors, timeout), Stage | Passed):
                if isinstance(word, Stage):
                    stage = word
                else:
                    found.append(Check(stage.check, "ok", word.text, devices=devices))
        finally:
            await _end(process)
    if word:
        text = f"{stage.what}: {word.cause}"
        found.append(Check(stage.check, "failed", text, stage.fix, devices))
    return found


async def _hear(process: Process, errors: IO[bytes], timeout: float) -> Word | None:
    """None once it has ended well."""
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
    errors.seek(0)
    last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
    how = f"exit code {code}" if code > 0 else signal.strsignal(-code)
    return Failed(f"the process died ({how}): {last_words}".removesuffix(": "))


async def _end(process: Process) -> None:
    """One that is stuck inside the driver may not die, and must not take the doctor with it."""
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _DYING_SECONDS)
