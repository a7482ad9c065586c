"""The worker's end of the agents' pipes: which ranks there are, and how far they may go."""

import contextlib
import os
import select
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gputui.engine.tasks.script import messages
from gputui.engine.tasks.script.agent import channel
from gputui.engine.tasks.script.messages import Action, AgentNotice, Allow, Hello, Report

_GATHER_SECONDS = 120.0
"""How long the first rank waits for the others, which may have no agent."""

# Not strict, because a number that is not finite arrives as text.
_reports: msgspec.json.Decoder[Report] = msgspec.json.Decoder(Report, strict=False)


class _LineReader:
    """Reads whole lines from a named pipe, and never blocks."""

    def __init__(self, path: str, flags: int = os.O_RDONLY) -> None:
        self.descriptor = os.open(path, flags | os.O_NONBLOCK)
        self._unfinished = b""

    def read(self) -> list[bytes]:
        try:
            chunk = os.read(self.descriptor, 2**20)
        except BlockingIOError:
            return []
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        return lines


class Rank:
    """One connected process of the script."""

    def __init__(self, folder: Path, hello: Hello) -> None:
        reports, commands = channel.pipe_paths(str(folder), hello.pid)
        self.number = hello.rank
        self.pid = hello.pid
        self.step = 0
        """The last step that it has finished."""
        self.waiting_at: int | None = None
        self.stopped = False
        self._commands = os.open(commands, os.O_WRONLY | os.O_NONBLOCK)
        self._reports = _LineReader(reports)

    @property
    def descriptor(self) -> int:
        return self._reports.descriptor

    @property
    def is_gone(self) -> bool:
        """Whether its process has ended, or its agent has closed the pipes."""
        poll = select.poll()
        poll.register(self._commands, select.POLLERR)
        return bool(poll.poll(0))

    def send(self, message: msgspec.Struct) -> None:
        # A pipe is full only if its rank has not reached a step for thousands of messages.
        with contextlib.suppress(BrokenPipeError, BlockingIOError):
            os.write(self._commands, msgspec.json.encode(message) + b"\n")

    def receive(self) -> Iterator[Report]:
        for line in self._reports.read():
            try:
                report = _reports.decode(line)
            except msgspec.DecodeError as error:
                report = AgentNotice(text=f"a report from the script was not understood: {error}")
            match report:
                case messages.RankStep() | messages.Reached():
                    self.step = max(self.step, report.step)
                case messages.Waiting():
                    self.waiting_at = report.step
                case messages.Stopped():
                    self.stopped = True
            yield report

    def close(self) -> None:
        os.close(self._commands)
        os.close(self._reports.descriptor)


class RankGroup:
    """The ranks that train one model together, and the limit on their steps.

    With several ranks the limit only ever rises, so that an action scheduled at the limit reaches
    each of them before it gets there.
    """

    def __init__(self, first: Hello, step: int) -> None:
        self.size = first.ranks
        self.first_step = step
        self.ranks: dict[int, Rank] = {}
        self.limit: int | None = step
        self.unsteerable = ""
        """Why the ranks cannot be made to act together, if they cannot."""
        self.pids: list[int | None] = [None] * self.size
        """The process of each rank that has joined."""
        self.restores = 0
        """How many restores have been scheduled."""
        self.restore_step = -1
        """The step whose result the last of them replaces."""
        self._deadline = time.monotonic() + _GATHER_SECONDS
        if first.local_ranks < first.ranks:
            self.release("some of its ranks are on other hosts")

    @property
    def step(self) -> int:
        """The last step that any rank has finished."""
        return max((rank.step for rank in self.ranks.values()), default=self.first_step)

    @property
    def is_steerable(self) -> bool:
        return not self.unsteerable and len(self.ranks) == self.size

    @property
    def is_held(self) -> bool:
        """Whether every rank is waiting at the limit."""
        limit = self.limit
        return limit is not None and all(
            rank.waiting_at == rank.step >= limit for rank in self.ranks.values()
        )

    def has_place_for(self, hello: Hello) -> bool:
        return hello.ranks == self.size > hello.rank and self.pids[hello.rank] is None

    def add(self, rank: Rank) -> None:
        self.ranks[rank.number] = rank
        self.pids[rank.number] = rank.pid
        rank.step = self.first_step
        rank.send(messages.Welcome(step=self.first_step))
        if self.unsteerable:
            rank.send(Allow(step=None))

    def remove(self, rank: Rank) -> None:
        del self.ranks[rank.number]
        rank.close()
        self.release(f"rank {rank.number} is no longer connected")

    def check_gathering(self) -> None:
        """Let the ranks go on unsteered, if some of them have not connected in time."""
        joined = self.size - self.pids.count(None)
        if joined < self.size and time.monotonic() > self._deadline:
            self.release(f"only {joined} of its {self.size} ranks could be reached")

    def allow(self, step: int | None) -> None:
        """Let the ranks finish up to `step`. Only a single rank can be without a limit."""
        if not self.is_steerable:
            return
        if self.size > 1:
            assert step is not None and self.limit is not None
            step = max(step, self.limit)
        if step != self.limit:
            self.limit = step
            self._broadcast(Allow(step=step))

    def schedule(self, action: Action) -> int:
        """Have every rank act at the first step that none can have passed. Returns that step."""
        at = self.step if self.limit is None else self.limit
        self._broadcast(msgspec.structs.replace(action, at=at))
        if isinstance(action, messages.Restore):
            self.restores, self.restore_step = self.restores + 1, at + 1
        return at

    def release(self, reason: str) -> None:
        """Give up steering, and let the ranks run freely."""
        if not self.unsteerable:
            self.unsteerable, self.limit = reason, None
            self._broadcast(Allow(step=None))

    def dismiss(self) -> None:
        """Let the ranks run freely as the script is ended. One that has saved for it exits."""
        self.release("the script is being stopped")
        for rank in self.ranks.values():
            if rank.stopped:
                rank.send(messages.Dismiss())

    def _broadcast(self, message: msgspec.Struct) -> None:
        for rank in self.ranks.values():
            rank.send(message)


class Listener:
    """The pipe on which agents announce themselves."""

    def __init__(self, folder: Path) -> None:
        path = str(folder / channel.HELLO)
        os.mkfifo(path, 0o600)
        # Held open for writing too, or it would read as closed between two agents.
        self._pipe = _LineReader(path, os.O_RDWR)
        self.descriptor = self._pipe.descriptor

    def receive(self) -> Iterator[Hello]:
        for line in self._pipe.read():
            with contextlib.suppress(msgspec.DecodeError):
                yield msgspec.json.decode(line, type=Hello)
