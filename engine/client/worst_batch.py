"""From a step in the journal to the data that its worst tower was given."""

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
    step: int
    """The worst of those that were reported together with the one asked for."""
    loss: float | None
    """Of that step, over all towers. None if it was not finite."""
    epoch: int
    tower: int
    device: str
    rows: tuple[int, int]
    """The tower's rows of the global batch: the first, and one past the last."""
    excerpts: list[Excerpt]
    notices: list[str]


def find(folder: RunFolder, seq: int) -> WorstBatch:
    """For the step event with this `seq`. Raises InputError, with the reason, if it cannot."""
    with wrap_os_errors("cannot show the batch"):
        first = folder.first_spec()
        task = first.task
        task.require("worst_batch", folder.name)
        report = journal.find(folder.journal, seq)
        if not isinstance(report, Step):
            raise InputError("cannot show the batch: its step is no longer in the journal")
        step, batch_slice = report.worst_step or report.step, report.worst_rows
        if batch_slice is None:
            raise InputError(f"the journal does not say which rows were the worst at step {step:,}")
        specs = [folder.spec(), *(c.manifest.spec for c in folder.checkpoints.readable()), first]
        for spec in specs:
            if task.batch_checksum(spec) == batch_slice.plan and (held := _holder(spec, folder)):
                excerpts, notices = _excerpts(spec, held, batch_slice)
                break
        else:
            raise InputError(
                f"the batch of step {step:,} cannot be shown: the data or the batch's shape has "
                "changed since, and the run no longer keeps what it had then"
            )
    known = 0 <= batch_slice.tower < len(report.towers)
    return WorstBatch(
        step=step,
        loss=report.worst_loss,
        epoch=batch_slice.epoch,
        tower=batch_slice.tower,
        device=report.towers[batch_slice.tower].device if known else "",
        rows=batch_slice.rows,
        excerpts=excerpts,
        notices=notices,
    )


def _holder(spec: RunSpec, folder: RunFolder) -> Path | None:
    """A folder with all of the data. In any other, opening it would write links."""
    copied = [part for part in spec.data.stored if not part.in_place]
    for place in (folder.data, cache.folder()):
        if all(part.is_at(place / part.file_name) for part in copied):
            return place
    return None


def _excerpts(spec: RunSpec, data_folder: Path, batch_slice: BatchSlice) -> ExcerptsAndNotices:
    try:
        return spec.task.batch_excerpts(spec, data_folder, batch_slice)
    except IndexError:
        raise InputError(
            "cannot show the batch: the journal names one that the data lacks"
        ) from None
