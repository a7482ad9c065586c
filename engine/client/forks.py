"""`fork`: a new run that goes on from another's checkpoint."""

import contextlib
from dataclasses import dataclass
from functools import partial

import msgspec

from gputui.engine.client.placement import seat
from gputui.engine.config import keys
from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io.cache import OnProgress
from gputui.engine.jobs import SaveRequest, Snapshot
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import launch, status
from gputui.engine.runs.checkpoints import Checkpoint
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change


@dataclass(frozen=True)
class Fork:
    parent: RunFolder
    spec: RunSpec
    values: keys.Values
    copies: list[tuple[Checkpoint, Snapshot]]
    """The checkpoint to go on from, after the one that was best at its time."""
    notices: list[str]


def plan(
    parent: RunFolder, wanted: str, values: keys.Values, rebuild: bool, on_progress: OnProgress
) -> Fork:
    """Read and check all that the fork needs. The parent may be training meanwhile."""
    notices: list[str] = []
    found, snapshot = parent.checkpoints.load(wanted, notices.append)
    copies, before = [(found, snapshot)], found.manifest.spec
    if found.manifest.best not in (None, found.name):
        with contextlib.suppress(InputError):  # the worker says so, if the best is lost
            copies.insert(0, parent.checkpoints.load(str(found.manifest.best), notices.append))
    notices.append(f"forked from {parent.name} at step {found.step}")

    task, config = before.task, keys.revise(before.config, values, fork=True)
    keys.refuse_unused(values, task)
    if rebuild:
        task.require("rebuild_vocabulary", parent.name)
    parent.restore_to_cache(before.data)
    forked = task.fork_data(
        before, parent.data, config, rebuild_vocabulary=rebuild, on_progress=on_progress
    )
    copies = [(c, Snapshot(forked.convert_arrays(s.arrays), s.state)) for c, s in copies]
    notices += forked.notices
    if forked.data != before.data:
        notices += [text for part in forked.data.stored for text in part.notices]
    spec = RunSpec(config, forked.data, task.revise_code(before, config))
    return Fork(parent, spec, values, copies, notices)


def start(fork: Fork, name: str, request: Request) -> RunFolder:
    with wrap_os_errors("cannot make the run"):
        towers, claim = claims.reserve(request, fork.parent.devices())
        with claim:
            fork.spec.check(towers)
            member = seat(request, towers, fork.spec)
            fill = partial(_fill, fork)
            made = RunFolder.create(name, fork.spec, exact=True, notices=fork.notices, fill=fill)
            with made as (folder, lock):
                launch.spawn(folder, lock, towers, claim, member)
    return folder


def _fill(fork: Fork, folder: RunFolder) -> None:
    best = None
    for checkpoint, snapshot in fork.copies:
        was = checkpoint.manifest
        is_best = checkpoint.name == fork.copies[-1][0].manifest.best
        request = SaveRequest(
            "accepted" if is_best else "plain", checkpoint.label, is_best, was.epoch
        )
        saved = folder.checkpoints.save(request, snapshot, was.progress, fork.spec, best=best)
        best = saved.manifest.best
    status.update(folder.heartbeat, **msgspec.structs.asdict(saved.manifest.progress))
    if fork.values:  # the setup has them, but the job must hear that they were set
        folder.inbox.put(Change("set", fork.values, written=True))
