"""Small indicators that widgets share: state symbols, bars, sparklines and labelled values."""

from collections.abc import Sequence

from textual.content import Content

from gputui.engine.client import Status
from gputui.engine.runs.status import State
from gputui.tui.text import safe_text

ACCEPTED, REJECTED, VALID, CENTROID = "✓", "✗", "●", "◆"
GUARD = "G"
PARENT_STYLE = "$muted"
"""The style of the curve and the marks that a fork has from its parent."""
DIMMED_STYLE = "$border"
"""The style of a curve that is only the background to others."""

# The full block is left out, since it would touch the row above.
_BLOCKS = "▁▂▃▄▅▆▇"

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
    """Return a run's state with its symbol, such as `● running`."""
    return state_label(status.state)


def state_label(name: str) -> Content:
    symbol, color = _STATES[name]
    return Content.styled(f"{symbol} {name}", color)


def own_run(name: str, state: State) -> Content:
    """Name one of the user's runs, with its state unless that is `running`."""
    symbol, color = _STATES[state]
    return safe_text(f"{symbol} {name}" + ("" if state == "running" else f" ({state})"), color)


def round_mark(accepted: bool) -> tuple[str, str]:
    """Return the symbol and the style of a round's mark on a chart."""
    return (VALID, "$good") if accepted else (REJECTED, "bold $bad")


def labelled(fields: dict[str, str], gap: str = "  ") -> Content:
    """Join labels and values as `step 300  ETA 12s`, leaving out empty values."""
    return Content(gap).join(
        Content.assemble((f"{label} ", "$muted"), value) for label, value in fields.items() if value
    )


def progress(status: Status) -> float | None:
    """Return the fraction of its steps that a run has taken, if it has a total."""
    return min(status.step / status.total_steps, 1) if status.total_steps else None


def bar(share: float | None, width: int, style: str = "$accent") -> Content:
    """Draw a horizontal bar. Its filled part is also thicker, so that it reads without colour."""
    full = round(min(max(share or 0, 0), 1) * width)
    return Content.assemble(("━" * full, style), ("─" * (width - full), "$border"))


def selectable(row: Content, width: int, *, selected: bool) -> Content:
    """Indent a list's row, and mark and highlight it if it is selected."""
    if not selected:
        return row.pad_left(2)
    marked = Content.styled("▸ ", "$accent") + row
    return marked.truncate(width, pad=True).stylize_before("on $surface")


def area(shares: Sequence[float | None], width: int, height: int, style: str) -> list[Content]:
    """Draw a column for each fraction, with the last at the right. Even 0 shows a base line."""
    eighths = [0 if s is None else max(round(s * height * 8), 1) for s in shares[-width:]]
    rows = (
        "".join(f" {_BLOCKS}█"[min(max(count - 8 * row, 0), 8)] for count in eighths)
        for row in reversed(range(height))
    )
    return [Content.styled(row.rjust(width), style) for row in rows]


def sparkline(values: Sequence[float | None], width: int, style: str, top: float = 0) -> Content:
    """Draw the last `width` values. The scale starts at 0, so that jitter is not magnified."""
    shown = values[-width:]
    top = max([top, *filter(None, shown)]) or 1
    levels = (
        " " if value is None else _BLOCKS[round(max(value, 0) / top * (len(_BLOCKS) - 1))]
        for value in shown
    )
    return Content.styled("".join(levels), style)
