"""The columns of the list of runs, and the cells of a row."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

from rich.cells import cell_len
from textual.content import Content

from gputui.engine.client import Status
from gputui.tui import formats, queue_text
from gputui.tui.listing import settings
from gputui.tui.listing.rows import Row
from gputui.tui.listing.selection import Listing
from gputui.tui.run_traits import traits_of
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.table import Cell, Column, TextTable

_MIN_BAR_WIDTH = 24
_MIN_NAME_WIDTH = 18
_MIN_SHARING_WIDTH = 17
_MAX_TEXT_WIDTH = 24
_MAX_SETTING_WIDTH = 14
_FOLDED, _UNFOLDED, _NESTED = "+ ", "- ", "  "
_SETTING = "setting "

_DROPPED_FIRST = (
    *("unit", 5, 4, "step", 3, "ETA", "bar", "devices", 2),
    *("model", "age", 1, "sharing", "tags", 0, "result"),
)
"""The order in which columns go as the table narrows. A number is a setting's place."""


def _rank(name: str | int) -> int:
    return len(_DROPPED_FIRST) - _DROPPED_FIRST.index(name)


def fit(listing: Listing, width: int) -> TextTable:
    """Fit the columns. The one that the list is sorted by is never dropped.

    The unit column is kept only if it leaves enough room for the bar.
    """
    columns = [
        replace(column, optional=0) if _sorts_by(listing, column) else column
        for column in _columns(listing, width)
    ]
    if TextTable.fitted(columns, width - _MIN_BAR_WIDTH).has("unit"):
        return TextTable.fitted(columns, width)
    return TextTable.fitted([column for column in columns if column.name != "unit"], width)


def heading(table: TextTable, listing: Listing) -> Content:
    """Return the headings, with the one that the list is sorted by underlined."""
    cells = {
        column.name: safe_text(column.heading, "underline" if _sorts_by(listing, column) else "")
        for column in table.columns
    }
    return table.row(cells).stylize("$muted")


def _sorts_by(listing: Listing, column: Column) -> bool:
    order = listing.order
    return order != "age" and column.name in (order, f"score {order}", _SETTING + order)


def _columns(listing: Listing, width: int) -> list[Column]:
    rows = listing.rows
    runs = [row.status for row in rows]
    name = max(cell_len(run.name) for run in runs) + 2 * any(row.sweep for row in rows)
    model = min(max(len(_model(run)) for run in runs), _MAX_TEXT_WIDTH)
    # Thousands of runs have few different values of these, so only one of each is formatted.
    by_task = {run.task: run for run in runs}.values()
    unit = max(len(traits_of(run).loss_unit) for run in by_task)
    devices = max(map(len, map(_devices, {run.devices: run for run in runs}.values())))
    furthest = max(runs, key=lambda run: len(str(run.step)) + len(str(run.total_steps or "")))
    tags = max(cell_len(" ".join(tags)) for tags in {run.tags for run in runs})
    exit_text = max((len(_exit_text(run)) for run in runs if run.exit_code), default=0)
    result, room = _rank("result"), max(_MIN_NAME_WIDTH, width // 4)
    live = [run for run in runs if run.live]
    eta = 7 if live else 0
    sharing = max((len(_sharing(run)) for run in live), default=0)
    sharing_room = max(_MIN_SHARING_WIDTH, width // 4)
    state = max((len(_state(run)) for run in live), default=0)
    columns = [
        Column("name", min(name, room), left=True, grows=max(name - room, 0) + 4),
        Column("state", max(state, 10), left=True, grows=2),
        Column("tags", min(tags, 10), left=True, grows=max(tags - 10, 0), optional=_rank("tags")),
        Column("model", model, left=True, grows=4, optional=_rank("model")),
        *(_setting_column(listing, place) for place in range(len(listing.settings))),
        Column("devices", devices, left=True, grows=4, optional=_rank("devices")),
        Column(
            "sharing",
            min(sharing, sharing_room),
            left=True,
            grows=max(sharing - sharing_room, 0),
            optional=_rank("sharing"),
        ),
        Column("step", len(_steps(furthest)) + 1, optional=_rank("step")),
        Column("bar", 6, "", grows=40, optional=_rank("bar")),
        Column("done", max(4, exit_text)),
        Column("ETA", eta, grows=2, optional=_rank("ETA")),
        Column("best loss", 9, grows=2, optional=result),
        Column("unit", unit, "", left=True, optional=_rank("unit")),
        *(
            Column(f"score {name}", 5, formats.metric_title(name), grows=2, optional=result)
            for name in listing.scores
        ),
        Column("age", 4, grows=2, optional=_rank("age")),
    ]
    return [column for column in columns if column.width]


def _setting_column(listing: Listing, place: int) -> Column:
    key = listing.settings[place]
    values = {row.settings.get(key) for row in listing.rows}
    widest = max(cell_len(settings.text(value)) for value in values)
    return Column(
        _SETTING + key,
        min(widest, _MAX_SETTING_WIDTH),
        settings.title(key, listing.settings),
        left=any(isinstance(value, str | tuple) for value in values),
        grows=min(max(widest - _MAX_SETTING_WIDTH, 0), _MAX_TEXT_WIDTH),
        optional=_rank(place),
    )


def line(table: TextTable, listing: Listing, row: Row, age: str) -> Content:
    """Return a row's line. A sweep's name follows a sign of whether it is folded."""
    prefix = _NESTED if listing.is_nested(row) else ""
    if row.sweep:
        prefix = _UNFOLDED if row.status.name in listing.unfolded else _FOLDED
    return _line(table, row, prefix, age)


@lru_cache(maxsize=256)
def _line(table: TextTable, row: Row, prefix: str, age: str) -> Content:
    run = row.status
    traits, done = traits_of(run), indicators.progress(run)
    unit = "" if run.best_loss is None else traits.loss_unit
    name = safe_text(run.name, "" if prefix == _NESTED else "bold")
    cells: dict[str, Cell] = defaultdict(str)  # other tasks' scores and settings stay empty
    cells |= {
        "name": lambda width: Content.styled(prefix, "$accent") + _cut(name, width - len(prefix)),
        "state": _state(run),
        "sharing": Content.styled(_sharing(run), "$muted"),
        "tags": safe_text(" ".join(run.tags), "$accent"),
        "model": safe_text(_model(run)),
        "devices": "" if row.sweep and not run.devices else safe_text(_devices(run)),
        "step": _steps(run),
        "bar": lambda width: indicators.bar(done, width, indicators.state_color(run)),
        "done": formats.share(done),
        "ETA": formats.duration(run.eta) if run.state == "running" and not row.sweep else "",
        "best loss": _best(run),
        "unit": Content.styled(unit, "$muted"),
        "age": Content.styled(age, "$muted"),
    }
    for column in table.columns:
        if (key := column.name.removeprefix(_SETTING)) in row.settings:
            cells[_SETTING + key] = safe_text(settings.text(row.settings[key]))
    if metric := traits.headline_metric:
        cells[f"score {metric}"] = formats.metric_value(metric, run.best_scores.get(metric))
    if not (traits.known_end or run.total_steps):
        cells |= {"bar": lambda width: _phase_text(run, width), "done": "", "ETA": ""}
    if exit_text := _exit_text(run):
        cells["done"] = Content.styled(exit_text, "$bad")
    return table.row(cells)


def _cut(name: Content, width: int) -> Content:
    """Shorten a name in its middle, since the names of related runs differ at their ends."""
    if name.cell_length <= width or name.cell_length != len(name):
        return name
    end = width // 2
    return name.truncate(width - end, ellipsis=True) + name[len(name) - end :]


def _state(run: Status) -> Content:
    place = f" #{run.queue_place}" if run.queue_place else ""
    return indicators.state(run) + Content.styled(place, "$muted")


def _sharing(run: Status) -> str:
    """Say briefly when a queued run starts, and on what terms a live run has its devices."""
    if not run.live:
        return ""
    starts = queue_text.start(run)
    return ", ".join(
        filter(None, [starts, queue_text.tower_range(run), *queue_text.run_terms(run)])
    )


def _model(run: Status) -> str:
    return f"{run.model} k={run.k}" if run.k else run.model


def _exit_text(run: Status) -> str:
    return f"exit {run.exit_code}" if run.exit_code and run.state == "failed" else ""


def _best(run: Status) -> str:
    if run.command and run.best_loss is None:  # only a gate would give it one
        return ""
    return formats.task_loss(traits_of(run), run.best_loss, digits=4)


def _phase_text(run: Status, width: int) -> Content:
    """Return the phase, cut at its colon if too long, or else the points or the command."""
    size = f"{run.n_points:,} points" if run.n_points else ""
    if run.command and run.phase in ("", "training", run.state):
        command = safe_text(formats.short_command(run.command), "$muted")
        return command.truncate(width, ellipsis=True, pad=True)
    choices = (
        (run.phase, run.phase.partition(":")[0]) if run.phase not in ("", run.state) else (size,)
    )
    fitting = next((words for words in choices if len(words) <= width), "")
    return safe_text(fitting, "$muted").truncate(width, pad=True)


def _steps(run: Status) -> str:
    return formats.out_of(run.step, run.total_steps)


def _devices(run: Status) -> str:
    """Format as `GPU 0,2`, or as `8 × GPU` if numbers or host names would crowd the table."""
    if not run.devices:
        return formats.UNKNOWN
    host, _, kind = run.devices[0].rpartition(" ")[0].rpartition(" ")
    if host or len(run.devices) > 3:
        return f"{len(run.devices)} × {kind}"
    return f"{kind} {','.join(device.partition(' ')[2] for device in run.devices)}"
