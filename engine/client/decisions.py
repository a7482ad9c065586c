"""From a ledger's decisions to the checkpoints that hold their weights."""

from collections.abc import Sequence

from gputui.engine.errors import InputError
from gputui.engine.events import Command, Decision, Started
from gputui.engine.runs import journal
from gputui.engine.runs.checkpoints import ROLLBACK_LABEL
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import GateOverride, Rollback
from gputui.engine.runs.rollback import ACCEPTED_ANYWAY


def kept(folder: RunFolder, decisions: Sequence[Decision]) -> list[str | None]:
    # Several decisions may share a step. The best loss, and who decided, tell them apart.
    names = {}
    for found in reversed(folder.checkpoints.readable()):
        saved, rolled_back = found.manifest, found.label.startswith(ROLLBACK_LABEL)
        names[saved.kind, found.step, saved.progress.best_loss, rolled_back] = found.name

    def name(made: Decision) -> str | None:
        by_user = made.reason.startswith((ACCEPTED_ANYWAY, "rolled back on request"))
        kind = "accepted" if made.accepted else "rejected"
        return names.get((kind, made.step, made.best_loss, by_user))

    return list(map(name, decisions))


def overrule(folder: RunFolder, number: int | None) -> Rollback:
    """The order that accepts a rejected round: by default, the last."""
    folder.first_spec().task.require("accept", folder.name)
    rejected, halved = _rejections(folder)
    if not rejected:
        raise InputError(f"{folder.name} has no rejected round")
    names = dict(zip(rejected, kept(folder, list(rejected.values())), strict=True))
    number = max(rejected) if number is None else number
    if name := names.get(number):
        return Rollback(name, GateOverride(rejected[number], number in halved))
    why = "is no longer kept (see checkpoint.keep)" if number in rejected else "was not rejected"
    others = ", ".join(str(other) for other in names if names[other]) or "none"
    raise InputError(f"round {number} {why}; rejected rounds that are kept: {others}")


def _rejections(folder: RunFolder) -> tuple[dict[int, Decision], set[int]]:
    """The rejected rounds by number, and those whose halving of the rate still stands."""
    rejected: dict[int, Decision] = {}
    halved: set[int] = set()
    for event in journal.Reader(folder.journal):
        match event:
            case Decision(accepted=False) if event.valid_loss is not None:
                rejected[event.round] = event
                if "rate halved" in event.reason:
                    halved.add(event.round)
            case Decision() if event.reason.startswith(ACCEPTED_ANYWAY):
                halved.discard(event.round)
            case Command(ok=True) if "optimizer.lr = " in event.reason:
                halved.clear()
            case Started():
                rejected = {n: made for n, made in rejected.items() if made.step <= event.step}
                halved &= rejected.keys()
    return rejected, halved
