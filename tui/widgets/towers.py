"""The panel that shows each tower's latest throughput, loss and memory."""

from collections.abc import Sequence

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Step, Tower
from gputui.engine.tasks.traits import TaskTraits
from gputui.engine.text import format_bytes
from gputui.tui import formats
from gputui.tui.run_traits import traits_of
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.panel import Panel
from gputui.tui.widgets.table import Cell, Column, TextTable


class TowerTable(Panel):
    """Shows a row for each tower, which may be a learner of a downpour run or a script's rank.

    A single tower gets one line, with no border and no headings.
    """

    BORDER_TITLE = "towers"
    EMPTY_TEXT = "no devices yet"
    PINNED_LINES = 1

    def show(self, view: View) -> None:
        is_single = len(_devices(view)) <= 1
        self.set_class(is_single, "-single")
        self.can_focus = not is_single
        super().show(view)

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        devices, recent, ranks = _devices(view), view.history.recent, self.traits.towers_are_ranks
        # Steps from before a move to other devices do not describe the current ones.
        steps = [s for s in recent if tuple(t.device for t in s.towers) == devices]
        towers = steps[-1].towers if steps else [Tower(device=device) for device in devices]
        if not towers:
            return []
        fresh = view.status.state == "running"
        as_of = f"as of step {steps[-1].step:,}" if steps and not fresh else ""
        if len(towers) == 1:
            line = _single_line(towers[0], steps, self.traits, as_of, width)
            return [line if fresh else _faded(line)]
        self.set_caption(Content(as_of))
        losses = [formats.task_loss(self.traits, tower.loss, digits=3) for tower in towers]
        learners = view.status.mode == "downpour"
        self.set_title("learners" if learners else "ranks" if ranks else self.BORDER_TITLE)
        widest = max(5, *map(len, losses))
        columns = _columns(towers, self.traits, loss_width=widest, learners=learners)
        table = TextTable.fitted(columns, width)
        rows = [
            table.row(_cells(index, tower, steps) | {"loss": losses[index]})
            for index, tower in enumerate(towers)
        ]
        return [table.heading(), *(row if fresh else _faded(row) for row in rows)]


def _devices(view: View) -> tuple[str, ...]:
    if not traits_of(view.status).towers_are_ranks:
        return view.status.devices
    # There need not be a rank for each device.
    latest = next((step.towers for step in reversed(view.history.recent) if step.towers), [])
    return tuple(tower.device for tower in latest)


def _single_line(
    tower: Tower, steps: Sequence[Step], traits: TaskTraits, as_of: str, width: int
) -> Content:
    """Label each figure that is known. The loss is the run's own, which is shown above."""
    cells, unit = _cells(0, tower, steps), traits.short_throughput_unit or traits.throughput_unit
    columns = [Column("device", len(tower.device), "", left=True)]

    def add(name: str, optional: int, *parts: str | Content | tuple[str, str]) -> None:
        cells[name] = text = Content.assemble(*parts)
        columns.append(Column(name, text.cell_length, "", optional=optional))

    if tower.rate is not None:
        add("throughput", 0, f"{cells['throughput']:>5}", (f" {unit}", "$muted"))
        columns.append(Column("history", 7, "", left=True, grows=23, optional=5))
    if tower.trouble:
        add("stale", 0, _staleness(tower))
    for name, label, optional in (("real", "real", 4), ("busy", "busy", 2), ("memory", "mem", 1)):
        if cells[name] != formats.UNKNOWN:
            add(name, optional, (f"{label} ", "$muted"), f"{cells[name]:>3}")
    if tower.temperature is not None:
        add("temp", 3, formats.temperature(tower.temperature))
    if as_of:
        add("as of", 6, as_of)
    return TextTable.fitted(columns, width).row(cells)


def _columns(
    towers: Sequence[Tower], traits: TaskTraits, *, loss_width: int, learners: bool
) -> list[Column]:
    on_cpu = all(map(_on_cpu, towers))
    rows = max(len(_rows(tower)) for tower in towers)
    drop_rows_early = traits.padded_batches or rows >= 10  # to leave room for the history column
    padding = [
        Column("padding", 11, "real/padded", optional=1),
        Column("real", 4),
        Column("real bar", 8, "", grows=24, optional=6),
    ]
    troubled = any(tower.trouble for tower in towers)
    learner_columns = [Column("updates", 7), Column("stale", 11 if troubled else 5)]
    batch_columns = [Column("rows", rows, optional=5 if drop_rows_early else 2)]
    ranks = traits.towers_are_ranks
    columns = [
        Column("tower", len(str(len(towers) - 1)), "#", optional=0 if ranks else 5),
        Column("device", max(len(tower.device) for tower in towers), left=True),
        *(learner_columns if learners else [] if ranks else batch_columns),
        Column("throughput", 5, traits.short_throughput_unit or traits.throughput_unit),
        Column("history", 7, "", left=True, grows=73, optional=4),
        Column("loss", loss_width),
        *(padding if traits.padded_batches else []),
        Column("busy", 4),
        Column("busy bar", 8, "", grows=32, optional=6),
        Column("memory", 13, "worker memory" if on_cpu and not ranks else None, optional=1),
    ]
    if not on_cpu:
        columns.append(Column("memory bar", 8, "", grows=32, optional=7))
    if not on_cpu or any(tower.temperature is not None for tower in towers):
        columns.append(Column("temp", 6, optional=3))
    return columns


def _cells(index: int, tower: Tower, steps: Sequence[Step]) -> dict[str, Cell]:
    throughputs = [step.towers[index].rate for step in steps]
    used = tower.memory / tower.memory_total if tower.memory and tower.memory_total else None
    real = tower.tokens / tower.padded if tower.tokens is not None and tower.padded else None
    counts = f"{formats.throughput(tower.tokens)}/{formats.throughput(tower.padded)}"
    return {
        "tower": str(index),
        "device": safe_text(tower.device, "bold"),
        "rows": _rows(tower),
        "updates": formats.UNKNOWN if tower.updates is None else _count(tower.updates),
        "stale": _staleness(tower),
        "throughput": formats.throughput(tower.rate),
        "history": lambda width: indicators.sparkline(throughputs, width, "$train 40%"),
        "padding": formats.UNKNOWN if real is None else counts,
        "real": formats.share(real),
        "real bar": lambda width: indicators.bar(real, width, "$train"),
        "busy": formats.share(tower.busy),
        "busy bar": lambda width: indicators.bar(tower.busy, width, "$good"),
        "memory": _memory(tower),
        "memory bar": lambda width: indicators.bar(used, width),
        "temp": formats.temperature(tower.temperature),
    }


def _faded(row: Content) -> Content:
    """Remove a row's colours, to show that its values are out of date."""
    coloured = (s for s in row.spans if str(s.style).startswith("$") and s.style != "$muted")
    spans = [span._replace(style="$border") for span in coloured]
    return Content.styled(row.plain, "$muted").add_spans(spans)


def _on_cpu(tower: Tower) -> bool:
    return tower.device.split()[-2:-1] == ["CPU"]  # with several hosts, the host's name comes first


def _count(updates: int) -> str:
    return f"{updates:,}" if updates < 10**6 else formats.throughput(updates)


def _staleness(tower: Tower) -> str | Content:
    if tower.trouble:
        return Content.styled(f"✗ {tower.trouble}", "$bad")
    return formats.UNKNOWN if tower.staleness is None else f"{tower.staleness:.1f}"


def _rows(tower: Tower) -> str:
    return f"{tower.rows[0]:,}–{tower.rows[1] - 1:,}" if tower.rows else formats.UNKNOWN


def _memory(tower: Tower) -> str:
    if tower.memory is None:
        return formats.UNKNOWN
    if tower.memory_total is None or _on_cpu(tower):
        return format_bytes(tower.memory)
    return formats.memory_use(tower.memory, tower.memory_total)
