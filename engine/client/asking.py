"""Putting a question to a saved model, in a process of its own."""

import asyncio
import contextlib
from asyncio.subprocess import PIPE

import msgspec

from gputui.engine.devices.environment import environment
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.queries import Answer, Query, Trial
from gputui.engine.runs import launch


async def ask(query: Query | Trial) -> Answer:
    process = await asyncio.create_subprocess_exec(
        *launch.python("gputui.engine.worker.query"),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=environment(query.devices),
    )
    try:
        output, errors = await process.communicate(msgspec.json.encode(query))
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    try:
        answer = msgspec.json.decode(output.rstrip().rpartition(b"\n")[2], type=Answer)
    except msgspec.DecodeError:
        last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise GputuiError(f"the model's process ended with no answer: {last_words}") from None
    if answer.error:
        raise (InputError if answer.refused else GputuiError)(answer.error)
    return answer
