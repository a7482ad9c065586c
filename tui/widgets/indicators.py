"""Pictures one line high, and the symbols that go with a colour wherever it is used."""

from collections.abc import Sequence

from textual.content import Content

from gputui.engine.client import Status

ACCEPTED, REJECTED, VALID, CENTROID = "✓", "✗", "●", "◆"
OURS = "●"

# Without the full block, which would run into the row above.
_LEVELS = "▁▂▃▄▅▆▇"

_STATES = {
    "queued": ("○", "$muted"),
    "starting": ("◐", "$accent"),
    "running": ("●", "$good"),
    "paused": ("‖", "$warning"),
    "stalled": ("!", "$warning"),
    "stopped": ("■", "$muted"),
    "crashed": (REJECTED, "$bad"),
    "failed": (REJECTED, "$bad"),
    "done": (ACCEPTED, "$accent"),
}


def state_color(status: Status) -> str:
    return _STATES[status.state][1]


def state(status: Status) -> Content:
    """`● running`."""
    symbol, color = _STATES[status.state]
    return Content.styled(f"{symbol} {status.state}", color)


def round_mark(accepted: bool) -> tuple[str, str]:
    """A round's symbol on a chart, and its style."""
    return (VALID, "$good") if accepted else (REJECTED, "bold $bad")


def labelled(facts: dict[str, str], gap: str = "  ") -> Content:
    """`step 300  ETA 12s`: those that are not empty."""
    return Content(gap).join(
        Content.assemble((f"{label} ", "$muted"), fact) for label, fact in facts.items() if fact
    )


def progress(status: Status) -> float | None:
    """The share of its steps that a run has taken."""
    return min(status.step / status.total_steps, 1) if status.total_steps else None


def bar(share: float | None, width: int, style: str = "$accent") -> Content:
    """The full part is also heavier, so that it reads without colour."""
    full = round(min(max(share or 0, 0), 1) * width)
    return Content.assemble(("━" * full, style), ("─" * (width - full), "$border"))


def selectable(row: Content, width: int, *, selected: bool) -> Content:
    """A row of a list, with room for the mark of the selected one."""
    if not selected:
        return row.pad_left(2)
    marked = Content.styled("▸ ", "$accent") + row
    return marked.truncate(width, pad=True).stylize_before("on $surface")


def area(shares: Sequence[float | None], width: int, height: int, style: str) -> list[Content]:
    """A column for each part of 1, with the last at the right. Even 0 has a base line."""
    eighths = [0 if s is None else max(round(s * height * 8), 1) for s in shares[-width:]]
    rows = (
        "".join(f" {_LEVELS}█"[min(max(count - 8 * row, 0), 8)] for count in eighths)
        for row in reversed(range(height))
    )
    return [Content.styled(row.rjust(width), style) for row in rows]


def sparkline(values: Sequence[float | None], width: int, style: str, top: float = 0) -> Content:
    """The last `width` values. The scale starts at 0, so that jitter does not look like news."""
    shown = values[-width:]
    top = max([top, *filter(None, shown)]) or 1
    levels = (
        " " if value is None else _LEVELS[round(max(value, 0) / top * (len(_LEVELS) - 1))]
        for value in shown
    )
    return Content.styled("".join(levels), style)
