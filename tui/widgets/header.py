"""The top of a run's screen: what the run is, how far it has got, and why it is not running."""

import time

from textual.content import Content

from gputui.engine.client import Status, View
from gputui.tui import formats
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.line_view import LineView, spread

BRAND = Content.styled("gputui  ", "bold $accent")

_LEAST_BAR = 8
_REASON_LINES = 3


class RunHeader(LineView):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._run_name = name
        self._view: View | None = None
        self._awaited = ""
        self._lost = ""

    def on_mount(self) -> None:
        self.set_interval(1, self.redraw)  # a phase's clock runs even if the worker is silent

    def show(self, view: View) -> None:
        self._view = view
        self.redraw()

    def show_awaited(self, doing: str) -> None:
        """Name the command that has no answer yet, or "" for none."""
        self._awaited = doing
        self.redraw()

    def show_lost(self, reason: str) -> None:
        """The run can no longer be read."""
        self._lost = reason
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        title = BRAND + safe_text(self._run_name, "bold")
        if self._lost:
            gone = Content.styled(f"{indicators.REJECTED} gone", "bold $bad")
            return [spread(title, gone, width), *_reason(self._lost, "$bad", width)]
        if self._view is None:
            return [title, Content()]
        status = self._view.status
        towers = f" × {len(status.devices)}" * bool(status.devices)
        for part in (status.model, status.mode and status.mode + towers):
            if part:
                title += Content.styled(" · ", "$muted") + safe_text(part)
        state = indicators.state(status).stylize("bold")
        if self._awaited:
            state = Content.styled(f"{self._awaited}…  ", "$muted") + state
        elif latest := _latest(self._view, width - (title + state).cell_length - 4):
            state = latest + "  " + state
        return [
            spread(title, state, width),
            _course(status, width),
            *_reason(status.reason, indicators.state_color(status), width),
        ]


def _latest(view: View, room: int) -> Content:
    """As much as fits of the latest figures."""
    status, history = view.status, view.history
    if status.task == "kmeans":
        choices = [{"step": f"{status.step:,}"}]
    else:
        loss = formats.loss(history.recent[-1].loss) if history.recent else ""
        name = "bleu" if status.task == "translation" else "accuracy"
        scores = (one.scores.get(name) for one in reversed(history.decisions))
        latest = next((formats.of_metric(name, x) for x in scores if x is not None), "")
        score = {formats.metric(name): latest}
        rate = "" if status.lr is None else formats.learning_rate(status.lr)
        facts = {"loss": loss, **score, "lr": rate}
        with_unit = facts | {"loss": loss and f"{loss} {formats.loss_unit(status.task)}".strip()}
        choices = [with_unit, facts, facts | {"lr": ""}, score]
    lines = map(indicators.labelled, choices)
    return next((line for line in lines if line.cell_length <= room), Content())


def _course(status: Status, width: int) -> Content:
    if status.state in ("queued", "starting"):
        return _phase(status, width)
    return _clustering(status, width) if status.task == "kmeans" else _progress(status, width)


def _clustering(status: Status, width: int) -> Content:
    """It has no known end, so its phase stands in for a bar."""
    facts = {
        "k": f"{status.k:,}" if status.k else "",
        "points": f"{status.n_points:,}" if status.n_points else "",
        "inertia": formats.significant(status.inertia),
    }
    doing = "" if status.phase == status.state else status.phase
    phase = safe_text(doing, "$accent" if status.state == "running" else "$muted")
    if doing and status.phase_done is not None:
        phase += f" {formats.share(status.phase_done):>4}"
    for lesser in ("points", "k"):
        if indicators.labelled(facts).cell_length + 2 + phase.cell_length > width:
            del facts[lesser]
    return spread(indicators.labelled(facts), phase, width)


def _progress(status: Status, width: int) -> Content:
    steps = formats.out_of(status.step, status.total_steps)
    if status.total_steps:  # at its final width, so that the bar holds still
        steps = steps.rjust(len(formats.out_of(status.total_steps, status.total_steps)))
    parts = {
        "epoch": formats.out_of(status.epoch, status.total_epochs) if status.epoch else "",
        "step": steps,
        "ETA": formats.duration(status.eta).rjust(6) if status.state == "running" else "",
    }
    for lesser in ("epoch", "ETA"):
        if indicators.labelled(parts).cell_length > width:
            del parts[lesser]
    color = "$accent" if status.state == "running" else indicators.state_color(status)
    return _with_bar(indicators.progress(status), color, indicators.labelled(parts), width)


def _phase(status: Status, width: int) -> Content:
    elapsed = formats.duration(time.time() - status.phase_since if status.phase_since else None)
    facts = safe_text(status.phase or status.state) + Content.styled(f"  {elapsed}", "$muted")
    return _with_bar(status.phase_done, "$accent", facts, width)


def _with_bar(share: float | None, color: str, facts: Content, width: int) -> Content:
    if share is None:
        return facts
    percent = f" {formats.share(share):>4}  "
    room = width - facts.cell_length - len(percent)
    return indicators.bar(share, room, color) + percent + facts if room >= _LEAST_BAR else facts


def _reason(text: str, color: str, width: int) -> list[Content]:
    """The log has the whole of a long one."""
    lines = safe_text(text, color, multiline=True).wrap(width) if text else []
    if len(lines) > _REASON_LINES:
        lines[_REASON_LINES - 1 :] = [lines[_REASON_LINES - 1].rstrip() + " …"]
    return lines
