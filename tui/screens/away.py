"""While you were away: a few lines in passing on attaching, and all of it on request."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.screen import Screen

from gputui.engine.client import Run, View
from gputui.engine.runs.away_summary import AwaySummary, Drop
from gputui.engine.runs.milestones import Visit
from gputui.engine.text import format_bytes
from gputui.tui import formats, keys, last_seen
from gputui.tui.charts.charted_run import FLAGS
from gputui.tui.screens.dialog import Dialog
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import ACCEPTED
from gputui.tui.widgets.wrapped_text import Paragraph, WrappedText

_FRESH_SECONDS = 60
"""Whoever first attaches to a run this young has not been away."""
_NOTE_SECONDS = 12
_REMEMBER_SECONDS = 15
_MOST_LINES = 500


@dataclass(frozen=True)
class _News:
    absence: AwaySummary
    seconds: float
    first: bool
    """The run had never been watched."""

    @classmethod
    def of(cls, run: Run, view: View) -> "_News":
        last = last_seen.recall(run.folder, view)
        absence = AwaySummary.since(view.history, last.seq if last else 0)
        return cls(absence, time.time() - (last.time if last else view.status.created), not last)

    @property
    def title(self) -> str:
        return f"While you were away ({formats.duration(self.seconds)})"


_greeted: WeakKeyDictionary[Run, _News] = WeakKeyDictionary()


async def greet(screen: Screen[Any], run: Run, view: View) -> None:
    """Call it with the first view that has the whole history. It takes no key and no focus."""
    news = _greeted[run] = _News.of(run, view)
    if news.absence and not (news.first and news.seconds < _FRESH_SECONDS):
        lines = list(_summary(news.absence))
        if key := next((k for k in keys.at_hand(screen) if "away" in k.action), None):
            lines.append(f"{keys.names(key)[0]} shows more")
        text = safe_text("\n".join(lines), multiline=True).plain
        screen.app.notify(text, title=news.title, timeout=_NOTE_SECONDS, markup=False)
    last_seen.remember(run.folder, view)
    # A connection that drops says no farewell. The view's history is kept up to date in place.
    screen.set_interval(_REMEMBER_SECONDS, lambda: last_seen.remember(run.folder, view))


def farewell(run: Run, view: View) -> None:
    if run in _greeted:
        last_seen.remember(run.folder, view)


class AwayDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [keys.CLOSE]

    def __init__(self, run: Run, view: View) -> None:
        super().__init__()
        self._news = _greeted.get(run) or _News.of(run, view)

    def compose(self) -> ComposeResult:
        absence = self._news.absence
        told = [Paragraph(safe_text(line)) for line in _summary(absence)]
        if entries := sorted(_entries(absence), key=lambda entry: entry[0])[-_MOST_LINES:]:
            margin = len(f"{entries[-1][0]:,}")
            told += [
                Paragraph(Content()),
                Paragraph(Content.styled("step".rjust(margin), "$muted")),
            ]
            for step, symbol, style, text in entries:
                lead = Content.assemble(
                    (f"{step:>{max(margin, 4)},}  ", "$muted"), (symbol, style), " "
                )
                told.append(Paragraph(safe_text(text), lead))
        prose = WrappedText(told if absence else [Paragraph(Content("Nothing of note happened."))])
        frame = self.frame(self._news.title, prose, offered=(keys.CLOSE,))
        frame.styles.width = 78
        yield frame


def _summary(absence: AwaySummary) -> Iterator[str]:
    accepted = sum(one.accepted for one in absence.decisions)
    counts = Counter[str](one.kind for one in absence.milestones)
    if absence.steps[1] > absence.steps[0]:
        yield f"steps {absence.steps[0]:,} to {absence.steps[1]:,}"
    if absence.decisions:
        rejected = len(absence.decisions) - accepted
        best = formats.loss(absence.decisions[-1].best_loss)
        rounds = f"{_counted(accepted, 'round')} accepted, {rejected or 'none'} rejected"
        yield f"{rounds}; best loss {best}"
    nouns = (("rate change", "rate"), ("restart", "restart"), ("change of towers", "resize"))
    if told := [_counted(counts[kind], noun) for noun, kind in nouns if counts[kind]]:
        yield ", ".join(told)
    if absence.drops:
        # One that still lasts matters most.
        worst = min(
            absence.drops, key=lambda drop: (drop.until is not None, drop.rate / drop.usual)
        )
        more = len(absence.drops) - 1
        yield _fall(worst, f" at step {worst.step:,}") + f"; {_counted(more, 'other drop')}" * bool(
            more
        )
    if absence.ended:
        yield f"{absence.ended.state}: {absence.ended.reason}"


def _entries(absence: AwaySummary) -> Iterator[tuple[int, str, str, str]]:
    """Each has its step, a symbol, that symbol's style, and words."""
    for one in absence.decisions:
        if one.accepted:
            valid = formats.loss(one.valid_loss)
            yield one.step, ACCEPTED, "$good", f"round {one.round} accepted, valid {valid}"
    for passed in absence.milestones:
        yield passed.step, *FLAGS[passed.kind][:2], passed.text
    for drop in absence.drops:
        pace = (
            f", from {formats.throughput(drop.usual)} to {formats.throughput(drop.rate)} a second"
        )
        yield drop.step, "↓", "bold $warning", _fall(drop, pace)


def _fall(drop: Drop, detail: str) -> str:
    text = f"throughput fell {formats.share(1 - drop.rate / drop.usual)}{detail}"
    text += ", and is still down" if drop.until is None else f", until step {drop.until:,}"
    came = " and ".join(map(_visitor, drop.visits[:3]))
    return f"{text}: {came}" if came else text


def _visitor(visit: Visit) -> str:
    process = visit.process
    facts = [f"pid {process.pid}", *([format_bytes(process.memory)] if process.memory else [])]
    whose = f"{process.user}'s " if process.user else ""
    return f"{whose}{process.name or 'process'} ({', '.join(facts)}) appeared on {visit.device}"


def _counted(count: int, noun: str) -> str:
    first, *rest = noun.partition(" of ")
    return f"{count:,} {first}{'s' * (count != 1)}{''.join(rest)}"
