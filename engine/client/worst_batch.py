"""Traces a step in the journal back to the data that its worst tower was given."""

from pathlib import Path

import msgspec

from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.events import BatchSlice, Step
from gputui.engine.io import cache
from gputui.engine.io.excerpts import Excerpt, ExcerptsAndNotices
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder


class WorstBatch(msgspec.Struct, frozen=True, kw_only=True):
    """The rows that the tower with the highest loss was given in one step, as excerpts."""

    step: int
    """The worst of the steps that were reported together with the requested one."""
    loss: float | None
    """That step's loss over all towers, or None if it was not finite."""
    epoch: int
    tower: int
    device: str
    rows: tuple[int, int]
    """The tower's rows of the global batch: the first, and one past the last."""
    excerpts: list[Excerpt]
    notices: list[str]


def find(folder: RunFolder, seq: int) -> WorstBatch:
    """Return the worst batch of the step event with this `seq`, or raise InputError."""
    with wrap_os_errors("cannot show the batch"):
        first_spec = folder.first_spec()
        task = first_spec.task
        task.require("worst_batch", folder.name)
        event = journal.find(folder.journal, seq)
        if not isinstance(event, Step):
            raise InputError("cannot show the batch: its step is no longer in the journal")
        step, batch_slice = event.worst_step or event.step, event.worst_rows
        if batch_slice is None:
            raise InputError(f"the journal does not say which rows were the worst at step {step:,}")
        specs = [
            folder.spec(),
            *(c.manifest.spec for c in folder.checkpoints.readable()),
            first_spec,
        ]
        for spec in specs:
            if task.batch_checksum(spec) == batch_slice.plan and (
                data_folder := _folder_with_data(spec, folder)
            ):
                excerpts, notices = _excerpts(spec, data_folder, batch_slice)
                break
        else:
            raise InputError(
                f"the batch of step {step:,} cannot be shown: the data or the batch's shape has "
                "changed since, and the run no longer keeps what it had then"
            )
    has_tower = 0 <= batch_slice.tower < len(event.towers)
    return WorstBatch(
        step=step,
        loss=event.worst_loss,
        epoch=batch_slice.epoch,
        tower=batch_slice.tower,
        device=event.towers[batch_slice.tower].device if has_tower else "",
        rows=batch_slice.rows,
        excerpts=excerpts,
        notices=notices,
    )


def _folder_with_data(spec: RunSpec, folder: RunFolder) -> Path | None:
    """Find a folder that has all of the data. Opening the data in any other would write links."""
    copied = [part for part in spec.data.stored if not part.in_place]
    for candidate in (folder.data, cache.folder()):
        if all(part.is_at(candidate / part.file_name) for part in copied):
            return candidate
    return None


def _excerpts(spec: RunSpec, data_folder: Path, batch_slice: BatchSlice) -> ExcerptsAndNotices:
    try:
        return spec.task.batch_excerpts(spec, data_folder, batch_slice)
    except IndexError:
        raise InputError(
            "cannot show the batch: the journal names one that the data lacks"
        ) from None
