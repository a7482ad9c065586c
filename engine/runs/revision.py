"""Applies a change to a run that has no worker, if its task can do so from a checkpoint alone."""

import msgspec

from gputui.engine.events import Command
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change


def apply_without_job(folder: RunFolder, change: Change) -> None:
    """Apply and answer a recorded change, or else leave it to the next worker.

    The caller must hold the lock. If this dies half way, that worker applies the change again.
    """
    saved, waiting = folder.checkpoints.latest(), folder.inbox.changes()
    if not saved or not change.values or change.data or change.code is not None:
        return
    task = saved.manifest.spec.task
    if not task.revisable_keys.issuperset(change.values):
        return
    notices: list[str] = []
    saved, snapshot = folder.checkpoints.load("latest", notices.append)
    spec = saved.manifest.spec.revise(change.values)
    if not (revised := task.revise_checkpoint(spec, snapshot, saved.manifest.progress)):
        return
    folder.raise_format()
    folder.checkpoints.save(
        revised.request, revised.snapshot, revised.progress, spec, applied=saved.manifest.applied
    )
    folder.checkpoints.prune(spec.config.checkpoint.keep)
    fields = msgspec.structs.asdict(revised.progress)
    del fields["step"]  # a run that crashed had got further than its checkpoint
    if status.read(folder.heartbeat).state == "done":
        fields["reason"] = revised.end_reason
    status.update(folder.heartbeat, **fields)
    # An earlier change that still waits would undo this one, unless a copy waits behind it.
    if any(one.id != change.id and one.values.keys() & change.values.keys() for one in waiting):
        folder.inbox.put(Change("set", change.values, written=True))
    reason = f"{change.summary}; {revised.summary}"
    answer = Command(id=change.id, ok=True, step=saved.step, reason=reason)
    folder.append_to_journal(notices, *revised.events, answer)
    folder.inbox.remove(change)
