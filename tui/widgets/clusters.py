"""The clusters of a k-means run: where they lie, and how large they are."""

from collections.abc import Sequence

import numpy as np
from textual.content import Content

from gputui.engine.client import History, View
from gputui.tui import formats, theme
from gputui.tui.plot import bars, cluster_colors, scatter
from gputui.tui.plot.braille import Floats, Ints
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import CENTROID, labelled
from gputui.tui.widgets.panel import Panel

_CELLS_A_MARK = 5
"""Any denser, and the centroids would hide the points."""


class ClusterLayout:
    """A run's sample and centroids, placed and coloured once for every panel that shows them."""

    def __init__(self) -> None:
        self.frame: scatter.Bounds | None = None
        self.points = self.centroids = scatter.Layer(np.empty((0, 2)), np.empty(0, dtype=np.intp))
        self.labelled = False
        """The points have their clusters' colours."""
        self._version: tuple[int | None, int | None, int] = (None, None, 0)

    def update(self, history: History, colors: int) -> None:
        sample, clusters = history.scatter, history.clusters
        version = (sample.seq if sample else None, clusters.seq if clusters else None, colors)
        if version == self._version:
            return
        self._version = version
        points = _pairs(sample.points if sample else [])
        centroids = _pairs(clusters.centroids if clusters else [])
        self.frame = scatter.Bounds.around(points) if len(points) else None
        if self.frame:
            points, centroids = self.frame.place(points), self.frame.place(centroids)
        before = (self.centroids.places, self.centroids.colors % colors)  # themes differ in that
        self.centroids = scatter.Layer(centroids, cluster_colors.color(centroids, colors, before))
        labels = np.array(clusters.labels if clusters else [], dtype=np.intp)
        self.labelled = len(labels) == len(points)
        if not self.labelled:
            labels = np.zeros(len(points), dtype=np.intp)
        # A cluster whose centroid is not listed has no known neighbours to differ from.
        inks, listed = labels % colors, labels < len(centroids)
        inks[listed] = self.centroids.colors[labels[listed]]
        self.points = scatter.Layer(points, inks)


class ClusterPanel(Panel, can_focus=False):
    def __init__(self, plane: ClusterLayout) -> None:
        super().__init__()
        self._plane = plane

    def palette(self) -> list[str]:
        return theme.palette(self.app.current_theme)


class ClusterScatter(ClusterPanel):
    BORDER_TITLE = "clusters"
    EMPTY = "no points yet"

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        plane, palette, history = self._plane, self.palette(), view.history
        plane.update(history, len(palette))
        if not (history.scatter and plane.frame and height):
            return []
        marked = _largest(history)[: width * height // _CELLS_A_MARK]
        marks = scatter.Layer(plane.centroids.places[marked], plane.centroids.colors[marked])
        hidden = len(plane.points.places) - len(scatter.inside(plane.points.places))
        axes = _axes(history.scatter.axes, plane.frame, width)
        symbol = Content.styled(CENTROID, "$text")
        if len(marked) < len(plane.centroids.places):  # a warning outranks the names
            notes = [axes, symbol + f" {len(marked):,} largest"]
        else:
            notes = [symbol + " centroid", axes] if len(marked) else [axes]
        notes.append(Content(f"{hidden:,} off the scale" if hidden else ""))
        self.caption(_fitting(notes, width - 2))
        inks = palette if plane.labelled else ["$muted"] * len(palette)
        return scatter.draw(plane.points, marks, (CENTROID, "$text"), inks, (width, height))


class ClusterSizes(ClusterPanel):
    BORDER_TITLE = "sizes (points)"
    EMPTY = "no clusters yet"

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        palette, clusters = self.palette(), view.history.clusters
        if not (clusters and clusters.sizes):
            self.caption(Content())
            return []
        self._plane.update(view.history, len(palette))
        order = _largest(view.history)
        sizes = np.array(clusters.sizes, dtype=np.float64)[order]
        self.caption(_census(sizes, view.status.k))
        if len(sizes) <= width:
            shown, styles = sizes, [palette[i] for i in self._plane.centroids.colors[order]]
        else:  # evenly spaced ranks keep the outline, and both of its ends
            shown = sizes[np.linspace(0, len(sizes) - 1, width).round().astype(np.intp)]
            styles = ["$train"] * width
        return [*bars.draw(shown, styles, width, height - 1), _summary(sizes, width)]


def _pairs(points: Sequence[tuple[float, float]]) -> Floats:
    return np.array(points, dtype=np.float64).reshape(-1, 2)


def _largest(history: History) -> Ints:
    """The listed clusters, from the largest down."""
    return np.argsort(-np.array(history.clusters.sizes if history.clusters else []), kind="stable")


def _axes(names: tuple[str, str], frame: scatter.Bounds, width: int) -> Content:
    """A name for each axis along which the points differ."""
    room = max(width // 2 - 4, 4)
    return Content("  ").join(
        Content(f"{arrow} ") + _shortened(safe_text(name), room)
        for arrow, name, spans in zip("→↑", names, frame.high > frame.low, strict=True)
        if name and spans
    )


def _shortened(name: Content, room: int) -> Content:
    """It keeps its end, which is often all that tells two names apart."""
    if name.cell_length <= room:
        return name
    end = Content(name.plain[-2:])
    return name.truncate(max(room - end.cell_length, 1), ellipsis=True) + end


def _fitting(parts: Sequence[Content], width: int) -> Content:
    """Those that are not empty, less the first ones while there is no room for all."""
    kept = [part for part in parts if part]
    while (line := Content("  ").join(kept)).cell_length > width and len(kept) > 1:
        del kept[0]
    return line


def _census(sizes: Floats, k: int | None) -> Content:
    count, empty = len(sizes), np.count_nonzero(sizes == 0)
    listed = (
        f"first {count:,} of {k:,}" if k and k > count else f"{count:,} cluster{'s' * (count > 1)}"
    )
    return Content(f"{listed}, {empty:,} empty" if empty else listed)


def _summary(sizes: Floats, width: int) -> Content:
    """In the order of the bars. Words shorten before figures do."""
    values = (sizes[0], float(np.median(sizes)), sizes[-1])
    for words, show, gap in (
        (("largest", "median", "smallest"), formats.count, "  "),
        (("max", "median", "min"), formats.count, "  "),
        (("max", "med", "min"), formats.count, " "),
        (("max", "med", "min"), formats.throughput, " "),
    ):
        facts = {word: show(value) for word, value in zip(words, values, strict=True)}
        if (line := labelled(facts, gap)).cell_length <= width:
            break
    return line
