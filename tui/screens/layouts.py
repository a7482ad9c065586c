"""What a run's screen holds for each task. The style sheet sizes it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from gputui.tui import keys
from gputui.tui.keys import actions
from gputui.tui.widgets.breath_ledger import BreathLedger
from gputui.tui.widgets.chart import InertiaChart, LossChart, MetricChart
from gputui.tui.widgets.clusters import ClusterLayout, ClusterScatter, ClusterSizes
from gputui.tui.widgets.ledger import Ledger
from gputui.tui.widgets.log import RunLog
from gputui.tui.widgets.sample import LatestSample
from gputui.tui.widgets.towers import FrameTowers, PairTowers, PointTowers, TowerTable
from gputui.tui.widgets.translations import LatestTranslations


@dataclass(frozen=True)
class Layout:
    panels: Callable[[], Iterator[Widget]]
    keys: tuple[Binding, ...]


def _language() -> Iterator[Widget]:
    yield Horizontal(LossChart(), MetricChart(), Ledger(), id="learning")
    yield TowerTable()
    yield Horizontal(LatestSample(), RunLog(), id="words")


def _translation() -> Iterator[Widget]:
    yield Horizontal(LossChart(), MetricChart(), Ledger(), id="learning", classes="-translation")
    yield PairTowers()
    yield Horizontal(LatestTranslations(), RunLog(), id="words", classes="-translation")


def _frames() -> Iterator[Widget]:
    yield Horizontal(LossChart(), MetricChart(), Ledger(), id="learning", classes="-frames")
    yield FrameTowers()
    yield Horizontal(RunLog(), id="words", classes="-frames")


def _kmeans() -> Iterator[Widget]:
    plane = ClusterLayout()
    yield Horizontal(
        Vertical(ClusterScatter(plane), ClusterSizes(plane), RunLog(), id="clusters"),
        Vertical(InertiaChart(), BreathLedger(), PointTowers(), id="descent"),
    )


KEYS = (*keys.ON_RUN, *actions.ON_RUN)


def _without(*unused: Binding) -> tuple[Binding, ...]:
    return tuple(key for key in KEYS if key not in unused)


LANGUAGE = Layout(_language, KEYS)
TRANSLATION = Layout(_translation, KEYS)
FRAMES = Layout(_frames, _without(actions.ASK))
KMEANS = Layout(_kmeans, _without(keys.RATE, keys.METRIC, actions.ASK))


def of(task: str) -> Layout:
    return {"translation": TRANSLATION, "frames": FRAMES, "kmeans": KMEANS}.get(task, LANGUAGE)
