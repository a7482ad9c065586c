"""Features and labels: from a user's arrays or tables to batches.

`arrays` and `table` read a file as `Raw`. `labels` and `preparing` check it and store it in the
cache, and a `FrameSet` is the small record of that. `mapped`, `plan` and `opened` make batches.
"""

from gputui.engine.data.frames.opened import Opened
from gputui.engine.data.frames.plan import Batch, Plan
from gputui.engine.data.frames.record import FrameSet
from gputui.engine.data.frames.stored import Extra

__all__ = ["Batch", "Extra", "FrameSet", "Opened", "Plan"]
