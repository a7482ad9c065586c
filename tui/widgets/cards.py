"""The machine's cards: a row for each, and the recent past of the one that is selected."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from textual import events
from textual.content import Content
from textual.message import Message

from gputui.engine.devices.usage import Usage
from gputui.tui import formats, monitor
from gputui.tui.monitor import MachineSnapshot
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.line_view import LineView, spread
from gputui.tui.widgets.table import Cell, Column, TextTable

_GIB = 2**30
_HOT = 85
_ROOMY = 110
_TREND_GAP = 3


class CardTable(LineView, can_focus=True):
    PINNED = 1

    class Selected(Message):
        """Another card has been."""

    def __init__(self) -> None:
        super().__init__()
        self._survey: MachineSnapshot | None = None
        self.cursor = 0

    def show(self, survey: MachineSnapshot) -> None:
        self._survey = survey
        self.cursor = min(self.cursor, len(survey.devices) - 1)
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if self._survey is None:
            return [Content.styled("asking the driver…", "$muted")]
        roomy = width >= _ROOMY
        rows = [_cells(d, self._survey.history[d.label], roomy) for d in self._survey.devices]
        cards = self._survey.devices[0].label != "CPU"
        table = TextTable.fitted(_columns(rows, roomy, cards), width - 2)
        lines = [table.heading().pad_left(2)]
        for index, (device, cells) in enumerate(zip(self._survey.devices, rows, strict=True)):
            row = table.row(cells)
            if device.error:
                row = safe_text(f"{device.label}  {indicators.REJECTED} {device.error}", "$bad")
            lines.append(indicators.selectable(row, width, selected=index == self.cursor))
        return lines

    def action_move(self, lines: int) -> None:
        if self._survey:
            self.cursor = min(max(self.cursor + lines, 0), len(self._survey.devices) - 1)
            self.redraw()
            self.reveal(self.PINNED + self.cursor)
            self.post_message(self.Selected())

    def on_click(self, event: events.Click) -> None:
        if (spot := event.get_content_offset(self)) and spot.y >= self.PINNED:
            self.action_move(self.index_at(spot.y) - self.PINNED - self.cursor)


def _columns(rows: Sequence[dict[str, Cell]], roomy: bool, cards: bool) -> list[Column]:
    def widest(name: str) -> int:
        return max(len(cell) for row in rows if isinstance(cell := row[name], str | Content))

    return [
        Column("device", widest("device"), left=True),
        Column("model", widest("model"), left=True, optional=5),
        Column("history", 6, "utilisation" if roomy else "util", left=True, grows=34, optional=4),
        Column("util", 4, ""),
        *[Column("bar", 8, "", grows=12, optional=6)] * (roomy or not cards),
        Column("memory", widest("memory")),
        *[Column("temp", 5, optional=2), Column("power", widest("power"), optional=3)] * cards,
        Column("used by", 10, left=True, grows=30, optional=1),
    ]


def _cells(device: Usage, past: Sequence[Usage], roomy: bool) -> dict[str, Cell]:
    loads = [reading.utilisation for reading in past]
    hot = (device.temperature or 0) >= _HOT
    return {
        "device": safe_text(device.label, "bold" if device.label == device.card else ""),
        "model": safe_text(_model(device.name, roomy), "$muted"),
        "history": lambda width: indicators.sparkline(loads, width, "$train", top=1).pad_left(
            max(width - len(loads), 0)
        ),
        "util": formats.share(device.utilisation),
        "bar": lambda width: indicators.bar(_fullness(device), width),
        "memory": _memory(device),
        "temp": Content.styled(_temperature(device), "bold $warning" if hot else ""),
        "power": _power(device),
        "used by": _users(device),
    }


def _model(name: str, roomy: bool) -> str:
    """`H100 80GB HBM3` or just `H100`; `2g.20gb` for a MIG slice."""
    name = re.sub(r"^(.* MIG |NVIDIA )?(GeForce |Tesla )?", "", name)
    short = re.match(r"[^\d]*\d[^ -]*( cores)?", name)
    return name if roomy or not short else short[0]


def _users(device: Usage) -> Content:
    if device.partitioned or device.processes is None:
        return Content.styled("MIG" if device.partitioned else formats.UNKNOWN, "$muted")
    runs = sorted({process.run for process in device.processes if process.run})
    others = sorted({p.user or "unknown" for p in device.processes if not p.run})
    names = [
        *(safe_text(f"{indicators.OURS} {run}", "$good") for run in runs),
        *map(safe_text, others),
    ]
    # A container's NVML lists no other container's processes, but their memory shows.
    hidden = device.label != "CPU" and (device.memory or 0) > _GIB
    return Content(", ").join(names) or Content.styled("unknown" if hidden else "idle", "$muted")


def _fullness(device: Usage) -> float | None:
    if device.memory is None or not device.memory_total:
        return None
    return device.memory / device.memory_total


def _memory(device: Usage) -> str:
    if device.memory is None or device.memory_total is None:
        return formats.UNKNOWN
    return formats.memory_of(device.memory, device.memory_total)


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
    _Trend("mem", "$accent", _memory, _fullness),
    _Trend("temp", "$warning", _temperature, lambda d: d.temperature and d.temperature / 100),
    _Trend(
        "power", "$good", _power, lambda d: d.power and d.power_limit and d.power / d.power_limit
    ),
)


class CardHistory(LineView):
    """A column for each reading, on scales from 0 to the card's limit, or to 100 °C."""

    def __init__(self) -> None:
        super().__init__()
        self._past: Sequence[Usage] = ()

    def show(self, past: Sequence[Usage]) -> None:
        self._past = past
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if not self._past:
            return []
        now = self._past[-1]
        self.entitle(f"{now.label} · {now.name}" if now.name else now.label)
        trends = _TRENDS[:2] if now.label == "CPU" else _TRENDS
        across = 2 if height >= 12 else len(trends)
        each = (width - _TREND_GAP * (across - 1)) // across
        if each < 1:
            return []
        self.caption(Content(f"last {formats.duration(each * monitor.SECONDS)}"))
        tall = height // (len(trends) // across)
        blocks = [self._block(trend, each, tall) for trend in trends]
        return [
            Content(" " * _TREND_GAP).join(parts)
            for first in range(0, len(blocks), across)
            for parts in zip(*blocks[first : first + across], strict=True)
        ]

    def _block(self, trend: _Trend, width: int, height: int) -> list[Content]:
        figure = trend.text(self._past[-1])
        title = spread(Content.styled(trend.title, "$muted"), Content(figure), width)
        shares = [trend.share(reading) for reading in self._past[-width:]]
        return [title, *indicators.area(shares, width, height - 1, trend.style)]
