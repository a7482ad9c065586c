"""The preview under the list of runs: the selected row's facts, and its loss."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Sequence

from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.content import Content

from gputui.engine import client
from gputui.engine.files import text_to_path
from gputui.tui import formats, queue_text
from gputui.tui.listing import settings
from gputui.tui.listing.rows import Row
from gputui.tui.run_traits import traits_of
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.chart import LossChart
from gputui.tui.widgets.line_view import LineView, hanging_indent

_SETTLE_SECONDS = 0.15
"""A run's journal is read only once the cursor rests on it."""
_POLL_SECONDS = 2.0
_LABEL_WIDTH = 9


class RunFacts(LineView):
    """Lists what a row of the table has no room for."""

    def __init__(self) -> None:
        super().__init__()
        self._row: Row | None = None
        self._keys: Sequence[str] = ()

    def show(self, row: Row, keys: Sequence[str]) -> None:
        self._row, self._keys = row, keys
        self.set_title(row.status.name)
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if not (row := self._row):
            return []
        facts = _sweep_facts(row) if row.sweep else _run_facts(row, self._keys)
        lines = [indicators.state(row.status) + safe_text(f"  {_progress(row)}")]
        facts = {label: text for label, text in facts.items() if text}
        for index, (label, text) in enumerate(facts.items()):
            prefix = Content.styled(label.ljust(_LABEL_WIDTH), "$muted")
            room = height - len(lines) - (len(facts) - index - 1)  # a line for each later fact
            wrapped = hanging_indent(prefix, safe_text(text), width)
            lines += wrapped if len(wrapped) <= room else [prefix + safe_text(text)]
        return lines[:height]


class _PreviewChart(LossChart, can_focus=False):
    def clear(self) -> None:
        if self._view:
            self._view = self._version = None
            self.set_caption(Content())
            self.redraw()


class RunPreview(Horizontal):
    """Shows a run, or a sweep with the loss of its best trial."""

    def __init__(self) -> None:
        super().__init__()
        self._facts, self._chart = RunFacts(), _PreviewChart()
        self._charted: str | None = None

    def compose(self) -> ComposeResult:
        yield self._facts
        yield self._chart

    def show(self, row: Row, keys: Sequence[str]) -> None:
        """Show a row, with its values of the settings `keys`."""
        self._facts.show(row, keys)
        charted = row.best_trial or next(iter(row.trials), None) if row.sweep else row
        if (folder := charted.status.folder if charted else None) != self._charted:
            self.stop_following()
            self._chart.clear()
            if folder:
                self._charted = folder
                self._follow(folder)

    def stop_following(self) -> None:
        """Stop following the run, until the next `show`."""
        self.workers.cancel_node(self)
        self._charted = None

    @work
    async def _follow(self, folder: str) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)
        with contextlib.suppress(client.GputuiError, OSError):  # the list is about to drop it
            run = await client.open_run(text_to_path(folder))
            async for view in run.watch(_POLL_SECONDS):
                if view.whole:
                    self._chart.show(view)


def _progress(row: Row) -> str:
    run = row.status
    if row.sweep:
        return f"{formats.out_of(run.step, run.total_steps)} trials ended"
    return f"step {formats.out_of(run.step, run.total_steps)}"


def _results(run: client.Status) -> str:
    if run.best_loss is None:
        return ""
    traits = traits_of(run)
    scores = (
        f"{formats.metric_title(name)} {formats.metric_value(name, value)}"
        for name, value in run.best_scores.items()
    )
    loss = f"{formats.task_loss(traits, run.best_loss)} {traits.loss_unit}".strip()
    return " · ".join([loss, *scores])


def _settings(row: Row, keys: Sequence[str]) -> str:
    return " ".join(
        f"{settings.title(key, keys)}={settings.text(row.settings[key])}"
        for key in keys
        if key in row.settings
    )


def _run_facts(row: Row, keys: Sequence[str]) -> dict[str, str]:
    run = row.status
    return {
        "reason": run.reason,
        "ETA": formats.duration(run.eta) if run.state == "running" and run.eta else "",
        "best": _results(run),
        "tags": " ".join(run.tags),
        "settings": _settings(row, keys),
        "command": formats.short_command(run.command),
        "model": "" if run.command else " · ".join(filter(None, (run.model, run.mode))),
        "devices": ", ".join(run.devices),
        "sharing": queue_text.sharing(run),
        "queue": run.phase if run.state == "queued" else "",
        "sweep": run.sweep,
        "started": formats.moment(run.created),
    }


def _sweep_facts(row: Row) -> dict[str, str]:
    assert row.sweep
    sweep, best = row.sweep, row.best_trial
    winner = sweep.best_trial
    states = Counter(trial.status.state for trial in row.trials)
    value = winner and f"{sweep.objective} {formats.metric_value(sweep.objective, winner.value)}"
    chosen = winner.settings if winner else {}
    return {
        "best": f"{best.status.name} · {value}" if best else "",
        "with": " ".join(
            f"{settings.title(key, list(chosen))}={settings.text(chosen[key])}" for key in chosen
        ),
        "trials": " · ".join(f"{count} {state}" for state, count in sorted(states.items())),
        "note": "; ".join(sweep.edges),
        "reason": sweep.reason,
        "tags": " ".join(row.status.tags),
        "over": " ".join(sweep.space),
        "started": formats.moment(sweep.created),
    }
