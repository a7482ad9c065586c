"""The table of a sweep's trials, best first."""

from collections.abc import Sequence

from textual.content import Content

from gputui.engine.client import Trial
from gputui.engine.comparison.differences import format_setting
from gputui.tui.charts.sweep_view import BEST, SweepView
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.cursor_list import CursorList
from gputui.tui.widgets.line_view import LazyLines, centred
from gputui.tui.widgets.table import Cell, Column, TextTable

_MAX_START_WIDTH = 14


class Leaderboard(CursorList):
    """Shows each trial's result, settings and state. The cursor follows a trial once moved."""

    BORDER_TITLE = "trials"

    def __init__(self) -> None:
        super().__init__(classes="box")
        self._view: SweepView | None = None
        self._columns: list[Column] = []
        self._chosen = ""

    @property
    def row_count(self) -> int:
        return len(self._view.ranked) if self._view else 0

    @property
    def selected(self) -> Trial | None:
        return self._view.ranked[self.cursor] if self._view and self.row_count else None

    def show(self, view: SweepView) -> None:
        self._view, self._columns = view, _columns(view) if view.ranked else []
        places = {trial.name: index for index, trial in enumerate(view.ranked)}
        self.show_rows(places.get(self._chosen, self.cursor))

    def action_move(self, lines: int) -> None:
        super().action_move(lines)
        if lines and self.selected:
            self._chosen = self.selected.name

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if not ((view := self._view) and (selected := self.selected)):
            return centred([Content.styled("no trials yet", "$muted")], width, height)
        table = TextTable.fitted(self._columns, width - 2)
        note = f"{selected.name}: {selected.reason}" if selected.reason else selected.name
        self.set_caption(safe_text(note))

        def line(index: int) -> Content:
            if not index:
                return table.heading().pad_left(2)
            trial = view.ranked[index - 1]
            row = table.row(_cells(view, trial))
            return indicators.selectable(row, width, selected=trial is selected)

        return LazyLines(self.row_count + 1, line)


def _columns(view: SweepView) -> list[Column]:
    trials, keys = view.ranked, list(view.status.space)

    def column(name: str, texts: Sequence[str], title: str, optional: int = 0) -> Column:
        widest = max(safe_text(text).cell_length for text in set(texts))
        start, heading = min(widest, _MAX_START_WIDTH), safe_text(title).plain
        return Column(name, start, heading, left=True, grows=widest - start, optional=optional)

    last_parts = [key.rpartition(".")[2] for key in keys]
    # `lr` and `width` say enough, and leave room for more settings.
    titles = last_parts if len(keys) > 2 and len(set(last_parts)) == len(keys) else keys
    return [
        column("trial", list(view.short_names.values()), "trial"),
        Column("value", 2 + max(len(view.format(t.value)) for t in trials), view.objective_title),
        *(
            column(f"={key}", [_setting(trial, key) for trial in trials], title, optional=2 + index)
            for index, (key, title) in enumerate(zip(keys, titles, strict=True))
        ),
        Column("state", 2 + max(len(trial.state) for trial in trials), left=True, optional=1),
        Column("step", len(f"{max(trial.step for trial in trials):,}"), optional=2 + len(keys)),
    ]


def _cells(view: SweepView, trial: Trial) -> dict[str, Cell]:
    style = "$muted" if trial.state in ("stopped", "failed", "crashed") else ""
    value = Content.styled(view.format(trial.value), style)
    if trial.name == view.status.best:
        value = Content.styled(f"{BEST} {value.plain}", "bold $good")
    return {
        "trial": safe_text(view.short_names[trial.name], style or "bold"),
        "value": value,
        **{f"={key}": safe_text(_setting(trial, key), style) for key in view.status.space},
        "state": indicators.state_label(trial.state),
        "step": Content.styled(f"{trial.step:,}", style),
    }


def _setting(trial: Trial, key: str) -> str:
    return format_setting(trial.settings.get(key), brief=True)
