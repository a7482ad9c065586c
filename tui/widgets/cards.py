"""Widgets for the machine's GPUs: a table of them, and the recent history of the selected one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from textual import events
from textual.content import Content
from textual.message import Message

from gputui.engine.client import Holder, QueueReport
from gputui.engine.devices.usage import Usage
from gputui.engine.runs.status import State
from gputui.tui import formats, monitor, queue_text
from gputui.tui.monitor import MachineSnapshot
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.line_view import LineView, spread
from gputui.tui.widgets.table import Cell, Column, TextTable

_GIB = 2**30
_HOT_CELSIUS = 85
_MIN_WIDE_WIDTH = 110
_TREND_GAP = 3
_MAX_NAMES_WIDTH, _MAX_TERMS_WIDTH, _MAX_WAITING_WIDTH = 10, 14, 10
"""Text that is wider than these is cut before any column is dropped for it."""


class CardTable(LineView, can_focus=True):
    """A table with a row for each GPU, one of which is selected."""

    PINNED_LINES = 1

    class Selected(Message):
        """Posted when the user selects a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self._snapshot: MachineSnapshot | None = None
        self.cursor = 0

    def show(self, snapshot: MachineSnapshot) -> None:
        self._snapshot = snapshot
        self.cursor = min(self.cursor, len(snapshot.devices) - 1)
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if self._snapshot is None:
            return [Content.styled("asking the driver…", "$muted")]
        wide = width >= _MIN_WIDE_WIDTH
        rows = [_cells(d, self._snapshot, wide) for d in self._snapshot.devices]
        cards = self._snapshot.devices[0].label != "CPU"
        columns = _columns(rows, wide, cards)
        if not TextTable.fitted(columns, width - 2).has("history"):  # which has the heading
            columns = [replace(c, title=None) if c.name == "util" else c for c in columns]
        table = TextTable.fitted(columns, width - 2)
        lines = [table.heading().pad_left(2)]
        for index, (device, cells) in enumerate(zip(self._snapshot.devices, rows, strict=True)):
            row = table.row(cells)
            if device.error:
                row = safe_text(f"{device.label}  {indicators.REJECTED} {device.error}", "$bad")
            lines.append(indicators.selectable(row, width, selected=index == self.cursor))
        return lines

    def action_move(self, lines: int) -> None:
        if self._snapshot:
            self.cursor = min(max(self.cursor + lines, 0), len(self._snapshot.devices) - 1)
            self.redraw()
            self.reveal(self.PINNED_LINES + self.cursor)
            self.post_message(self.Selected())

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and offset.y >= self.PINNED_LINES:
            self.action_move(self.index_at(offset.y) - self.PINNED_LINES - self.cursor)


def _columns(rows: Sequence[dict[str, Cell]], wide: bool, cards: bool) -> list[Column]:
    def widest(name: str) -> int:
        return max(len(cell) for row in rows if isinstance(cell := row[name], str | Content))

    sensors = [Column("temp", 5, optional=2), Column("power", widest("power"), optional=3)]

    def text(name: str, least: int, optional: int = 0) -> list[Column]:
        spare = max(widest(name) - least, 0)
        column = Column(name, widest(name) - spare, left=True, grows=spare, optional=optional)
        return [column] if widest(name) else []

    queue = [
        *([Column("for", widest("for"))] if widest("for") else []),
        *text("terms", _MAX_TERMS_WIDTH + 8 * wide),
        *text("ends", widest("ends"), optional=4 if wide else 6),
        *text("waiting", _MAX_WAITING_WIDTH, optional=1),
    ]
    names = [Column("used by", 10, left=True, grows=30, optional=1)]
    return [
        Column("device", widest("device"), left=True),
        Column("model", widest("model"), left=True, optional=5),
        Column("history", 6, "utilisation" if wide else "util", left=True, grows=34, optional=4),
        Column("util", 4, ""),
        *([Column("bar", 8, "", grows=12, optional=6)] if wide or not cards else []),
        Column("memory", widest("memory")),
        *(sensors if cards else []),
        *(text("used by", _MAX_NAMES_WIDTH) if queue else names),
        *queue,
    ]


def _cells(device: Usage, snapshot: MachineSnapshot, wide: bool) -> dict[str, Cell]:
    loads = [reading.utilisation for reading in snapshot.history[device.label]]
    hot = (device.temperature or 0) >= _HOT_CELSIUS
    holders = [] if device.label == "CPU" else snapshot.queue.holders_of(device.label)
    return {
        "device": safe_text(device.label, "bold" if device.label == device.card else ""),
        "model": safe_text(_model(device.name, wide), "$muted"),
        "history": lambda width: indicators.sparkline(loads, width, "$train", top=1).pad_left(
            max(width - len(loads), 0)
        ),
        "util": formats.share(device.utilisation),
        "bar": lambda width: indicators.bar(_memory_fraction(device), width),
        "memory": _memory(device),
        "temp": Content.styled(_temperature(device), "bold $warning" if hot else ""),
        "power": _power(device),
        "used by": _users(device, holders, snapshot.run_states),
        **_queue_cells(device.label, holders, snapshot.queue),
    }


def _queue_cells(label: str, holders: Sequence[Holder], queue: QueueReport) -> dict[str, Cell]:
    """Sum up a card's holders, and name the first of those who wait for it."""
    terms, kept_for = Content(), queue.kept_for(label)
    if len(holders) == 1:
        terms = safe_text(", ".join(queue_text.holder_terms(holders[0], label)))
    elif holders:
        shares = [holder.memory or 0 for holder in holders]
        declared = f", {queue_text.size(sum(shares))}" if all(shares) else ""
        terms = Content(f"{len(holders)} runs{declared}")
    elif kept_for:
        terms = safe_text(f"kept for {kept_for.user}")
    elif (queue.holders or queue.waiting) and any(
        card.label == label and card.state == "outside" for card in queue.cards
    ):
        terms = Content("not claimed")
    is_recalled = any(label in holder.recalled for holder in holders)
    ends = [holder.ends_at or 0 for holder in holders]
    waiting = queue.waiting_for(label)
    more = f" +{len(waiting) - 1:,}" if len(waiting) > 1 else ""
    first = kept_for or next(iter(waiting), None)
    return {
        "for": formats.age(queue.time - min(h.since for h in holders)) if holders else "",
        "terms": terms.stylize("$warning" if is_recalled else "$muted"),
        "ends": queue_text.time_until(max(ends), queue.time) if ends and all(ends) else "",
        "waiting": safe_text(first.user if first else "") + Content.styled(more, "$muted"),
    }


def _model(name: str, wide: bool) -> str:
    """Shorten a GPU's name to `H100 80GB HBM3` or just `H100`, or to `2g.20gb` for a MIG slice."""
    name = re.sub(r"^(.* MIG |NVIDIA )?(GeForce |Tesla )?", "", name)
    short = re.match(r"[^\d]*\d[^ -]*( cores)?", name)
    return name if wide or not short else short[0]


def _users(device: Usage, holders: Sequence[Holder], states: Mapping[str, State]) -> Content:
    """Name the card's holders, whether or not the driver sees them yet, and its other users."""
    if not holders and (device.partitioned or device.processes is None):
        return Content.styled("MIG" if device.partitioned else formats.UNKNOWN, "$muted")
    seen = device.processes or ()
    runs = sorted(set(filter(None, [*(p.run for p in seen), *(h.run for h in holders)])))
    # A process whose owner is hidden is most likely the holder's.
    users = {p.user or "unknown" for p in seen if not p.run and (p.user or not holders)}
    others = sorted(users | {h.user for h in holders if not (h.run or (h.own and runs))})
    names = [
        *(indicators.own_run(run, states[run]) for run in runs if states[run] != "queued"),
        *map(safe_text, others),
    ]
    # In a container NVML does not list other containers' processes, but their memory still counts.
    hidden = device.label != "CPU" and (device.memory or 0) > _GIB
    return Content(", ").join(names) or Content.styled("unknown" if hidden else "idle", "$muted")


def _memory_fraction(device: Usage) -> float | None:
    if device.memory is None or not device.memory_total:
        return None
    return device.memory / device.memory_total


def _memory(device: Usage) -> str:
    if device.memory is None or device.memory_total is None:
        return formats.UNKNOWN
    return formats.memory_use(device.memory, device.memory_total)


def _temperature(device: Usage) -> str:
    return formats.temperature(device.temperature)


def _power(device: Usage) -> str:
    if device.power is None:
        return formats.UNKNOWN
    return f"{device.power:.0f}" + (f"/{device.power_limit:.0f} W" if device.power_limit else " W")


@dataclass(frozen=True)
class _Trend:
    title: str
    style: str
    text: Callable[[Usage], str]
    share: Callable[[Usage], float | None]


_TRENDS = (
    _Trend("util", "$train", lambda d: formats.share(d.utilisation), lambda d: d.utilisation),
    _Trend("mem", "$accent", _memory, _memory_fraction),
    _Trend("temp", "$warning", _temperature, lambda d: d.temperature and d.temperature / 100),
    _Trend(
        "power", "$good", _power, lambda d: d.power and d.power_limit and d.power / d.power_limit
    ),
)


class CardHistory(LineView):
    """Charts a GPU's recent readings, on scales from 0 to the GPU's limit, or to 100 °C."""

    def __init__(self) -> None:
        super().__init__()
        self._readings: Sequence[Usage] = ()

    def show(self, readings: Sequence[Usage]) -> None:
        self._readings = readings
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if not self._readings:
            return []
        now = self._readings[-1]
        self.set_title(f"{now.label} · {now.name}" if now.name else now.label)
        trends = _TRENDS[:2] if now.label == "CPU" else _TRENDS
        across = 2 if height >= 12 else len(trends)
        block_width = (width - _TREND_GAP * (across - 1)) // across
        if block_width < 1:
            return []
        self.set_caption(Content(f"last {formats.duration(block_width * monitor.POLL_SECONDS)}"))
        block_height = height // (len(trends) // across)
        blocks = [self._block(trend, block_width, block_height) for trend in trends]
        return [
            Content(" " * _TREND_GAP).join(parts)
            for first in range(0, len(blocks), across)
            for parts in zip(*blocks[first : first + across], strict=True)
        ]

    def _block(self, trend: _Trend, width: int, height: int) -> list[Content]:
        value = trend.text(self._readings[-1])
        title = spread(Content.styled(trend.title, "$muted"), Content(value), width)
        shares = [trend.share(reading) for reading in self._readings[-width:]]
        return [title, *indicators.area(shares, width, height - 1, trend.style)]
