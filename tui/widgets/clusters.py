"""Panels for a k-means run's clusters: a scatter plot, and a bar chart of their sizes."""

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

_MIN_CELLS_PER_MARK = 5
"""With fewer cells for each centroid, the centroids would hide the points."""


class ClusterLayout:
    """Positions and colours a run's sample and centroids once, for every panel that shows them."""

    def __init__(self) -> None:
        self.bounds: scatter.Bounds | None = None
        self.points = self.centroids = scatter.Layer(np.empty((0, 2)), np.empty(0, dtype=np.intp))
        self.labelled = False
        """Whether the points have their clusters' colours yet."""
        self._version: tuple[int | None, int | None, int] = (None, None, 0)

    def update(self, history: History, colors: int) -> None:
        sample, clusters = history.scatter, history.clusters
        version = (sample.seq if sample else None, clusters.seq if clusters else None, colors)
        if version == self._version:
            return
        self._version = version
        points = as_array(sample.points if sample else [])
        centroids = as_array(clusters.centroids if clusters else [])
        self.bounds = scatter.Bounds.around(points) if len(points) else None
        if self.bounds:
            points, centroids = self.bounds.normalise(points), self.bounds.normalise(centroids)
        # Themes have different numbers of colours.
        previous = (self.centroids.positions, self.centroids.colors % colors)
        self.centroids = scatter.Layer(centroids, cluster_colors.color(centroids, colors, previous))
        labels = np.array(clusters.labels if clusters else [], dtype=np.intp)
        self.labelled = len(labels) == len(points)
        if not self.labelled:
            labels = np.zeros(len(points), dtype=np.intp)
        # A cluster whose centroid is not listed has no known neighbours to differ from.
        point_colors, listed = labels % colors, labels < len(centroids)
        point_colors[listed] = self.centroids.colors[labels[listed]]
        self.points = scatter.Layer(points, point_colors)


class ClusterPanel(Panel, can_focus=False):
    """A panel that draws from a shared ClusterLayout."""

    def __init__(self, layout: ClusterLayout) -> None:
        super().__init__()
        self._cluster_layout = layout

    def palette(self) -> list[str]:
        return theme.cluster_palette(self.app.current_theme)


class ClusterScatter(ClusterPanel):
    """Plots a sample of the points, coloured by cluster, with the centroids on top."""

    BORDER_TITLE = "clusters"
    EMPTY_TEXT = "no points yet"

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        layout, palette, history = self._cluster_layout, self.palette(), view.history
        layout.update(history, len(palette))
        if not (history.scatter and layout.bounds and height):
            return []
        marked = _largest(history)[: width * height // _MIN_CELLS_PER_MARK]
        marks = scatter.Layer(layout.centroids.positions[marked], layout.centroids.colors[marked])
        hidden = len(layout.points.positions) - len(scatter.inside(layout.points.positions))
        axes = axes_caption(history.scatter.axes, layout.bounds, width)
        symbol = Content.styled(CENTROID, "$text")
        # This warning is kept in preference to the axes' names.
        if len(marked) < len(layout.centroids.positions):
            notes = [axes, symbol + f" {len(marked):,} largest"]
        else:
            notes = [symbol + " centroid", axes] if len(marked) else [axes]
        notes.append(Content(f"{hidden:,} off the scale" if hidden else ""))
        self.set_caption(join_to_fit(notes, width - 2))
        styles = palette if layout.labelled else ["$muted"] * len(palette)
        return scatter.draw(layout.points, marks, (CENTROID, "$text"), styles, (width, height))


class ClusterSizes(ClusterPanel):
    """Shows a bar for the size of each cluster, from the largest down."""

    BORDER_TITLE = "sizes (points)"
    EMPTY_TEXT = "no clusters yet"

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        palette, clusters = self.palette(), view.history.clusters
        if not (clusters and clusters.sizes):
            self.set_caption(Content())
            return []
        self._cluster_layout.update(view.history, len(palette))
        order = _largest(view.history)
        sizes = np.array(clusters.sizes, dtype=np.float64)[order]
        self.set_caption(_count_caption(sizes, view.status.k))
        if len(sizes) <= width:
            shown, styles = (
                sizes,
                [palette[i] for i in self._cluster_layout.centroids.colors[order]],
            )
        else:  # evenly spaced ranks keep the shape, and both of its ends
            shown = sizes[np.linspace(0, len(sizes) - 1, width).round().astype(np.intp)]
            styles = ["$train"] * width
        return [*bars.draw(shown, styles, width, height - 1), _summary(sizes, width)]


def as_array(points: Sequence[tuple[float, float]]) -> Floats:
    return np.array(points, dtype=np.float64).reshape(-1, 2)


def _largest(history: History) -> Ints:
    """Return the indices of the listed clusters, from the largest down."""
    return np.argsort(-np.array(history.clusters.sizes if history.clusters else []), kind="stable")


def axes_caption(names: tuple[str, str], bounds: scatter.Bounds, width: int) -> Content:
    """Name each axis along which the points differ."""
    room = max(width // 2 - 4, 4)
    return Content("  ").join(
        Content(f"{arrow} ") + _shortened(safe_text(name), room)
        for arrow, name, spans in zip("→↑", names, bounds.high > bounds.low, strict=True)
        if name and spans
    )


def _shortened(name: Content, room: int) -> Content:
    """Shorten a name but keep its end, which is often all that tells two names apart."""
    if name.cell_length <= room:
        return name
    end = Content(name.plain[-2:])
    return name.truncate(max(room - end.cell_length, 1), ellipsis=True) + end


def join_to_fit(parts: Sequence[Content], width: int) -> Content:
    """Join the parts that are not empty, dropping the first ones until the rest fit."""
    remaining = [part for part in parts if part]
    while (line := Content("  ").join(remaining)).cell_length > width and len(remaining) > 1:
        del remaining[0]
    return line


def _count_caption(sizes: Floats, k: int | None) -> Content:
    count, empty = len(sizes), np.count_nonzero(sizes == 0)
    listed = (
        f"first {count:,} of {k:,}"
        if k and k > count
        else f"{count:,} cluster{'s' if count > 1 else ''}"
    )
    return Content(f"{listed}, {empty:,} empty" if empty else listed)


def _summary(sizes: Floats, width: int) -> Content:
    """Give the largest, median and smallest size. To fit, shorten the words before the numbers."""
    values = (sizes[0], float(np.median(sizes)), sizes[-1])
    for labels, format_size, gap in (
        (("largest", "median", "smallest"), formats.count, "  "),
        (("max", "median", "min"), formats.count, "  "),
        (("max", "med", "min"), formats.count, " "),
        (("max", "med", "min"), formats.throughput, " "),
    ):
        fields = {word: format_size(value) for word, value in zip(labels, values, strict=True)}
        if (line := labelled(fields, gap)).cell_length <= width:
            break
    return line
