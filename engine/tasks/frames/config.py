"""Config sections."""

from gputui.engine.config.schema import Config
from gputui.engine.config.schema import FramesConfig as FramesConfig

FramesRunConfig = Config
