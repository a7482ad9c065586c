"""Puts questions to a saved model, which runs in a separate process."""

import asyncio
import contextlib
import os
import sys
import tempfile
from asyncio.subprocess import PIPE, Process

import msgspec

from gputui.engine.devices.environment import environment
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.queries import STOP_LINE, Answer, AnyQuery, OnText
from gputui.engine.runs import launch

_NICENESS = 10
_ONE_THREAD = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"), "1")


class QueryProcess:
    """A process that starts on the devices of its first query, and stays up for later ones.

    With `low_priority`, it uses one CPU core and yields to other work.
    """

    def __init__(self, *, low_priority: bool = False) -> None:
        self._low_priority = low_priority
        self._process: Process | None = None
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = asyncio.Lock()
        self._stop_wanted = False

    def stop_writing(self) -> None:
        """End any answer that is under way at its next piece of text. The model stays loaded."""
        self._stop_wanted = self._lock.locked()

    async def ask(self, query: AnyQuery, on_text: OnText | None = None) -> Answer:
        """Return the answer. Raises InputError for a refused query, and otherwise GputuiError."""
        async with self._lock:
            try:
                answer = await self._exchange(query, on_text)
            except BaseException:  # even on cancellation, or the next query would get this answer
                await self._kill()
                raise
            finally:
                self._stop_wanted = False
        if answer.error:
            raise (InputError if answer.refused else GputuiError)(answer.error)
        return answer

    async def aclose(self) -> None:
        await self._kill()
        self._stderr.close()

    async def _exchange(self, query: AnyQuery, on_text: OnText | None) -> Answer:
        if self._process is None or self._process.returncode is not None:
            variables = environment(query.devices) | (_ONE_THREAD if self._low_priority else {})
            self._process = await asyncio.create_subprocess_exec(
                *launch.python("gputui.engine.worker.query"),
                stdin=PIPE,
                stdout=PIPE,
                stderr=self._stderr,
                env=variables,
                limit=sys.maxsize,
                start_new_session=True,  # by which it knows the processes that a model starts
            )
            if self._low_priority:
                with contextlib.suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.write(msgspec.json.encode(query) + b"\n")
        while isinstance(message := self._decode(await process.stdout.readline()), bytes):
            if on_text and message:
                on_text(message)
            if self._stop_wanted:
                self._stop_wanted = False
                process.stdin.write(STOP_LINE)
        return message

    def _decode(self, line: bytes) -> bytes | Answer:
        try:
            message: bytes | Answer = msgspec.json.decode(line, type=bytes | Answer)
            return message
        except msgspec.DecodeError:
            self._stderr.seek(0)
            last_line = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise GputuiError(f"the model's process ended with no answer: {last_line}") from None

    async def _kill(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


async def ask(query: AnyQuery, on_text: OnText | None = None) -> Answer:
    """Answer one query in a process of its own."""
    async with contextlib.aclosing(QueryProcess()) as process:
        return await process.ask(query, on_text)
