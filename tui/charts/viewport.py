"""Tracks the zoomed range of a chart and the cursor in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gputui.tui.charts import points
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.x_range import XRange

_MIN_STEPS = 8


@dataclass
class Viewport:
    """A chart's zoom and cursor. With no cursor, a zoomed view follows the end of the run."""

    full_range: XRange
    zoomed: XRange | None = None
    cursor: float | None = None

    @property
    def x_range(self) -> XRange:
        return self.zoomed or self.full_range

    def cell(self, x: float, columns: int) -> tuple[float, float]:
        """Return the edges of the column that holds `x`."""
        column = min(max(self.x_range.columns(np.array([x]), columns)[0], 0), columns - 1)
        low, high = self.x_range.edges(columns)[column : column + 2].tolist()
        return low, high

    def put(self, x: float) -> None:
        """Put the cursor at `x`, and bring it into view."""
        self.cursor = x
        self.reveal(x)

    def reveal(self, x: float) -> None:
        if not 0 <= (share := self._share(x)) <= 1:
            self._show(share - 0.5, share + 0.5)

    def move(self, curves: Sequence[Curve], direction: int, columns: int) -> None:
        """Move the cursor to the most extreme point of the next column that has points."""
        if self.cursor is None:
            self.to_end(curves, 1)
            return
        edge = self.cell(self.cursor, columns)[direction > 0]
        if (x := points.beyond(curves, edge, direction)) is not None:
            self.snap_cursor(curves, x, columns)

    def snap_cursor(self, curves: Sequence[Curve], x: float, columns: int) -> None:
        """Put the cursor on the most extreme point in the column of `x`, or else on the nearest."""
        self.reveal(x)
        if (target := points.most_extreme(curves, *self.cell(x, columns))) is None:
            near = (points.beyond(curves, x, side) for side in (-1, 1))
            target = min((n for n in near if n is not None), key=lambda n: abs(n - x), default=None)
        if target is not None:
            self.put(target)

    def to_end(self, curves: Sequence[Curve], direction: int) -> None:
        if ends := points.ends(curves):
            self.put(ends[direction > 0])

    def zoom(self, curves: Sequence[Curve], factor: float) -> None:
        """Zoom by `factor`, keeping the cursor, or else the run's last step, in its column."""
        if not (ends := points.ends(curves)):
            return
        steps = curves[0].converter.to_steps(np.array([self.x_range.low, self.x_range.high]))
        if factor < 1 or steps[1] - steps[0] > _MIN_STEPS:
            anchor = min(max(self._share(ends[1] if self.cursor is None else self.cursor), 0), 1)
            self._show(anchor - anchor / factor, anchor + (1 - anchor) / factor)

    def pan(self, curves: Sequence[Curve], direction: int, columns: int) -> None:
        """Pan by half a screen. The cursor moves too, as far as there are points."""
        if not (ends := points.ends(curves)):
            return
        share = self._share(ends[1] if self.cursor is None else self.cursor) + direction / 2
        x = min(max(float(self.x_range.at(np.array([share]))[0]), ends[0]), ends[1])
        self._show(direction / 2, 1 + direction / 2)
        self.snap_cursor(curves, x, columns)

    def _share(self, x: float) -> float:
        return float(self.x_range.share(np.array([x]))[0])

    def _show(self, start: float, end: float) -> None:
        """Zoom to between two fractions of the current range, staying inside the full range."""
        requested = self.x_range.part(start, end)
        start, end = self.full_range.share(np.array([requested.low, requested.high])).tolist()
        if end - start > 0.99:
            self.zoomed = None
        else:
            shift = max(-start, 0) + min(1 - end, 0)
            self.zoomed = self.full_range.part(start + shift, end + shift)
