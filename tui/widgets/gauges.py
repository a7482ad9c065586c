"""Pictures one line high, and the symbols that go with a colour wherever it is used."""

from collections.abc import Sequence

from textual.content import Content

from gputui.engine.client import Status

ACCEPTED, REJECTED, VALID, CENTROID = "✓", "✗", "●", "◆"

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


def sparkline(values: Sequence[float | None], width: int, style: str) -> Content:
    """The last `width` values. The scale starts at 0, so that jitter does not look like news."""
    shown = values[-width:]
    top = max((value for value in shown if value), default=1)
    levels = (
        " " if value is None else _LEVELS[round(max(value, 0) / top * (len(_LEVELS) - 1))]
        for value in shown
    )
    return Content.styled("".join(levels), style)
