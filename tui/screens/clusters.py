"""The screen that lists a run's clusters, and describes the selected one."""

from collections.abc import Callable
from itertools import cycle
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input

from gputui.engine.client import Answer, GputuiError, Run
from gputui.engine.descriptions import ClusterReport, ClusterSummary
from gputui.engine.text import pluralize
from gputui.tui import cluster_text, keys
from gputui.tui.keys import clusters as cluster_keys
from gputui.tui.keys.contexts import is_displaced
from gputui.tui.screens.form import error_message
from gputui.tui.text import safe_text, toast
from gputui.tui.widgets.cluster_panels import ClusterDetails, ClusterList, SelectedScatter
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import BRAND
from gputui.tui.widgets.line_view import LineView, spread

_ROWS = 5
_ORDERS: dict[str, Callable[[ClusterSummary], float]] = {
    "size": lambda cluster: -cluster.size,
    "spread": lambda cluster: -(cluster.spread or 0),
    "number": lambda cluster: cluster.cluster,
}


class ClustersHeader(LineView):
    """Names the run and the step that is described, beside the state of the description."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._run_name, self._overview, self._state = name, "", Content()

    def show(self, overview: str, state: Content) -> None:
        self._overview, self._state = overview, state
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        overview = Content.styled(f" · {self._overview}" if self._overview else "", "$muted")
        return [spread(BRAND + safe_text(self._run_name, "bold") + overview, self._state, width)]


class ClustersScreen(Screen[None]):
    """Describes the run's best checkpoint, which stays on the screen until it is refreshed."""

    BINDINGS: ClassVar[list[BindingType]] = [*cluster_keys.ON_CLUSTERS]
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (64, "-medium"), (120, "-wide")]  # noqa: RUF012
    AUTO_FOCUS = "ClusterList"

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._answer: Answer | None = None
        self._orders = cycle(_ORDERS)
        self._order = next(self._orders)
        self._searched: dict[int, str] = {}
        self._header, self._list = ClustersHeader(run.name), ClusterList()
        self._scatter, self._details = SelectedScatter(), ClusterDetails()
        self._search = Input(placeholder="a word, a category, a column or a number", compact=True)

    def compose(self) -> ComposeResult:
        yield self._header
        yield Container(self._list, self._scatter, self._details, id="described")
        yield self._search
        yield KeyLine([key for key in cluster_keys.ON_CLUSTERS if not is_displaced(key.action)], 3)

    def on_mount(self) -> None:
        self._search.display = False
        self._list.set_title("clusters")
        self._load()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_typed = action == cluster_keys.FIND.action and self._search.has_focus
        return not (is_typed or is_displaced(action))

    def action_refresh_clusters(self) -> None:
        self._load()

    @work(exclusive=True)
    async def _load(self) -> None:
        self._show_state(Content.styled("describing…", "$muted"))
        if not self._answer:
            self._details.show_message("reading the points…")
        try:
            self._answer = await self._run.describe(rows=_ROWS, plot=True)
            is_live = (await self._run.status()).live
        except (GputuiError, OSError) as error:
            self._show_state(Content.styled("✗ failed", "$warning"))
            if self._answer:
                toast(self.app, error_message(error), "error")
            else:
                self._details.show_message(error_message(error), "$warning")
            return
        self._searched = {}
        notes = len(self._answer.notices)
        states = [f"! {pluralize(notes, 'note')}"] * bool(notes) + ["the run goes on"] * is_live
        self._show_state(Content.styled("  ".join(states), "$warning" if notes else "$muted"))
        self._list_clusters(keep_selection=True)

    def action_sort_clusters(self) -> None:
        self._order = next(self._orders)
        self._list_clusters(keep_selection=False)

    def action_find_cluster(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    async def action_leave_clusters(self) -> None:
        if self._search.display:
            self._search.value, self._search.display = "", False
            self._list.focus()
        else:
            await self.app.action_pop_screen()

    def on_input_changed(self) -> None:
        self._list_clusters(keep_selection=not self._search.value)

    def on_input_submitted(self) -> None:
        self._search.display = bool(self._search.value)
        self._list.focus()

    def on_cursor_list_moved(self) -> None:
        self._show_selected()

    @property
    def _report(self) -> ClusterReport | None:
        return self._answer.description if self._answer else None

    def _show_state(self, state: Content) -> None:
        answer, report = self._answer, self._report
        overview = cluster_text.overview(report, answer.step) if answer and report else ""
        self._header.show(overview, state)

    def _list_clusters(self, *, keep_selection: bool) -> None:
        if not (report := self._report):
            return
        wanted, before = self._search.value.strip().casefold(), self._list.selected
        found = [each for each in report.clusters if self._matches(report, each, wanted)]
        found.sort(key=_ORDERS[self._order])
        count = f"{len(found):,} of {report.k:,} " if wanted else ""
        self._list.set_title(f"{count}clusters by {self._order}")
        self._list.show(found, self._order, before.cluster if before and keep_selection else None)
        self._show_selected()

    def _matches(self, report: ClusterReport, cluster: ClusterSummary, wanted: str) -> bool:
        if not wanted:
            return True
        if wanted.isascii() and wanted.isdigit():
            return str(cluster.cluster) == wanted
        if cluster.cluster not in self._searched:
            lines = (line.text for line in cluster_text.details(report, cluster))
            self._searched[cluster.cluster] = "\n".join(lines).casefold()
        return wanted in self._searched[cluster.cluster]

    def _show_selected(self) -> None:
        if not (self._answer and (report := self._report)):
            return
        cluster = self._list.selected
        self._scatter.show(report.plot, cluster.cluster if cluster else None)
        if cluster:
            self._details.describe(report, cluster, self._answer.notices)
        else:
            back = keys.labels(cluster_keys.BACK)[0]
            self._details.show_message(f"no cluster matches; {back} lists them all")
