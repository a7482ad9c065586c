"""The panels of the screen that describes clusters: their list, a scatter plot, and the details."""

from collections.abc import Sequence

import numpy as np
from textual.content import Content

from gputui.engine.descriptions import ClusterReport, ClusterSummary, ScatterSample
from gputui.tui import cluster_text
from gputui.tui.plot import scatter
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.clusters import as_array, axes_caption, join_to_fit
from gputui.tui.widgets.cursor_list import CursorList
from gputui.tui.widgets.line_view import LazyLines, LineView
from gputui.tui.widgets.table import Column, TextTable
from gputui.tui.widgets.wrapped_text import Paragraph, WrappedText

_MEMBER = "●"
_MIN_GIST_WIDTH = 24


class ClusterList(CursorList):
    """Lists clusters with their sizes, and a few words on each."""

    def __init__(self) -> None:
        super().__init__(classes="box")
        self._clusters: Sequence[ClusterSummary] = ()
        self._order = ""

    @property
    def row_count(self) -> int:
        return len(self._clusters)

    @property
    def selected(self) -> ClusterSummary | None:
        return self._clusters[self.cursor] if self._clusters else None

    def show(self, clusters: Sequence[ClusterSummary], order: str, chosen: int | None) -> None:
        """Selects the cluster `chosen`, or else the first. `order` is what they are sorted by."""
        self._clusters, self._order = clusters, order
        self.show_rows(next((i for i, each in enumerate(clusters) if each.cluster == chosen), 0))

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if not (clusters := self._clusters):
            return []
        columns = [
            Column("#", len(str(max(each.cluster for each in clusters)))),
            Column("points", len(f"{max(each.size for each in clusters):,}")),
            Column("share", 6, optional=2),
            Column("spread", 7, optional=int(self._order != "spread")),
            Column("holds", _MIN_GIST_WIDTH, left=True, grows=width),
        ]
        table, cursor = TextTable.fitted(columns, width - 2), self.cursor

        def line(index: int) -> Content:
            if not index:
                return table.heading().pad_left(2)
            cluster = clusters[index - 1]
            row = table.row(
                {
                    "#": Content.styled(str(cluster.cluster), "bold"),
                    "points": f"{cluster.size:,}",
                    "share": cluster_text.percent(cluster.share),
                    "spread": cluster_text.spread(cluster.spread),
                    "holds": safe_text(cluster_text.gist(cluster)),
                }
            )
            return indicators.selectable(row, width, selected=index - 1 == cursor)

        return LazyLines(len(clusters) + 1, line)


class SelectedScatter(LineView):
    """Plots a sample of all points as small dots, and the selected cluster's as large ones."""

    BORDER_TITLE = "points"

    def __init__(self) -> None:
        super().__init__(classes="box")
        self._sample: ScatterSample | None = None
        self._cluster: int | None = None

    def show(self, sample: ScatterSample | None, cluster: int | None) -> None:
        self._sample, self._cluster = sample, cluster
        self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if not (self._sample and height):
            return []
        others = as_array(self._sample.points)
        bounds = scatter.Bounds.around(others)

        def layer(points: Sequence[tuple[float, float]], color: int) -> scatter.Layer:
            positions = bounds.normalise(as_array(points))
            return scatter.Layer(positions, np.full(len(points), color, np.intp))

        notes = [axes_caption(self._sample.axes, bounds, width)]
        members, centre = layer([], 1), layer([], 1)
        if self._cluster is not None:
            own = self._sample.clusters[self._cluster]
            members, centre = layer(own.points, 1), layer([own.centre], 1)
            legend = ((_MEMBER, "$accent"), f" cluster {self._cluster}")
            notes += [Content(f"{indicators.CENTROID} centroid"), Content.assemble(*legend)]
        self.set_caption(join_to_fit(notes, width - 2))
        return scatter.draw(
            layer(self._sample.points, 0),
            centre,
            (indicators.CENTROID, "bold $text"),
            ["$muted", "$accent"],
            (width, height),
            highlighted=(members, _MEMBER),
        )


class ClusterDetails(WrappedText):
    """Shows all that is known of the selected cluster, and then any notices."""

    DEFAULT_CSS = "ClusterDetails { max-height: 100%; }"

    def __init__(self) -> None:
        super().__init__([])
        self.add_class("box")

    def show_message(self, text: str, style: str = "$muted") -> None:
        self.set_title("")
        self.show([Paragraph(safe_text(text, style))])

    def describe(
        self, report: ClusterReport, cluster: ClusterSummary, notices: Sequence[str]
    ) -> None:
        def margin(label: str, place: str = "") -> Content:
            return safe_text(label.ljust(cluster_text.LABEL_WIDTH) + place, "$muted")

        paragraphs = [
            # With a file's name in it, a place may leave no room beside it.
            Paragraph(safe_text(place, "$muted") + safe_text(text), margin(label))
            if report.files > 1
            else Paragraph(safe_text(text), margin(label, place))
            for label, text, place in cluster_text.details(report, cluster)
        ]
        notes = [Paragraph(safe_text(notice, "$warning"), margin("! note")) for notice in notices]
        self.set_title(cluster_text.heading(cluster))
        self.scroll_to_line(0)
        self.show(paragraphs + notes)
