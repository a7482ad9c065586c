"""Panels for a k-means run with a range of k: its fits, as two charts and as a table."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from gputui.engine.client import InputError, Status, View
from gputui.engine.k_choice import CRITERION_TITLES, KChoice, KFit
from gputui.tui import formats, keys
from gputui.tui.keys import actions
from gputui.tui.plot import figure
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Figure, Mark, Scale
from gputui.tui.plot.x_range import XRange
from gputui.tui.widgets.chart import scale_exponent
from gputui.tui.widgets.cursor_list import CursorList
from gputui.tui.widgets.indicators import ACCEPTED, VALID
from gputui.tui.widgets.panel import Panel
from gputui.tui.widgets.table import Cell, Column, TextTable

_BEST = "○"


def pick_settings(status: Status, wanted: Callable[[int], int]) -> dict[str, int]:
    """Return the settings that keep the k that `wanted` gives for the kept one, if it is fitted."""
    if not (choice := status.k_choice) or not choice.kept:
        raise InputError("no k has been fitted yet")
    k = wanted(choice.kept.k)
    if all(fit.k != k for fit in choice.fits):
        raise InputError(f"the run has no fit with k = {k}")
    return {choice.pick_key: 0 if k == choice.best and status.state == "done" else k}


class ChoicePanel(Panel, can_focus=False):
    """A panel that draws the `k_choice` of a run's status."""

    EMPTY_TEXT = "no k fitted yet"

    def version_of(self, view: View) -> Hashable:
        choice = view.status.k_choice
        return choice and (choice.summary, *choice.fits)

    def draw_view(self, view: View, width: int, height: int) -> Sequence[Content]:
        choice = view.status.k_choice
        return self.draw_choice(choice, width, height) if choice and choice.fits else []

    def draw_choice(self, choice: KChoice, width: int, height: int) -> Sequence[Content]:
        raise NotImplementedError


class _ChartByK(ChoicePanel):
    short_title = ""
    """The title for a narrow chart."""

    def chart(
        self, choice: KChoice, title: str, values: list[float | None], width: int, height: int
    ) -> list[Content]:
        """Chart a value for each fit, with marks on the kept k and on the best."""
        ks, ys = np.array([fit.k for fit in choice.fits]), np.array(values, dtype=np.float64)
        exponent = scale_exponent(np.abs(ys[np.isfinite(ys)]).max(keepdims=True, initial=0))
        ys /= 10.0**exponent
        unit = f" (× 1e{exponent})" if exponent else ""
        self.set_title(title + unit if len(title + unit) <= width - 4 else self.short_title + unit)
        kept = choice.kept.k if choice.kept else None
        symbols = {choice.best: (_BEST, "$accent"), kept: (VALID, "bold $good")}
        marks = [Mark(k, y, *symbols[k]) for k, y in zip(ks, ys, strict=True) if k in symbols]
        marks = sorted((m for m in marks if np.isfinite(m.value or 0)), key=lambda m: m.x == kept)
        self.set_caption(self.legend(choice))
        x_range = XRange(choice.low, choice.high, "k")
        curve = Curve(ks, ys, np.full_like(ys, np.nan), "$train")  # a fit has no peak
        drawing = figure.draw(Figure([curve], x_range, Scale(), marks), width, height)
        return drawing.lines if drawing else [Content()]

    def legend(self, choice: KChoice) -> Content:
        return Content.assemble((VALID, "$good"), f" kept k = {choice.kept and choice.kept.k}")


class ScoreChart(_ChartByK):
    """Charts the score that chooses k. The BIC is shown less its best, as only its gaps matter."""

    BORDER_TITLE = short_title = "score"

    def draw_choice(self, choice: KChoice, width: int, height: int) -> list[Content]:
        scores = [fit.score(choice.criterion) for fit in choice.fits]
        title, self.short_title = CRITERION_TITLES[choice.criterion], "CH score"
        if choice.criterion == "bic":
            best = max((score for score in scores if score is not None), default=0)
            scores = [None if score is None else score - best for score in scores]
            title, self.short_title = "BIC, less its best", "BIC"
        return self.chart(choice, title, scores, width, height)


class InertiaByK(_ChartByK):
    """Charts each fit's inertia."""

    BORDER_TITLE = short_title = "inertia"

    def draw_choice(self, choice: KChoice, width: int, height: int) -> list[Content]:
        return self.chart(choice, "inertia", [fit.inertia for fit in choice.fits], width, height)

    def legend(self, choice: KChoice) -> Content:
        if choice.kept and choice.kept.k != choice.best:
            return Content.assemble((_BEST, "$accent"), f" best k = {choice.best}")
        return Content("against k")


class FitTable(ChoicePanel, CursorList, can_focus=True):
    """Lists each k with its inertia and scores. The cursor follows the kept k until it is moved."""

    BORDER_TITLE = "fits"
    BINDINGS: ClassVar[list[BindingType]] = [actions.PICK]

    @dataclass
    class Picked(Message):
        """Posted when the user asks to keep the selected k."""

        k: int

    def __init__(self) -> None:
        super().__init__()
        self._fits: list[KFit] = []
        self._kept: KFit | None = None

    @property
    def row_count(self) -> int:
        return len(self._fits)

    def show(self, view: View) -> None:
        choice = view.status.k_choice
        self._fits, kept = (choice.fits, choice.kept) if choice else ([], None)
        super().show(view)
        if kept != self._kept:
            self._kept = kept
            self.show_rows(self._fits.index(kept) if kept else 0)
            self.call_after_refresh(self.action_move, 0)

    def draw_choice(self, choice: KChoice, width: int, height: int) -> list[Content]:
        by_bic = choice.criterion == "bic"
        columns = (
            Column("k", 2 + len(str(choice.high)), "  k", left=True),
            Column("inertia", 10, grows=2),
            Column("CH", 9, grows=2, optional=2 * by_bic),
            Column("BIC", 10, grows=2, optional=2 * (not by_bic)),
            Column("silhouette", 10, grows=2, optional=1),
        )
        table, kept = TextTable.fitted(columns, width - 1), choice.kept  # clear of the scroll bar
        self.set_caption(Content(f"{keys.labels(actions.PICK)[0]} keeps the selected k"))
        lines = [table.heading()]
        for index, fit in enumerate(choice.fits):
            best = (_BEST, "$accent") if fit.k == choice.best else " "
            cells: dict[str, Cell] = {
                "k": Content.assemble((ACCEPTED, "$good") if fit == kept else best, f" {fit.k}"),
                "inertia": formats.significant(fit.inertia),
                "CH": formats.significant(fit.calinski_harabasz),
                "BIC": formats.significant(fit.bic),
                "silhouette": "" if fit.silhouette is None else f"{fit.silhouette:.3f}",
            }
            row = table.row(cells)
            lines.append(
                Content.styled(row.plain, "reverse $accent") if index == self.cursor else row
            )
        return lines

    def action_pick(self) -> None:
        if self.cursor < len(self._fits):
            self.post_message(self.Picked(self._fits[self.cursor].k))

    def on_cursor_list_chosen(self) -> None:
        self.action_pick()
