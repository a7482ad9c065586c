"""Features and labels: from a user's arrays or tables to batches.

`arrays` and `table` read a file as `Raw`. `labels` and `preparing` check it and store it in the
cache, and a `FrameSet` is the small record of that. `mapped`, `plan` and `opened` make batches.
"""

from gputui.engine.tasks.frames.data.batches import Batch, Plan
from gputui.engine.tasks.frames.data.opened import Opened
from gputui.engine.tasks.frames.data.record import FrameSet
from gputui.engine.tasks.frames.data.stored import Extra

__all__ = ["Batch", "Extra", "FrameSet", "Opened", "Plan"]
