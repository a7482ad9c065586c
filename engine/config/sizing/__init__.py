"""Defaults sized to the data and the device. They are worked out once, when a run is made.

Nothing that shapes the model or its batches depends on the number of towers or on the run's
limit. So the same command on more towers, or for more steps, is the same experiment.
"""

from gputui.engine.config.sizing.common import Card
from gputui.engine.config.sizing.frames import sized_frames
from gputui.engine.config.sizing.lm import sized
from gputui.engine.config.sizing.translation import sized_translation

__all__ = ["Card", "sized", "sized_frames", "sized_translation"]
