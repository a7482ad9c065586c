"""The log panel, which lists what happened to a run, apart from what other panels show."""

import time
from functools import partial
from typing import assert_never

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Command, Decision, Ended, Notice, Started
from gputui.tui import formats
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import ACCEPTED, REJECTED
from gputui.tui.widgets.line_view import hanging_indent
from gputui.tui.widgets.panel import LineCache, Panel

LogEvent = Started | Decision | Command | Notice | Ended


class RunLog(Panel):
    """Shows a run's starts, commands, notices and endings, with their times.

    It has the decisions too where the screen is too narrow for the ledger.
    """

    BORDER_TITLE = "log"
    EMPTY_TEXT = "nothing yet"
    FOLLOW_END = True

    def __init__(self) -> None:
        super().__init__()
        self._line_cache = LineCache[LogEvent]()

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        entry = partial(_entry, width=width, headline=self.traits.headline_metric)
        has_ledger = not self.screen.has_class("-narrow")
        events = (e for e in view.history.log if not (has_ledger and isinstance(e, Decision)))
        return self._line_cache.lines(events, width, entry)


def _entry(event: LogEvent, width: int, headline: str | None) -> list[Content]:
    clock = Content.styled(time.strftime("%H:%M:%S  ", time.localtime(event.time)), "$muted")
    return hanging_indent(clock, safe_text(*_sentence(event, headline), multiline=True), width)


def _validation(decision: Decision, headline: str | None) -> str:
    """Format the validation loss, with the gate's metric if that is a score, else the headline."""
    text = f"valid {formats.loss(decision.valid_loss)}"
    name = headline if decision.metric == "loss" else decision.metric
    if name and (score := decision.scores.get(name)) is not None:
        text += f", {formats.metric_title(name)} {formats.metric_value(name, score)}"
    return text


def _sentence(event: LogEvent, headline: str | None) -> tuple[str, str]:
    """Return the text for an event, and its style."""
    match event:
        case Started():
            verb = f"resumed at step {event.step:,}" if event.step else "started"
            return (f"{verb} on {', '.join(event.devices)}" if event.devices else verb), ""
        case Decision(by_guard=True):
            return f"guard: {event.reason}", "$bad"
        case Decision(accepted=True, inertia=float()):
            inertia = formats.significant(event.inertia)
            return f"{ACCEPTED} round {event.round}, inertia {inertia}", ""
        # K-means normally ends this way, so it is not red.
        case Decision(accepted=False, inertia=float()):
            return f"{REJECTED} round {event.round}, {event.reason}", "$muted"
        case Decision(accepted=True, train_loss=None):  # the weights were scored, not trained
            return f"{event.reason}, {_validation(event, headline)}", ""
        case Decision(accepted=True):
            return f"{ACCEPTED} round {event.round}, {_validation(event, headline)}", ""
        case Decision():
            return f"{REJECTED} round {event.round}, {event.reason}", "$bad"
        case Command(ok=True):
            return f"step {event.step:,}: {event.reason}", "$accent"
        case Command():
            return f"refused: {event.reason}", "$bad"
        case Notice():
            return event.text, "$warning"
        case Ended():
            style = "$bad" if event.state == "failed" else "bold"
            return f"{event.state}: {event.reason}", style
        case _:
            assert_never(event)
