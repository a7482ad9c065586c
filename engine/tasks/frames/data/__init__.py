"""Turns a user's arrays or tables of features and labels into batches.

`arrays` and `table` read a file as `RawFrames`. `labels` and `preparation` check those and store
them in the cache, and a `FrameSet` is the small record of the result. `mapped`, `batches` and
`splits` read the cached files back as batches.
"""

from gputui.engine.tasks.frames.data.batches import FrameBatch, FrameBatchPlan
from gputui.engine.tasks.frames.data.record import FrameSet, FramesRun
from gputui.engine.tasks.frames.data.splits import FrameSplits
from gputui.engine.tasks.frames.data.stored import StoredFrames

__all__ = ["FrameBatch", "FrameBatchPlan", "FrameSet", "FrameSplits", "FramesRun", "StoredFrames"]
