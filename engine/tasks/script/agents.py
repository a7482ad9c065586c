"""Accepts the script's agents, and gathers what they report about its training."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec

from gputui.engine.events import Notice
from gputui.engine.tasks.script import messages
from gputui.engine.tasks.script.messages import Control, Description, Hello, Report
from gputui.engine.tasks.script.ranks import Listener, Rank, RankGroup
from gputui.engine.tasks.script.steps import ScriptStep, StepMerger
from gputui.engine.text import printable

_NO_AGENT = "no optimiser step of PyTorch or Keras has been seen in this script"
_NOT_OFFERED: dict[Control, str] = {
    "pause": "",
    "learning_rate": "gputui cannot reach this script's optimiser",
    "rollback": "gputui cannot reach this script's weights",
    "resume": "the script has no checkpoints that gputui knows of",
}


class GroupFormed(NamedTuple):
    """Says that new ranks have begun to train, counting on from `step`."""

    step: int


class RankReport(NamedTuple):
    """A report that is for the job to handle, and the rank that sent it."""

    rank: int
    report: Report


class Agents:
    """The script as it is seen from inside.

    One group of ranks is watched at a time. A command that trains several models one after
    another, or a launcher that restarts its ranks, forms a new group each time.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listener = Listener(folder)
        self._merger = StepMerger()
        self._failure = ""
        self._dismissed_any = False
        self.group: RankGroup | None = None
        self.description = Description()
        self.ever_connected = False

    def descriptors(self, *, urgent: bool) -> list[int]:
        """Return the pipes to wake for. Ranks' reports can wait a moment, unless `urgent`."""
        ranks = self.group.ranks.values() if self.group and urgent else []
        return [self._listener.descriptor, *(rank.descriptor for rank in ranks)]

    def obstacle(self, control: Control) -> str:
        """Return why a control does not work now, or an empty string if it does."""
        if not self.group:
            ended = "the script has finished its optimiser steps"
            return self._failure or (ended if self.ever_connected else _NO_AGENT)
        described = self.description.controls.get(control, _NOT_OFFERED[control])
        return described or self._failure or self.group.unsteerable

    def obstacles(self) -> dict[str, str]:
        return {control: self.obstacle(control) for control in get_args(Control)}

    def receive(self, step: int) -> Iterator[GroupFormed | ScriptStep | RankReport | Notice]:
        """Yield what has happened. A new group counts on from `step`, unless it knows better."""
        if self.group:
            yield from self._receive_reports(self.group)
        for hello in self._listener.receive():
            if self.group:  # its ranks may have gone since they were read
                yield from self._receive_reports(self.group)
            with contextlib.suppress(OSError):  # the process has gone already
                yield from self._admit(hello, step)

    def _admit(self, hello: Hello, step: int) -> Iterator[GroupFormed | Notice]:
        rank = Rank(self._folder, hello)
        if hello.rank < 0:
            rank.send(messages.Dismiss())
            rank.close()
            self._failure = "an error has switched gputui's agent off"
            yield Notice(
                text=f"{self._failure}, and the script goes on: {printable(hello.failure)}"
            )
            return
        if not self.group:
            # A later training of the same command starts at its own step 0, and adds to the curve.
            if hello.step is not None and (hello.step or not self.ever_connected):
                step = hello.step
            self.group, self._merger = RankGroup(hello, step), StepMerger()
            self.description, self.ever_connected, self._failure = Description(), True, ""
            yield GroupFormed(step)
        if self.group.has_place_for(hello):
            self.group.add(rank)
            return
        rank.send(messages.Dismiss())
        rank.close()
        if not self._dismissed_any:
            self._dismissed_any = True
            yield Notice(text=f"process {hello.pid} trains too, and is neither charted nor steered")

    def _receive_reports(self, group: RankGroup) -> Iterator[ScriptStep | RankReport | Notice]:
        others: list[RankReport | Notice] = []
        for rank in list(group.ranks.values()):
            gone = rank.is_gone  # asked first, so that its last reports are not missed
            for report in rank.receive():
                match report:
                    case messages.RankStep():
                        self._merger.add(rank.number, report)
                    case Description():
                        self._describe(report)
                    case messages.Failure():
                        self._failure = "an error has switched gputui's agent off"
                        text = f"{self._failure}, and the script goes on: {printable(report.text)}"
                        others.append(Notice(text=text))
                    case messages.AgentNotice() if rank.number == min(group.ranks):
                        others.append(Notice(text=printable(report.text)))
                    case messages.FiguresReport() | messages.Saved() | messages.Copied():
                        others.append(RankReport(rank.number, report))
            if gone:
                group.remove(rank)
        group.check_gathering()
        yield from self._merger.take_complete(group.ranks)
        yield from others
        if not group.ranks:
            self.group = None

    def _describe(self, update: Description) -> None:
        facts = {name: v for name, v in msgspec.structs.asdict(update).items() if v is not None}
        facts["controls"] = self.description.controls | update.controls
        self.description = msgspec.structs.replace(self.description, **facts)
