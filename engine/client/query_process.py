"""Putting questions to a saved model, in a process of its own."""

import asyncio
import contextlib
import os
import sys
import tempfile
from asyncio.subprocess import PIPE, Process

import msgspec

from gputui.engine.devices.environment import environment
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.queries import Answer, Query, Trial
from gputui.engine.runs import launch

_NICENESS = 10
_ONE_THREAD = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"), "1")


class Answerer:
    """A process that starts with the first question, on its devices, and stays for the next.

    One that is `modest` takes one core at a low priority.
    """

    def __init__(self, *, modest: bool = False) -> None:
        self._modest = modest
        self._process: Process | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._turn = asyncio.Lock()

    async def ask(self, query: Query | Trial) -> Answer:
        async with self._turn:
            try:
                answer = await self._exchange(query)
            except BaseException:  # cancelled, too: the next question would get this one's answer
                await self._end()
                raise
        if answer.error:
            raise (InputError if answer.refused else GputuiError)(answer.error)
        return answer

    async def aclose(self) -> None:
        await self._end()
        self._errors.close()

    async def _exchange(self, query: Query | Trial) -> Answer:
        if self._process is None or self._process.returncode is not None:
            variables = environment(query.devices) | (_ONE_THREAD if self._modest else {})
            self._process = await asyncio.create_subprocess_exec(
                *launch.python("gputui.engine.worker.query"),
                stdin=PIPE,
                stdout=PIPE,
                stderr=self._errors,
                env=variables,
                limit=sys.maxsize,
            )
            if self._modest:
                with contextlib.suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.write(msgspec.json.encode(query) + b"\n")
        try:
            return msgspec.json.decode(await process.stdout.readline(), type=Answer)
        except msgspec.DecodeError:
            self._errors.seek(0)
            last_words = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise GputuiError(f"the model's process ended with no answer: {last_words}") from None

    async def _end(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


async def ask(query: Query | Trial) -> Answer:
    async with contextlib.aclosing(Answerer()) as answerer:
        return await answerer.ask(query)
