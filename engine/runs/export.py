"""A run's weights and figures as files that other tools read."""

import contextlib
import csv
import math
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.events import Decision, Logged, Started, Step
from gputui.engine.files import temp_sibling
from gputui.engine.jobs import WEIGHTS, Snapshot
from gputui.engine.runs import journal

_COLUMNS = (
    *("event", "step", "loss", "valid_loss", "best_loss", "accepted", "lr", "rate"),
    *("worst_loss", "epoch", "round", "tokens", "seconds", "time", "abandoned", "inertia"),
)
_SCORE_COLUMNS = ("metric", "best_score", "bleu", "chrf", "ter")
# A spreadsheet may split the line at semicolons or tabs, so a cell can begin inside one of ours.
_FORMULA = re.compile(r'(?:\A|(?<=[;\t\r\n]))(?=[\s"\ufeff]*[=+\-@＝＋－＠])|\A(?=[\t\r])')
_EXPORTED = {
    *("about.json", "model.keras", "saved_model", "source"),
    *(f"{side}.{kind}" for side in ("source", "target") for kind in ("txt", "model")),
}


def weights(snapshot: Snapshot, target: Path) -> None:
    """The model's weights by name, as .npz."""
    named: dict[str, Any] = {
        name.removeprefix(WEIGHTS): array
        for name, array in sorted(snapshot.arrays.items())
        if name.startswith(WEIGHTS)
    }
    with replacing(target) as part, part.open("wb") as file:
        np.savez(file, **named)


def check_target(target: Path, formats: Sequence[str], inputs: Sequence[Path]) -> None:
    if target.is_file() and any(path.exists() and path.samefile(target) for path in inputs):
        raise InputError(f"{target} is the run's own input: export to another file")
    if formats and target.suffix.lower() not in formats:
        raise InputError(
            f"cannot tell how to write {target}: end its name in {' or '.join(formats)}"
        )
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")


def metrics(source: Path, target: Path) -> None:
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
    with replacing(target) as part, part.open("w", encoding="utf-8", newline="") as file:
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


def csv_cell(value: object) -> object:
    """Text gets an apostrophe wherever a spreadsheet could see a formula begin."""
    if isinstance(value, str):
        return _FORMULA.sub("'", value.replace("\0", ""))
    return str(value).lower() if isinstance(value, bool) else value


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


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A file to write, which takes the target's place only once it is whole."""
    try:
        if target.is_symlink() or (target.exists() and not target.is_file()):  # such as /dev/stdout
            yield target
            return
        part = temp_sibling(target)
        try:
            yield part
            part.replace(target)
        finally:
            part.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def check_folder(target: Path) -> None:
    """An export replaces an earlier export, and nothing else."""
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists():
        names = {path.name for path in target.iterdir()} if target.is_dir() else {target.name}
        if names and not ("about.json" in names and names <= _EXPORTED):
            raise InputError(f"{target} holds other things: export to a new or empty folder")


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which takes the target's place only once it is whole."""
    target = target.resolve()
    part, old = temp_sibling(target), temp_sibling(target)
    try:
        part.mkdir()
        yield part
        check_folder(target)
        if target.exists():
            target.rename(old)
        part.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    finally:
        for folder in (part, old):
            shutil.rmtree(folder, ignore_errors=True)
