"""`fork`: starts a new run that goes on from another run's checkpoint."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from gputui.engine.client import tower_range
from gputui.engine.client.placement import chief_membership
from gputui.engine.config import keys
from gputui.engine.devices import claims, shares
from gputui.engine.devices.choice import Request
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import write_atomically
from gputui.engine.io.cache import OnProgress
from gputui.engine.jobs import SaveRequest, Snapshot, without_carried
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import launch, parent_history, status
from gputui.engine.runs.checkpoints import LOST_CARRIED, Checkpoint
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change


@dataclass(frozen=True)
class Fork:
    """Everything that a fork needs, read and checked before its folder is made."""

    parent: RunFolder
    spec: RunSpec
    values: keys.Values
    copies: list[tuple[Checkpoint, Snapshot]]
    """The checkpoint to go on from comes last, after the one that was best at its time."""
    notices: list[str]
    curves: bytes
    """The parent's curves up to that checkpoint, for the fork's charts."""


def plan(
    parent: RunFolder,
    checkpoint_name: str,
    values: keys.Values,
    rebuild: bool,
    on_progress: OnProgress,
) -> Fork:
    """Read and check all that the fork needs. The parent may be training meanwhile."""
    notices: list[str] = []
    checkpoint, snapshot = parent.checkpoints.load(checkpoint_name, notices.append)
    copies, parent_spec = [(checkpoint, snapshot)], checkpoint.manifest.spec
    if checkpoint.manifest.best not in (None, checkpoint.name):
        with contextlib.suppress(InputError):  # the worker reports a lost best checkpoint
            best, loaded = parent.checkpoints.load(str(checkpoint.manifest.best), notices.append)
            copies.insert(0, (best, replace(loaded, arrays=without_carried(loaded.arrays))))
    notices.append(f"forked from {parent.name} at step {checkpoint.step}")
    if checkpoint.lost_carried(snapshot):
        notices.append(LOST_CARRIED)

    task, config = parent_spec.task, keys.revise(parent_spec.config, values, fork=True)
    keys.refuse_unused(values, task)
    config.check_given(values)
    if rebuild:
        task.require("rebuild_vocabulary", parent.name)
    parent.restore_to_cache(parent_spec.data)
    forked = task.fork_data(
        parent_spec, parent.data, config, rebuild_vocabulary=rebuild, on_progress=on_progress
    )
    copies = [(c, replace(s, arrays=forked.convert_arrays(s.arrays))) for c, s in copies]
    notices += forked.notices
    if forked.data != parent_spec.data:
        notices += [text for part in forked.data.stored for text in part.notices]
    spec = RunSpec(config, forked.data, task.revise_code(parent_spec, config))
    return Fork(
        parent, spec, values, copies, notices, parent_history.encode(parent, checkpoint.step)
    )


def start(fork: Fork, name: str, request: Request) -> RunFolder:
    """Claim devices, make the fork's folder and spawn its worker.

    Unless the request names devices, the fork has its parent's range of towers, or else its number.
    """
    theirs = fork.parent.request()
    request = request.following(Request(towers=theirs.towers, max_towers=theirs.max_towers))
    request, of_range = tower_range.fit(request, fork.spec, fork.parent.devices())
    fork.notices.extend(of_range)
    with wrap_os_errors("cannot make the run"):
        towers, claim = claims.reserve(request, fork.parent.devices())
        with claim:
            fork.spec.check(towers)
            member = chief_membership(request, towers, fork.spec)
            fill = partial(_fill, fork)
            notices = [*fork.notices, *shares.notices(request.memory, towers)]
            creation = RunFolder.create(name, fork.spec, exact=True, notices=notices, fill=fill)
            with creation as (folder, lock):
                launch.spawn(folder, lock, towers, claim, member, request=request)
    return folder


def _fill(fork: Fork, folder: RunFolder) -> None:
    write_atomically(folder.parent_journal, fork.curves)
    best = None
    for checkpoint, snapshot in fork.copies:
        manifest = checkpoint.manifest
        is_best = checkpoint.name == fork.copies[-1][0].manifest.best
        request = SaveRequest(
            kind="accepted" if is_best else "plain",
            label=checkpoint.label,
            best=is_best,
            epoch=manifest.epoch,
        )
        saved = folder.checkpoints.save(request, snapshot, manifest.progress, fork.spec, best=best)
        best = saved.manifest.best
    status.update(folder.heartbeat, **msgspec.structs.asdict(saved.manifest.progress))
    if fork.values:  # the spec has these values, but the job must learn that a user set them
        folder.inbox.put(Change("set", fork.values, written=True))
