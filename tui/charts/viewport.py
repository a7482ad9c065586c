"""Where the user is looking: the stretch that is zoomed in on, and the cursor in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gputui.tui.charts import points
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.x_range import XRange

_FEWEST_STEPS = 8


@dataclass
class Viewport:
    """With no cursor, a zoomed view keeps up with the run."""

    whole: XRange
    zoomed: XRange | None = None
    cursor: float | None = None

    @property
    def window(self) -> XRange:
        return self.zoomed or self.whole

    def cell(self, place: float, columns: int) -> tuple[float, float]:
        """The edges of the column that a place is in."""
        column = min(max(self.window.columns(np.array([place]), columns)[0], 0), columns - 1)
        low, high = self.window.edges(columns)[column : column + 2].tolist()
        return low, high

    def put(self, place: float) -> None:
        self.cursor = place
        self.reveal(place)

    def reveal(self, place: float) -> None:
        if not 0 <= (share := self._share(place)) <= 1:
            self._show(share - 0.5, share + 0.5)

    def move(self, curves: Sequence[Curve], direction: int, columns: int) -> None:
        """To the next column that has points, and there to the one that stands out most."""
        if self.cursor is None:
            self.to_end(curves, 1)
            return
        edge = self.cell(self.cursor, columns)[direction > 0]
        if (place := points.beyond(curves, edge, direction)) is not None:
            self.settle(curves, place, columns)

    def settle(self, curves: Sequence[Curve], place: float, columns: int) -> None:
        """On the point that stands out most in a place's column, or else on the nearest."""
        self.reveal(place)
        if (found := points.oddest(curves, *self.cell(place, columns))) is None:
            near = (points.beyond(curves, place, side) for side in (-1, 1))
            found = min(
                (n for n in near if n is not None), key=lambda n: abs(n - place), default=None
            )
        if found is not None:
            self.put(found)

    def to_end(self, curves: Sequence[Curve], direction: int) -> None:
        if ends := points.ends(curves):
            self.put(ends[direction > 0])

    def zoom(self, curves: Sequence[Curve], factor: float) -> None:
        """The cursor, or the run's last step, stays in its column."""
        if not (ends := points.ends(curves)):
            return
        steps = curves[0].ruler.step(np.array([self.window.low, self.window.high]))
        if factor < 1 or steps[1] - steps[0] > _FEWEST_STEPS:
            anchor = min(max(self._share(ends[1] if self.cursor is None else self.cursor), 0), 1)
            self._show(anchor - anchor / factor, anchor + (1 - anchor) / factor)

    def pan(self, curves: Sequence[Curve], direction: int, columns: int) -> None:
        """The cursor goes along, as far as there are points."""
        if not (ends := points.ends(curves)):
            return
        share = self._share(ends[1] if self.cursor is None else self.cursor) + direction / 2
        place = min(max(float(self.window.at(np.array([share]))[0]), ends[0]), ends[1])
        self._show(direction / 2, 1 + direction / 2)
        self.settle(curves, place, columns)

    def _share(self, place: float) -> float:
        return float(self.window.share(np.array([place]))[0])

    def _show(self, start: float, end: float) -> None:
        """Between two shares of the present window, but within the whole."""
        wanted = self.window.part(start, end)
        start, end = self.whole.share(np.array([wanted.low, wanted.high])).tolist()
        if end - start > 0.99:
            self.zoomed = None
        else:
            shift = max(-start, 0) + min(1 - end, 0)
            self.zoomed = self.whole.part(start + shift, end + shift)
