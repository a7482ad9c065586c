"""Exports a journal's metrics as a CSV file."""

import csv
import math
from pathlib import Path

from gputui.engine.events import Decision, Logged, Started, Step
from gputui.engine.runs import journal
from gputui.engine.runs.export_files import atomic_file, csv_cell

_COLUMNS = (
    *("event", "step", "loss", "valid_loss", "best_loss", "accepted", "lr", "rate"),
    *("worst_loss", "epoch", "round", "tokens", "seconds", "time", "abandoned", "inertia"),
)
_SCORE_COLUMNS = ("metric", "best_score", "bleu", "chrf", "ter")


def write_metrics(source: Path, target: Path) -> None:
    """One CSV row for each step, logged and decision event."""
    starts: list[Started] = []
    score_columns = dict.fromkeys(_SCORE_COLUMNS)
    for event in journal.Reader(source):
        if isinstance(event, Started):
            starts.append(event)
        elif isinstance(event, Step | Logged | Decision):
            score_columns |= dict.fromkeys(_scores(event))
    towers = max((len(start.devices) for start in starts), default=0)
    tower_columns = [(i, name) for i in range(towers) for name in ("loss", "rate", "busy")]
    with atomic_file(target) as part, part.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        heads = [*_COLUMNS, *(f"tower{i}_{name}" for i, name in tower_columns), *score_columns]
        table.writerow(map(csv_cell, heads))
        for event in journal.Reader(source):
            if not isinstance(event, Step | Logged | Decision):
                continue
            # A row is abandoned if any later start went back to before it.
            resumed_at = min((s.step for s in starts if s.seq > event.seq), default=math.inf)
            own = {"event": type(event).__name__.lower(), "abandoned": event.step > resumed_at}
            shown = event.towers if isinstance(event, Step) else []
            cells = [own.get(name, getattr(event, name, None)) for name in _COLUMNS]
            cells += [
                getattr(shown[i], name) if i < len(shown) else None for i, name in tower_columns
            ]
            scores = _scores(event)
            cells += [scores.get(name) for name in score_columns]
            table.writerow(map(csv_cell, cells))


def _scores(event: Step | Logged | Decision) -> dict[str, object]:
    """By column, what an event has beyond its losses."""
    if not isinstance(event, Decision):
        prefix = "train" if isinstance(event, Step) else "logged"
        return {f"{prefix}_{name}": value for name, value in event.metrics.items()}
    named = {
        f"set_{name}_{figure}": value
        for name, figures in event.sets.items()
        for figure, value in figures.items()
    }
    return {
        "metric": event.metric,
        "best_score": event.best_score,
        **{f"valid_{n}" if n in _COLUMNS else n: x for n, x in event.scores.items()},
        **named,
    }
