"""The header of a run's screen: what the run is, its progress, and why it is not running."""

import time

from textual.content import Content

from gputui.engine.client import Status, View
from gputui.tui import formats, queue_text
from gputui.tui.run_traits import traits_of
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.line_view import LineView, spread

BRAND = Content.styled("gputui  ", "bold $accent")

_MIN_BAR_WIDTH = 8
_MIN_WIDTH_FOR_SIZE, _MIN_WIDTH_FOR_WORDS = 70, 100
_MAX_REASON_LINES = 3
_PACE_WIDTH = 13
"""The pace is padded to this width, so that the bar beside it holds still."""


class RunHeader(LineView):
    """Shows a run's name, state, latest values and progress."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._run_name = name
        self._view: View | None = None
        self._pending = ""
        self._read_error = ""

    def on_mount(self) -> None:
        self.set_interval(1, self.redraw)  # a phase's timer must tick even if the worker is silent

    def show(self, view: View) -> None:
        self._view = view
        self.redraw()

    def show_pending(self, progress_text: str) -> None:
        """Name the command that is waiting for a reply, or pass "" for none."""
        self._pending = progress_text
        self.redraw()

    def show_unreadable(self, reason: str) -> None:
        """Say that the run can no longer be read, and why."""
        self._read_error = reason
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        title = BRAND + safe_text(self._run_name, "bold")
        if self._read_error:
            gone = Content.styled(f"{indicators.REJECTED} gone", "bold $bad")
            return [spread(title, gone, width), *_reason(self._read_error, "$bad", width)]
        if self._view is None:
            return [title, Content()]
        status = self._view.status
        terms = queue_text.run_terms(status)
        for part in (status.model, _mode(self._view), *terms):
            if part:
                title += Content.styled(" · ", "$muted") + safe_text(part)
        state = indicators.state(status).stylize("bold")
        if self._pending:
            state = Content.styled(f"{self._pending}…  ", "$muted") + state
        elif latest := _latest_values(self._view, width - (title + state).cell_length - 4):
            state = latest + "  " + state
        return [
            spread(title, state, width),
            (size := _size(status, width)) + _progress_line(self._view, width - size.cell_length),
            *_reason(status.reason, indicators.state_color(status), width),
            *_reason(status.over_memory if status.live else "", "$warning", width),
        ]


def _mode(view: View) -> str:
    """Say how the run trains, and on how many towers. A program is known by its framework."""
    status, recent = view.status, view.history.recent
    if traits_of(status).towers_are_ranks:
        ranks = len(recent[-1].towers) if recent else 0
        return (status.framework or status.mode) + (f" × {ranks}" if ranks > 1 else "")
    towers = queue_text.tower_range(status) or len(status.devices)
    return status.mode and status.mode + (f" × {towers}" if towers else "")


def _size(status: Status, width: int) -> Content:
    """Give the parameter count, which goes under the model's name, if the run has recorded it."""
    if status.parameters is None or width < _MIN_WIDTH_FOR_SIZE:
        return Content()
    total, trained = map(formats.throughput, (status.parameters, status.trained_parameters))
    if status.trained_parameters is None:
        return Content.assemble(total, (" params  ", "$muted"))
    if width < _MIN_WIDTH_FOR_WORDS:
        return Content.assemble(f"{trained}/{total}", (" params  ", "$muted"))
    return Content.assemble(trained, (" of ", "$muted"), total, (" params trained  ", "$muted"))


def _latest_values(view: View, room: int) -> Content:
    """Format as many of the latest values as fit in `room` cells."""
    status, history = view.status, view.history
    traits = traits_of(status)
    if "clusters" in traits.features:  # the inertia is on the next line, and the step is not
        choices = [{"step": f"{status.step:,}"}]
    else:
        loss = formats.task_loss(traits, history.recent[-1].loss) if history.recent else ""
        if traits.towers_are_ranks and not any(step.loss is not None for step in history.recent):
            loss = ""  # the program may have none
        name = traits.headline_metric or "accuracy"
        scores = (decision.scores.get(name) for decision in reversed(history.decisions))
        latest = next((formats.metric_value(name, x) for x in scores if x is not None), "")
        score = {formats.metric_title(name): latest}
        lr = "" if status.lr is None else formats.learning_rate(status.lr)
        fields = {"loss": loss, **score, "lr": lr}
        with_unit = fields | {"loss": loss and f"{loss} {traits.loss_unit}".strip()}
        choices = [with_unit, fields, fields | {"lr": ""}, score]
    lines = map(indicators.labelled, choices)
    return next((line for line in lines if line.cell_length <= room), Content())


def _progress_line(view: View, width: int) -> Content:
    status, traits = view.status, traits_of(view.status)
    if status.state in ("queued", "starting"):
        return _startup_phase(status, width)
    if traits.known_end:
        return _step_progress(status, width)
    if "clusters" in traits.features:
        return _cluster_progress(status, width)
    return _reported_progress(view, width)


def _reported_progress(view: View, width: int) -> Content:
    """Show as much as a run with no limit of its own has reported, which may be nothing."""
    status, recent = view.status, view.history.recent
    moving = recent and status.state == "running"
    pace = formats.pace(recent[-1].rate).rjust(_PACE_WIDTH) if moving else ""
    note = Content()
    if status.exit_code is not None and not status.live:
        note = indicators.labelled({"exit code": str(status.exit_code)})
    elif status.phase not in ("", "training", status.state):
        note = safe_text(status.phase, "$accent")
    elif pace:
        note = Content(pace)
    room = width - note.cell_length - 2 if note else width
    if status.total_steps:
        progress = _step_progress(status, room)
    else:
        epoch = formats.out_of(status.epoch, status.total_epochs) if status.epoch else ""
        progress = indicators.labelled({"epoch": epoch, "step": f"{status.step:,}"})
        if not status.step:
            progress = safe_text(
                f"on {', '.join(status.devices)}" if status.devices else "", "$muted"
            )
    return spread(progress, note, width) if note else progress


def _cluster_progress(status: Status, width: int) -> Content:
    """Show the size and the inertia of a clustering, with its phase in place of a bar."""
    fields = {
        "k": f"{status.k:,}" if status.k else "",
        "points": f"{status.n_points:,}" if status.n_points else "",
        "inertia": formats.significant(status.inertia),
    }
    phase_name = "" if status.phase == status.state else status.phase
    phase = safe_text(phase_name, "$accent" if status.state == "running" else "$muted")
    if phase_name and status.phase_done is not None:
        phase += f" {formats.share(status.phase_done):>4}"
    for optional in ("points", "k"):
        if indicators.labelled(fields).cell_length + 2 + phase.cell_length > width:
            fields.pop(optional, None)
    return spread(indicators.labelled(fields), phase, width)


def _step_progress(status: Status, width: int) -> Content:
    steps = formats.out_of(status.step, status.total_steps)
    if status.total_steps:  # pad to the final width, so that the bar holds still
        steps = steps.rjust(len(formats.out_of(status.total_steps, status.total_steps)))
    parts = {
        "epoch": formats.out_of(status.epoch, status.total_epochs) if status.epoch else "",
        "step": steps,
        "ETA": formats.duration(status.eta).rjust(6) if status.state == "running" else "",
    }
    if status.budget:
        parts = {"budget": formats.duration(status.budget)} | parts
    for optional in ("budget", "epoch", "ETA") if status.budget else ("epoch", "ETA"):
        # Once the budget has become steps, their bar says more than it does.
        spare = _MIN_BAR_WIDTH + 7 if optional == "budget" and status.total_steps else 0
        if indicators.labelled(parts).cell_length > width - spare:
            del parts[optional]
    color = "$accent" if status.state == "running" else indicators.state_color(status)
    return _with_bar(indicators.progress(status), color, indicators.labelled(parts), width)


def _startup_phase(status: Status, width: int) -> Content:
    elapsed = formats.duration(time.time() - status.phase_since if status.phase_since else None)
    fields = safe_text(status.phase or status.state) + Content.styled(f"  {elapsed}", "$muted")
    return _with_bar(status.phase_done, "$accent", fields, width)


def _with_bar(share: float | None, color: str, fields: Content, width: int) -> Content:
    if share is None:
        return fields
    percent = f" {formats.share(share):>4}  "
    room = width - fields.cell_length - len(percent)
    return (
        indicators.bar(share, room, color) + percent + fields if room >= _MIN_BAR_WIDTH else fields
    )


def _reason(text: str, color: str, width: int) -> list[Content]:
    """Wrap the reason for the run's state. A long one is cut, since the log has all of it."""
    lines = safe_text(text, color, multiline=True).wrap(width) if text else []
    if len(lines) > _MAX_REASON_LINES:
        lines[_MAX_REASON_LINES - 1 :] = [lines[_MAX_REASON_LINES - 1].rstrip() + " …"]
    return lines
