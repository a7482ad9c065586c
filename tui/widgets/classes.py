"""The panel for the best round's results by class, and against always guessing the same."""

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Decision
from gputui.engine.target_reports import TargetReport
from gputui.tui import class_table
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import ACCEPTED, REJECTED
from gputui.tui.widgets.line_view import hanging_indent
from gputui.tui.widgets.panel import LineCache, Panel


class ClassResults(Panel):
    """Shows each target's confusion matrix. It is hidden in a run that reports none."""

    BORDER_TITLE = "validation"

    def __init__(self) -> None:
        super().__init__()
        self._line_cache = LineCache[Decision]()

    def show(self, view: View) -> None:
        best = _best(view)
        self.set_class(best is not None, "-reported")
        by_class = bool(best and any(report.classes for report in best.targets))
        for row in self.screen.query("#text-row"):
            row.set_class(by_class, "-classes")
        super().show(view)

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        if (best := _best(view)) is None:
            return []
        self.set_caption(Content(f"round {best.round}, the best"))
        return self._line_cache.lines(
            [best], width, lambda _: [line for one in best.targets for line in _block(one, width)]
        )


def _best(view: View) -> Decision | None:
    decisions = reversed(view.history.decisions)
    return next((d for d in decisions if d.targets and d.valid_loss == d.best_loss), None)


def _block(report: TargetReport, width: int) -> list[Content]:
    marks: dict[bool | None, tuple[str, str]] = {
        True: (f"{ACCEPTED} ", "$good"),
        False: (f"{REJECTED} ", "$bad"),
    }
    mark, style = marks.get(report.beats_guess, ("", ""))
    lines = hanging_indent(Content.styled(mark, style), safe_text(report.describe()), width)
    if note := class_table.selection_note(report):
        lines.append(Content.styled(note, "$muted"))
    table = class_table.table_lines(report, width)
    lines += [safe_text(line, "" if row else "$muted") for row, line in enumerate(table)]
    if advice := report.advice():
        lines += hanging_indent(Content(""), safe_text(advice), width)
    return lines
