"""Words for how runs share the machine, the same in the dashboard and on the command line."""

import time
from collections.abc import Sequence

from gputui.engine.client import Holder, QueueReport, Status, Waiter
from gputui.engine.text import format_bytes
from gputui.tui import formats

OUTSIDE = "outside the queue"
HOLDER_HEADINGS = ("devices", "user", "run", "for", "ends", "terms")
WAITER_HEADINGS = ("#", "user", "run", "wants", "waited", "starts", "terms")


def devices(labels: Sequence[str]) -> str:
    """Format devices of one kind as `GPU 0,2`."""
    kind = labels[0].partition(" ")[0]
    return f"{kind} {','.join(label.partition(' ')[2] for label in labels)}".strip()


def size(memory: int) -> str:
    return format_bytes(memory).replace(".0 ", " ")


def time_until(moment: float | None, now: float, *, or_sooner: bool = False) -> str:
    """Format as `in 12m` or `within 3h 05m`. Seconds are left out, so that it seldom changes."""
    if moment is None:
        return ""
    left = moment - now
    return f"{'within' if or_sooner else 'in'} {span(left)}"


def span(seconds: float) -> str:
    return formats.age(seconds) if seconds < 3600 else formats.duration(seconds)


def problem(report: QueueReport) -> str:
    return report.problem and f"{report.problem}, so other users' claims may be missing here"


def holder_terms(holder: Holder, card: str = "") -> list[str]:
    """Say on what terms a run holds its cards, or one `card` of them. The most urgent is first."""
    recalled = {label: user for label, user in holder.recalled.items() if card in ("", label)}
    terms = []
    if recalled:
        which = "" if card or len(recalled) == len(holder.devices) else f"{devices([*recalled])} "
        terms.append(f"{which}going to {', '.join(dict.fromkeys(recalled.values()))}")
        if card:
            return terms
    if holder.yields:
        terms.append("yields")
    if card in holder.borrowed:
        terms.append("borrowed")
    elif holder.borrowed and not card:
        terms.append(f"{len(holder.borrowed)} borrowed")
    return terms + _share(holder.memory)


def holder_row(holder: Holder, report: QueueReport) -> dict[str, str]:
    cells = (
        devices(holder.devices),
        holder.user,
        holder.run or "",
        span(report.time - holder.since),
        time_until(holder.ends_at, report.time),
        ", ".join(holder_terms(holder)),
    )
    return dict(zip(HOLDER_HEADINGS, cells, strict=True))


def waiter_row(waiter: Waiter, report: QueueReport) -> dict[str, str]:
    starts = time_until(waiter.starts_at, report.time, or_sooner=waiter.or_sooner)
    terms = ["yields"] * waiter.yields + _share(waiter.memory)
    if waiter.kept and not waiter.soon:
        terms.append(f"{devices(waiter.kept)} kept")
    cells = (
        str(waiter.place),
        waiter.user,
        waiter.run or "",
        _wants(waiter, len(report.cards)),
        span(report.time - waiter.since),
        "soon" if waiter.soon else starts,
        ", ".join(terms),
    )
    return dict(zip(WAITER_HEADINGS, cells, strict=True))


def _wants(waiter: Waiter, cards: int) -> str:
    """Format as `CPU`, `GPU 0,2`, `1..4 GPUs` or `1 of GPU 4,5`."""
    if len(waiter.among) == waiter.count and not waiter.count == cards > 1:
        return devices(waiter.among)
    is_range = (waiter.maximum or 0) > waiter.count
    count = f"{waiter.count}..{waiter.maximum}" if is_range else str(waiter.count)
    if len(waiter.among) < cards:
        return f"{count} of {devices(waiter.among)}"
    return f"{count} GPU" if count == "1" else f"{count} GPUs"


def _share(memory: int | None) -> list[str]:
    return [f"{size(memory)} share"] if memory else []


def start(run: Status) -> str:
    """Say when a queued run expects to start, if it can tell."""
    when = time_until(run.starts_at, time.time(), or_sooner=run.or_sooner)
    return when and f"starts {when}"


def tower_range(run: Status) -> str:
    """Format an elastic run's towers as `2 of 1..4`, or as `1..4` while it has none."""
    if not run.max_towers:
        return ""
    now = f"{len(run.devices)} of " if run.live and run.devices else ""
    return f"{now}{run.min_towers}..{run.max_towers}"


def run_terms(run: Status) -> list[str]:
    """Say whether a run yields, whether it has declared its memory, and if it has gone over."""
    over = "over its " if run.live and run.over_memory else ""
    return ["yields"] * run.yields + [over + share for share in _share(run.memory_share)]


def sharing(run: Status) -> str:
    """Format as `2 of 1..4 towers, yields, 10 GiB share`. It is empty for most runs."""
    towers = [f"{tower_range(run)} towers"] if run.max_towers else []
    return ", ".join(towers + run_terms(run))
