"""Chooses the panels and keys of a run's screen from its task's traits.

The style sheet sizes the panels, by the ids and classes that are given here.
"""

from collections.abc import Callable

from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from gputui.engine.client import Run
from gputui.engine.tasks.traits import PanelKind, TaskTraits
from gputui.tui import keys
from gputui.tui.keys import actions, clusters, logs
from gputui.tui.keys.contexts import is_displaced
from gputui.tui.screens.footer_keys import LAST_KEYS
from gputui.tui.widgets.answers import LatestAnswers
from gputui.tui.widgets.breath_ledger import BreathLedger
from gputui.tui.widgets.chart import InertiaChart, LossChart, MetricChart
from gputui.tui.widgets.classes import ClassResults
from gputui.tui.widgets.clusters import ClusterLayout, ClusterScatter, ClusterSizes
from gputui.tui.widgets.k_choice import FitTable, InertiaByK, ScoreChart
from gputui.tui.widgets.ledger import Ledger
from gputui.tui.widgets.log import RunLog
from gputui.tui.widgets.program_panels import ProgramPanels
from gputui.tui.widgets.sample import LatestSample
from gputui.tui.widgets.towers import TowerTable
from gputui.tui.widgets.translations import LatestTranslations

ALL_KEYS: tuple[Binding, ...] = (
    *(key for key in keys.ON_RUN if key not in LAST_KEYS),
    logs.OPEN,
    clusters.OPEN,
    *LAST_KEYS,
    *actions.ON_RUN,
)

_TEXT_PANELS: dict[PanelKind, Callable[[], Widget]] = {
    "text sample": LatestSample,
    "answers": LatestAnswers,
    "translations": LatestTranslations,
    "classes": ClassResults,
}


def panels_for(traits: TaskTraits, run: Run, *, chooses_k: bool = False) -> list[Widget]:
    """Build the panels: charts and a ledger, then the towers, then any text beside the log."""
    if "scatter" in traits.panels:
        return _cluster_panels(chooses_k)
    if "output" in traits.panels:
        return [ProgramPanels(run)]
    text_panels = [_TEXT_PANELS[kind]() for kind in traits.panels]
    classes = "" if set(traits.panels) - {"classes"} else "-log-only"
    if {"translations", "answers"} & set(traits.panels):
        classes = "-examples"
    return [
        Horizontal(LossChart(), MetricChart(), Ledger(), id="chart-row", classes=classes),
        TowerTable(),
        Horizontal(*text_panels, RunLog(), id="text-row", classes=classes),
    ]


def keys_for(traits: TaskTraits, *, chooses_k: bool = False) -> tuple[Binding, ...]:
    """Return the keys that apply to a run of this task."""
    applies = {
        actions.LOWER_K: chooses_k and not is_displaced(actions.LOWER_K.action),
        actions.HIGHER_K: chooses_k and not is_displaced(actions.HIGHER_K.action),
        keys.LEARNING_RATE: traits.has_learning_rate,
        actions.REFIT: traits.has_learning_rate and traits.known_end,
        keys.METRIC: "scatter" not in traits.panels,  # that layout has no chart of metrics
        keys.METRIC_LIST: "scatter" not in traits.panels,
        clusters.OPEN: "clusters" in traits.features and not is_displaced(clusters.OPEN.action),
        actions.ASK: bool(traits.features & {"sample", "translate"}),
    }
    return tuple(key for key in ALL_KEYS if applies.get(key, True))


def _cluster_panels(chooses_k: bool) -> list[Widget]:
    """Build two columns: the scatter plot needs most of the screen's height."""
    layout = ClusterLayout()
    results: list[Widget] = (
        [Horizontal(ScoreChart(), InertiaByK(), id="by-k"), FitTable()]
        if chooses_k
        else [InertiaChart(), BreathLedger()]
    )
    return [
        Horizontal(
            Vertical(ClusterScatter(layout), ClusterSizes(layout), RunLog(), id="clusters"),
            Vertical(*results, TowerTable(), id="convergence"),
        )
    ]
